from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial

import pytest

from tests.servers import redis_server, use_redis
from tests.stores.builders import answers, day, every_type, scores, stock_values, texts, times, values
from tiffin.clock import HOUR, now, to_micros
from tiffin.errors import TiffinError
from tiffin.stores import HotUpdates, OfflineSource, OnlineSource, Unreachable, activate, read_view, view_table
from tiffin.stores.history import History


def items(*ids):
    return view_table(item_id=list(ids))


def served(shop, source, ids):
    """What every reader says now, if they agree."""
    instant = now()
    told = values(source, "items", instant, item_id=ids)
    assert told == values(OnlineSource(*shop), "items", instant, item_id=ids)
    assert told == values(OfflineSource(*shop), "items", instant, item_id=ids)
    assert told == stock_values(shop, "items", item_id=ids)
    return told


@pytest.fixture
def running(shop):
    shop.publish(day(1), items=scores(a=1, b=2, c=3))
    activate(*shop)
    with HotUpdates(*shop) as hot, OnlineSource(*shop) as source:
        yield hot, source


def test_a_snapshot_supersedes_updates_but_keeps_additions(shop, running):
    hot, source = running
    hot.push("items", scores(a=10, new=11))
    assert served(shop, source, ["a", "b", "c", "new"]) == [10, 2, 3, 11]
    assert read_view(shop.space, "items") == scores(a=1, b=2, c=3)
    shop.publish(now(), items=scores(a=1, b=20))
    activate(*shop)
    assert served(shop, source, ["a", "b", "c", "new"]) == [1, 20, None, 11]
    hot.push("items", scores(b=5))
    hot.withdraw("items", items("b", "new"))
    assert served(shop, source, ["b", "new"]) == [20, None]


def test_a_backfill_leaves_hot_rows_standing(shop, running):
    hot, source = running
    hot.push("items", scores(new=11))
    shop.publish(now(), items=scores(a=1, b=2))
    shop.publish(day(2), items=scores(a=5, b=6, new=7))
    activate(*shop)
    assert served(shop, source, ["a", "b", "new"]) == [1, 2, 11]


def test_a_withdrawn_update_does_not_hide_a_backdated_snapshot_after_a_sweep(shop, running):
    hot, source = running
    hot.push("items", scores(a=10, new=11))
    hot.withdraw("items", items("a", "new"))
    shop.publish(day(2), items=scores(a=5, new=7))
    hot.sweep()
    assert served(shop, source, ["a", "new"]) == [5, 7]
    parts = History(shop.space, "items").parts()
    hot.sweep()
    assert History(shop.space, "items").parts() == parts


def test_training_reproduces_what_was_served_around_each_update(shop):
    shop.publish(day(1), items=every_type("item_id", ["a", "b"]))
    source, keys, log = OnlineSource(*shop), texts("a", "b", "c"), []
    with HotUpdates(*shop) as hot:
        for seed, ids in enumerate([["a"], ["c", "a"], ["b"], ["c"]], 1):
            hot.push("items", every_type("item_id", ids, seed))
            asked = times(*[now()] * 3)
            log.append((asked, answers(source.lookup("items", asked, item_id=keys))))
    assert len({str(told) for _, told in log}) == len(log)
    for later in (OfflineSource(*shop), source, OnlineSource(*shop)):
        assert [answers(later.lookup("items", asked, item_id=keys)) for asked, _ in log] == [told for _, told in log]


def test_the_snapshot_answers_again_when_an_update_expires(shop, running):
    hot, source = running
    hot.push("items", scores(a=10, new=11), expires_at=to_micros(now()) + HOUR)
    assert served(shop, source, ["a", "new"]) == [10, 11]
    for reader in (source, OnlineSource(*shop), OfflineSource(*shop)):
        assert values(reader, "items", now() + timedelta(hours=2), item_id=["a", "new"]) == [1, None]
    hot.push("items", scores(b=10, brief=11), expires_at=to_micros(now()))
    hot.sweep()
    assert served(shop, source, ["a", "b", "brief"]) == [10, 2, None]


def test_five_thousand_updates_from_two_writers_grow_neither_registry_nor_folder(any_shop):
    any_shop.publish(day(1), items=scores(a=1))
    activate(*any_shop)
    registry = (any_shop.workspace.feature_repo / "data" / "registry.db").read_bytes()
    source = OnlineSource(*any_shop)

    def write(prefix):
        with HotUpdates(*any_shop) as hot:
            for batch in range(1, 26):
                hot.push("items", scores(**{f"{prefix}{number}": batch for number in range(100)}))
                assert values(source, "items", now(), item_id=[f"{prefix}0"]) == [batch]

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, "xy"))
    assert served(any_shop, source, ["a", "x99", "y0"]) == [1, 25, 25]
    assert (any_shop.workspace.feature_repo / "data" / "registry.db").read_bytes() == registry
    assert len(list(any_shop.space.folder.glob("features/items/*"))) < 30


def test_an_update_that_met_an_outage_arrives_when_it_is_sent_again(shop, tmp_path):
    shop.publish(day(1), users=scores("user_id", a=1))
    with redis_server(tmp_path) as port:
        use_redis(shop.workspace.feature_repo, port)
        activate(*shop)
    with HotUpdates(*shop) as hot:
        send = partial(hot.push, "users", scores("user_id", a=2))
        with pytest.raises(Unreachable):
            send()
        with redis_server(tmp_path, port):
            send()
            assert stock_values(shop, "users", user_id="a") == [2]


def test_a_long_read_delays_compaction_but_no_update(shop, running):
    hot, source = running
    with History(shop.space, "items").reading():
        for number in range(1, 19):
            hot.push("items", scores(a=number, **{f"new{number}": 1}))
    assert served(shop, source, ["a", "new1", "new17"]) == [18, 1, 1]
    hot.push("items", scores(a=19))
    assert served(shop, source, ["a", "new1", "new17"]) == [19, 1, 1]
    assert len(History(shop.space, "items").parts()) == 2


def test_a_bad_update_is_refused_whole(shop, running):
    hot, source = running
    with pytest.raises(TiffinError, match="NaN"):
        hot.push("items", scores(a=5, b=float("nan")))
    with pytest.raises(TiffinError, match="more than one row"):
        hot.push("items", scores(a=5).take([0, 0]))
    assert served(shop, source, "ab") == [1, 2]


def test_a_snapshot_dated_ahead_supersedes_updates_that_come_before_its_time(shop, running):
    hot, source = running
    later = now() + timedelta(hours=1)
    shop.publish(later, items=scores(a=5, b=2, c=3))
    source.catch_up()
    hot.push("items", scores(a=10, b=20))
    for instant, expected in ((now(), [10, 20, 3]), (later, [5, 20, 3])):
        for reader in (source, OnlineSource(*shop), OfflineSource(*shop)):
            assert values(reader, "items", instant, item_id="abc") == expected
