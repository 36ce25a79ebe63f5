"""Workspaces for tests. Those that take long to make are made once, and copied for tests that change them."""

import itertools
import shutil

# Before Feast, which would switch it to a mode in which all of a process's counters of one name share their value.
import prometheus_client  # noqa: F401
import pytest
from hypothesis import settings

from tiffin.data import ingest
from tiffin.examples import takeout
from tiffin.pipeline.init import init
from tiffin.workspace import Workspace

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


def make_city(root, **settings):
    """A small simulated workspace, with its input inside it."""
    data = root / "data"
    takeout.simulate(data, users=150, stores=96, days=28, requests_per_day=0.25)
    files = [data / name for name in ("events.parquet", "items.csv", "users.csv", "weather.csv")]
    return init(root, *files, timezone=takeout.TIMEZONE, simulated=True, **settings)


def copy_of(workspace, root):
    shutil.copytree(workspace.root, root)
    return Workspace(root)


@pytest.fixture
def make_workspace(tmp_path):
    """A new workspace from DataFrames, with any settings of tiffin.toml."""
    numbers = itertools.count()

    def make(events, items, users=None, weather=None, timezone="UTC", **settings):
        root = tmp_path / f"workspace{next(numbers)}"
        (root / "data").mkdir(parents=True)
        files = {}
        for name, table in {"events": events, "items": items, "users": users, "weather": weather}.items():
            if table is not None:
                files[name] = root / "data" / f"{name}.parquet"
                table.to_parquet(files[name], index=False)
        return init(root, **files, timezone=timezone, **settings)

    return make


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """`[models]` settings that name tiny, randomly initialised models."""
    from tests.tiny_models import tiny_models

    return tiny_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def city(tmp_path_factory):
    """Ingested, with nothing fitted. Shared: do not change it."""
    workspace = make_city(tmp_path_factory.mktemp("city"))
    ingest(workspace)
    return workspace


@pytest.fixture(scope="session")
def quick(models):
    """Settings under which the whole pipeline takes seconds."""
    return {
        "models": models,
        "schedule": {"snapshots": 3},
        "mbgr": {"epochs": 2, "width": 24, "layers": 1, "experts": 2},
        "cce": {"tuning_tokens": 1000, "width": 8},
        "dce": {"max_entries": 200, "width": 8},
        "ranker": {"epochs": 2, "members": 2, "width": 16, "batch_size": 64},
    }


@pytest.fixture(scope="session")
def released(tmp_path_factory, quick):
    """After `tiffin run`. Shared: change only a `copy_of` it."""
    from tiffin.pipeline.run import run

    workspace = make_city(tmp_path_factory.mktemp("released"), **quick)
    run(workspace)
    return workspace


@pytest.fixture(scope="module")
def service(workspace):
    """On the `workspace` of the module that asks for it."""
    from tiffin.serving.service import Service

    with Service(workspace) as service:
        yield service
