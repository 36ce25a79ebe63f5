from types import SimpleNamespace

import pytest

from tests.producers.mbgr.logs import SMALL, job_on, towns, views_of
from tiffin.pipeline.init import init
from tiffin.producers import mbgr


@pytest.fixture
def make_job(make_workspace, models):
    def make(events, items, folder=None, **settings):
        return job_on(make_workspace(events, items, models=models, mbgr=SMALL | settings), folder)

    return make


@pytest.fixture(scope="session")
def town(tmp_path_factory, models):
    """MBGR fitted on `towns()`. Shared: do not change it."""
    root = tmp_path_factory.mktemp("town")
    events, items = towns()
    events.to_parquet(root / "events.parquet")
    items.to_parquet(root / "items.parquet")
    workspace = init(root, root / "events.parquet", root / "items.parquet", timezone="UTC", models=models, mbgr=SMALL)
    job = job_on(workspace)
    return SimpleNamespace(
        events=events, items=items, workspace=workspace, job=job, diagnostics=mbgr.fit(job), views=views_of(job)
    )
