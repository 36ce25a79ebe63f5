from datetime import timedelta

import pandas as pd
import pytest

from tiffin import clock
from tiffin.errors import TiffinError
from tiffin.pipeline.fit import fit
from tiffin.pipeline.refresh import refresh
from tiffin.stores import read_view

ITEMS = pd.DataFrame({"item_id": ["a", "b"]})


def clicks(start, days, user="early"):
    times = pd.date_range(start, periods=days * 24, freq="h", tz="UTC")
    return pd.DataFrame({"user_id": user, "item_id": ["a", "b"] * (days * 12), "timestamp": times})


def add_events(workspace, events):
    path = workspace.root / "data" / "events.parquet"
    pd.concat([pd.read_parquet(path), events]).to_parquet(path, index=False)


def users_of(workspace):
    return read_view(workspace.space(), "counts_user")["user_id"].to_pylist()


def test_a_refresh_takes_in_new_and_late_events_and_otherwise_does_nothing(make_workspace):
    workspace = make_workspace(clicks("2026-01-01", 10), ITEMS, schedule={"lag_hours": 3})
    first = fit(workspace, only=[]).snapshots()[0]
    assert first.servable_at == first.data_until + timedelta(hours=3)
    assert refresh(workspace) == first

    add_events(workspace, clicks("2026-01-05", 1, "late"))
    assert refresh(workspace).data_until == first.data_until
    assert users_of(workspace) == ["early", "late"]

    add_events(workspace, clicks("2026-01-11", 1, "new"))
    assert refresh(workspace).data_until == first.data_until + timedelta(days=1)
    assert users_of(workspace) == ["early", "late", "new"]


def test_a_current_logs_snapshots_are_stamped_when_they_became_servable(make_workspace):
    started = clock.now()
    workspace = make_workspace(clicks(started.date() - timedelta(days=11), 10), ITEMS)
    first = fit(workspace, only=[]).snapshots()[0]
    assert first.servable_at >= started
    assert refresh(workspace, at=first.data_until + timedelta(hours=1)).servable_at > first.servable_at


def test_a_backfill_goes_on_from_the_snapshots_that_exist(make_workspace):
    workspace = make_workspace(clicks("2026-01-01", 10), ITEMS, timezone="Asia/Tokyo")
    space = fit(workspace, only=[], until="2026-01-03")
    refresh(workspace, since="2026-01-04", at="2026-01-05")
    begun = space.snapshots()
    refresh(workspace, since="2026-01-04", at="2026-01-07")

    assert space.snapshots()[:3] == begun
    assert [f"{snapshot.data_until:%d %H}" for snapshot in space.snapshots()] == [f"0{day} 15" for day in range(2, 7)]


@pytest.mark.parametrize(("time", "cause"), [("2099-01-01", "in the future"), ("03/04/2026", "Cannot read the time")])
def test_an_impossible_cutoff_is_refused(make_workspace, time, cause):
    with pytest.raises(TiffinError, match=cause):
        fit(make_workspace(clicks("2026-01-01", 1), ITEMS), until=time)
