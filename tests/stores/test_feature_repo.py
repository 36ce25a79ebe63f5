import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from feast import FeatureStore
from feast.types import Int64

from tests.stores.builders import Shop, day, scores, stock_values, values
from tests.stores.repos import STOCK, add_view, feast, feature_store
from tiffin.clock import now
from tiffin.stores import HotUpdates, OfflineSource, OnlineSource, activate
from tiffin.stores.feast_definitions import definitions
from tiffin.stores.history import History
from tiffin.workspace import Workspace


def test_feasts_commands_work_before_anything_is_published_and_after_a_move(shop, tmp_path):
    feast(shop, "apply", "materialize-incremental 2030-01-01T00:00:00")
    shop.publish(day(1), users=scores("user_id", a=1, b=2))
    activate(*shop)
    shop.publish(day(2), users=scores("user_id", a=5, b=2), items=scores(x=3))
    workspace = Workspace(shutil.move(shop.workspace.root, tmp_path / "a new place"))
    moved = Shop(workspace, workspace.space())
    feast(moved, "apply", "materialize 2024-01-03T00:00:00 2024-01-04T00:00:00")
    assert stock_values(moved, "users", user_id="ab") == [5, 2]
    assert stock_values(moved, "items", item_id="x") == [3]
    assert values(OnlineSource(*moved), "users", day(3), user_id="a") == [5]
    assert not shop.workspace.root.exists()
    assert str(tmp_path).encode() not in Path(workspace.feature_repo, "data", "registry.db").read_bytes()


def test_materializing_an_old_window_changes_nothing_online(any_shop):
    for number in (1, 2):
        any_shop.publish(day(number), items=scores(a=number, b=number, **({"gone": 1} if number == 1 else {})))
    with HotUpdates(*any_shop) as hot:
        hot.push("items", scores(b=9))
    registry = (any_shop.workspace.feature_repo / "data" / "registry.db").read_bytes()
    for end in (day(1.5), day(3)):
        FeatureStore(str(any_shop.workspace.feature_repo)).materialize(day(0), end)
        assert stock_values(any_shop, "items", item_id=["a", "b", "gone"]) == [2, 9, None]
    assert (any_shop.workspace.feature_repo / "data" / "registry.db").read_bytes() == registry


def test_an_end_date_in_2099_stalls_nothing(shop):
    def incrementally(end):
        FeatureStore(str(shop.workspace.feature_repo)).materialize_incremental(end)

    shop.publish(day(1), items=scores(a=1))
    activate(*shop)
    incrementally(day(0).replace(year=2099))
    for number, load in [(2, lambda: activate(*shop)), (3, lambda: incrementally(now()))]:
        shop.publish(day(number), items=scores(a=number))
        load()
        assert stock_values(shop, "items", item_id="a") == [number]


@pytest.mark.parametrize("offline_store", ["duckdb", "file"])
def test_a_teams_repository_gains_the_views_on_feasts_own_engines(shop, tmp_path, offline_store):
    shop.publish(day(1), users=scores("user_id", a=1, b=2, c=3))
    shop.publish(day(2), users=scores("user_id", a=5, b=2))
    store = feature_store(tmp_path / "team", STOCK | {"offline_store": {"type": offline_store}})
    table = pa.table({"user_id": [7], "at": [now()], "age": [30]})
    add_view(store, "theirs", tmp_path / "theirs.parquet", table, {"user_id": Int64}, {"age": Int64})
    store.apply(list(definitions(shop.workspace.root).values()))
    store.materialize_incremental(now())
    assert store.get_online_features(["theirs:age"], [{"user_id": 7}]).to_dict()["age"] == [30]
    service = store.get_feature_service("tiffin_s1")
    assert store.get_online_features(service, {"user_id": list("abc")}).to_dict()["vector"] == [[5, 5], [2, 2], None]
    rows = pd.DataFrame({"user_id": ["a", "b"], "event_timestamp": [day(1.5), day(3)]})
    joined = store.get_historical_features(rows, service).to_arrow().sort_by("user_id")
    assert joined["vector"].to_pylist() == [[1, 1], [2, 2]]


@pytest.mark.parametrize(("number", "writes"), [(2, 0), (2, 1), (2, 3), (4, 0), (4, 1)])
def test_a_kill_while_any_part_is_written_changes_no_view(shop, monkeypatch, number, writes):
    """On day 2 it is a backfill, which also restates day 3."""

    def publish(number):
        shop.publish(day(number), users=scores("user_id", a=number, b=number), items=scores(a=number, b=number))

    def told(instant):
        activate(*shop)
        sources, views = (OnlineSource(*shop), OfflineSource(*shop)), {"users": "user_id", "items": "item_id"}
        return {n for one in sources for view, key in views.items() for n in values(one, view, instant, **{key: "ab"})}

    write, left = History.write, iter(range(writes, -1, -1))

    def dying(self, part, pieces, *place):
        def cut():
            yield from pieces
            raise KeyboardInterrupt

        write(self, part, pieces if next(left) else cut(), *place)

    shop.publish(day(1), users=scores("user_id", a=3, b=3), items=scores(a=3, b=3))
    publish(3)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(History, "write", dying)
        publish(number)
    assert told(day(number)) == told(day(5)) == {3}
    publish(number)
    assert (told(day(number)), told(day(5))) == ({number}, {max(number, 3)})
