from contextlib import closing

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.stores.builders import day, scores, stock_values, values
from tiffin.clock import now
from tiffin.data import ingest, open_log
from tiffin.pipeline.erase import erase
from tiffin.stores import HotUpdates, OfflineSource, OnlineSource, VectorIndex, activate, searchable, view_table
from tiffin.stores.history import History
from tiffin.stores.lite import Lite


def users(value):
    return scores("user_id", annabel=value, bob=value + 1)


def traces(workspace):
    """Files of the workspace's own that hold the ID."""

    def holds(path):
        if path.suffix == ".parquet":
            return "annabel" in str(pq.read_table(path).to_pydict())
        return b"annabel" in path.read_bytes()

    return [path for path in workspace.root.glob("*/**/*") if path.is_file() and holds(path)]


def test_an_erased_user_is_gone_from_every_space_and_stays_gone(any_shop):
    shops = [any_shop, any_shop.with_space("s2")]
    ingest(any_shop.workspace)
    for shop in shops:
        for number in (1, 3):
            pairs = view_table(user_id=["annabel", "annabel"], business=["bar", "food"], clicks=[number, 2])
            shop.publish(day(number), users=users(number), pairs=pairs, items=scores(a=1))
            activate(*shop)
    unfinished = any_shop.with_space("s3")
    unfinished.publish(day(1), users=users(1))
    unfinished.space.path.unlink()
    serving = OnlineSource(*any_shop)
    assert erase(any_shop.workspace, "annabel").feature_rows == 10
    assert traces(any_shop.workspace) == []
    log = open_log(any_shop.workspace)
    assert log.before(log.end).db.sql("select user_id from events").fetchall() == [("bob",)]

    any_shop.publish(day(2), users=users(2))
    activate(*any_shop)
    with HotUpdates(*any_shop) as hot:
        hot.push("users", scores("user_id", annabel=9))
    assert values(serving, "users", now(), user_id=["annabel", "bob"]) == [None, 4]
    for shop in shops:
        assert stock_values(shop, "users", user_id=["annabel", "bob"]) == [None, 4]
        assert values(OfflineSource(*shop), "users", day(1), user_id=["annabel", "bob"]) == [None, 2]
    assert traces(any_shop.workspace) == []


def test_a_running_server_forgets_an_erased_user_whose_rows_were_not_yet_loaded(shop):
    shop.publish(day(1), users=users(1))
    activate(*shop)
    shop.publish(day(2), users=users(3))
    serving = OnlineSource(*shop)
    assert values(serving, "users", now(), user_id=["annabel", "bob"]) == [3, 4]
    erase(shop.workspace, "annabel")
    assert values(serving, "users", now(), user_id=["annabel", "bob"]) == [None, 4]


def test_an_erasure_cut_short_is_finished_by_the_next_and_reaches_milvus(shop, monkeypatch):
    def killed(*args):
        raise KeyboardInterrupt

    with closing(Lite(shop.workspace.state / "milvus")):
        shop.publish(day(1), users=searchable(users(1), {"vector": "IP"}))
        activate(*shop)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(History, "write", killed)
            erase(shop.workspace, "annabel")
        erase(shop.workspace, "annabel")
        with VectorIndex(*shop) as index:
            assert index.search("users", "vector", np.ones((1, 2)), 2).keys["user_id"].tolist() == [["bob", None]]
    assert traces(shop.workspace) == []
