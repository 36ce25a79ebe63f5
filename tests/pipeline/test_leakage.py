"""Two workspaces whose logs agree before a cutoff, and in nothing after it."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from tests.conftest import make_city
from tiffin.data import ingest
from tiffin.errors import TiffinError
from tiffin.pipeline.fit import fit
from tiffin.pipeline.labelled import labelled_rows
from tiffin.pipeline.refresh import refresh
from tiffin.pipeline.training_set import training_set
from tiffin.stores import read_view, views

FITTED_UNTIL = datetime(2025, 4, 8, tzinfo=UTC)
CUTOFF = datetime(2025, 4, 14, 4, 12, tzinfo=UTC)


def scramble_from_cutoff(path):
    events = pd.read_parquet(path)
    late = events[events.timestamp >= CUTOFF]
    rng = np.random.default_rng(0)
    changed = late.assign(
        user_id=rng.permutation(late.user_id.where(rng.random(len(late)) < 0.8, "newcomer")),
        item_id=rng.permutation(late.item_id.where(rng.random(len(late)) < 0.8, "unlisted")),
        # A tenth land on the cutoff itself.
        timestamp=late.timestamp.where(rng.random(len(late)) < 0.9, pd.Timestamp(CUTOFF).tz_convert("Asia/Shanghai")),
        business=late.business.replace("leisure", "flights"),
        area_id=rng.permutation(late.area_id.replace("A000", "elsewhere")),
        lat=late.lat + 1,
        clicked=1 - late.clicked,
        converted=1 - late.clicked,
        amount=9999.0,
    )
    pd.concat([changed.iloc[100:], events.drop(late.index)]).to_parquet(path, index=False)


@pytest.fixture(scope="module")
def twins(tmp_path_factory, quick):
    workspaces = [make_city(tmp_path_factory.mktemp(name), **quick) for name in ("original", "scrambled")]
    scramble_from_cutoff(workspaces[1].root / "data" / "events.parquet")
    for workspace in workspaces:
        fit(workspace, until=FITTED_UNTIL)
        refresh(workspace, at=CUTOFF, language=True)
        refresh(workspace)
    return workspaces


def features_of(workspace, rows, folder):
    rows.to_parquet(folder / "rows.parquet", index=False)
    training_set(workspace, folder / "rows.parquet", folder / "out.parquet")
    return pd.read_parquet(folder / "out.parquet").drop(columns="tiffin_space")


def test_later_events_change_no_weight_or_codebook(twins):
    def fitted_files(workspace):
        space = workspace.space()
        paths = (path for family in space.families for path in (space.folder / family).rglob("*") if path.is_file())
        return {path.relative_to(space.folder): path.read_bytes() for path in paths if path.name != "fitted.json"}

    original, scrambled = map(fitted_files, twins)
    assert {path.parts[0] for path in original} >= {"mbgr", "cce", "dce"}
    assert [path for path in {*original, *scrambled} if original.get(path) != scrambled.get(path)] == []


def test_later_events_change_no_earlier_vector(twins):
    original, scrambled = (workspace.space() for workspace in twins)
    assert views(original).keys() == views(scrambled).keys()
    for until in (CUTOFF, CUTOFF.replace(second=1)):
        for view in views(original):
            assert read_view(original, view, until).equals(read_view(scrambled, view, until)), view
    assert not read_view(original, "mbgr_user").equals(read_view(scrambled, "mbgr_user"))


def test_later_events_change_no_earlier_label(twins):
    original, scrambled = (labelled_rows(workspace, ingest(workspace), FITTED_UNTIL, CUTOFF) for workspace in twins)
    assert original.num_rows
    assert original.equals(scrambled)


def test_later_events_change_no_earlier_training_row(twins, tmp_path):
    events = pd.read_parquet(twins[0].root / "data" / "events.parquet")
    original, scrambled = (features_of(workspace, events[events.timestamp <= CUTOFF], tmp_path) for workspace in twins)
    pd.testing.assert_frame_equal(original, scrambled, check_exact=True)

    early = original.timestamp < FITTED_UNTIL
    flags = original.filter(regex="^(mbgr|cce|dce).*_missing$")
    assert flags[early].all().all(), "rows that the encoders were fitted on get no features from them"
    assert not flags[~early].all().any()


def test_a_snapshot_from_before_the_encoders_cutoff_is_refused(twins):
    with pytest.raises(TiffinError, match="would leak"):
        refresh(twins[0], at="2025-04-01")
