"""The ingested log: blind to the future, free of erased users, and redone only when needed."""

import shutil
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tiffin.data import ITEM_CHANGES, Contexts, forget_erased, ingest, item_changes_path, open_log, public_item_id
from tiffin.files import write_text
from tiffin.workspace import Workspace, user_digest

START = datetime(2026, 3, 2, tzinfo=UTC)
CUTOFF = START + timedelta(hours=24)
EVENTS = "user_id,item_id,timestamp\nsecret,a,2026-03-02\nu,b,2026-03-03\n"


def random_rows(rng, count, start, items):
    """A day of rows on a coarse clock, so that many share a time, and some fall on `start` itself."""
    return pd.DataFrame(
        {
            "user_id": rng.choice(["u", "v", None], count),
            "item_id": rng.choice(items, count),
            "timestamp": start + pd.to_timedelta(rng.integers(0, 48, count) * 30, unit="min"),
            "request_id": rng.choice(["r1", "r2", None], count),
            "business": rng.choice(["food", items[-1]], count),
            "amount": rng.integers(1, 9, count) / 10,
            "event_type": rng.choice(["impression", "impression", "click", "order"], count),
        }
    )


def everything_in(past):
    views = {view: past.db.sql(f"from {view}").fetchall() for view in ("events", "clicks", "items", "offers", "users")}
    return views, past.has, past.item_attributes


@pytest.mark.parametrize("seed", range(3))
def test_rows_from_the_cutoff_on_and_the_order_of_rows_change_nothing_before_it(ask, typed, seed):
    rng = np.random.default_rng(seed)
    early = random_rows(rng, 200, START, ["a", "b"])

    def past_with(*later):
        rows = pd.concat([early, *later]).sample(frac=1, random_state=rng)
        weather = f"timestamp,weather\n{START + timedelta(hours=3)},dry\n{CUTOFF},kind {len(later)}\n"
        return everything_in(
            ingest(typed(rows.to_csv(index=False), weather=weather, attribution_hours=3)).before(CUTOFF)
        )

    alone = past_with()
    assert {row[5] for row in alone[0]["events"]} == {True, False, None}
    assert past_with(random_rows(rng, 300, CUTOFF, ["a", "b", "new"])) == alone


def test_input_is_read_again_only_when_it_or_its_settings_change(typed, tmp_path):
    workspace = typed(EVENTS)
    first = ingest(workspace)
    moved = Workspace(shutil.move(workspace.root, tmp_path / "it's [moved]"))
    pointer = moved.state / "log" / "current.json"
    written = pointer.stat().st_mtime_ns
    assert ingest(moved).fingerprint == first.fingerprint
    assert pointer.stat().st_mtime_ns == written

    (moved.root / "events.csv").write_text(EVENTS + "u,a,2026-03-04 00:00:00.5\n")
    assert ingest(moved).end == datetime(2026, 3, 4, 0, 0, 1, tzinfo=UTC)
    settings = moved.root / "tiffin.toml"
    settings.write_text(settings.read_text().replace('"UTC"', '"Asia/Tokyo"'))
    log = ingest(Workspace(moved.root))
    assert log.first == START - timedelta(hours=9)
    assert len(log.before(log.end).db.sql("from events")) == 3


@pytest.mark.parametrize("remove", [ingest, forget_erased])
def test_an_erased_user_is_in_no_stored_file_and_a_server_goes_on(typed, remove):
    workspace = typed(EVENTS + "secret,a,soon\n", users="user_id,age\nsecret,1\nu,2\n", bad_rows="set_aside")
    ingest(workspace)
    contexts = Contexts(workspace)
    write_text(workspace.erasures / user_digest("secret"), "")
    if remove is forget_erased:
        (workspace.root / "events.csv").unlink()
    remove(workspace)

    stored = [pq.read_table(path) for path in workspace.state.rglob("*.parquet")]
    assert [table["user_id"].to_pylist() for table in stored if "user_id" in table.column_names] == [["u"], ["u"]]
    assert not (workspace.state / "set_aside.csv").exists()
    assert open_log(workspace).first == CUTOFF
    assert contexts.describe(pa.table({"item_id": ["a"]}))["business"].to_pylist() == ["all"]


def test_an_id_that_two_businesses_share_is_two_items_with_the_users_id(ask):
    events = "user_id,item_id,timestamp,business\nu,1,2026-03-02,food\nu,1,2026-03-03,hotel\nu,2,2026-03-04,\n"
    items = "item_id,business,name\n1,food,Ramen\n1,hotel,Inn\n2,food,Udon\n"
    rows = ask(
        "select item_id, name, e.business from events e join items using (item_id) order by timestamp", events, items
    )
    assert [(public_item_id(key), *rest) for key, *rest in rows] == [
        ("1", "Ramen", "food"),
        ("1", "Inn", "hotel"),
        ("2", "Udon", "food"),
    ]


def test_streamed_item_changes_lie_over_the_catalogue(typed):
    workspace = typed(EVENTS, "item_id,business,name,rating\na,food,Ramen,4\nb,food,Udon,5\n")
    log = ingest(workspace)
    changes = [
        {"item_id": "a", "closed": True},
        {"item_id": "b", "business": "cafe"},
        {"item_id": "c", "business": "spa"},
    ]
    pq.write_table(pa.Table.from_pylist(changes, ITEM_CHANGES), item_changes_path(workspace))
    db = log.before(log.end).db
    assert db.sql("select item_id, name, in_catalogue from items").fetchall() == [
        ("a", "Ramen", False),
        ("b", "Udon", True),
        ("c", None, True),
    ]
    assert db.sql("from offers").fetchall() == [("b", "cafe"), ("c", "spa")]
    assert Contexts(workspace).describe(pa.table({"item_id": ["c"]}))["business"].to_pylist() == ["spa"]
