from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest

from tests.servers import redis_server, use_redis
from tests.stores.builders import ODD_IDS, answers, day, every_type, scores, stock_values, texts, times, values
from tiffin.clock import now
from tiffin.errors import TiffinError
from tiffin.stores import OfflineSource, OnlineSource, Unreachable, activate, drop, publishing_live, view_table
from tiffin.stores.history import History


@pytest.mark.parametrize("key", ["user_id", "item_id"])
def test_serving_equals_training_at_every_time(any_shop, key):
    for number, ids in enumerate([ODD_IDS[:6], ODD_IDS[3:], ODD_IDS[1:]], 1):
        any_shop.publish(day(number + 1e-6), rows=every_type(key, ids, number))
    activate(*any_shop)
    online, offline = OnlineSource(*any_shop), OfflineSource(*any_shop)
    keys = {key: texts(*ODD_IDS, None, "stranger", ODD_IDS[1])}
    for instant in (day(0), day(1.5), day(2.5), day(3), day(9)):
        asked = times(*[instant] * len(keys[key]))
        assert answers(online.lookup("rows", asked, **keys)) == answers(offline.lookup("rows", asked, **keys))
        assert online.data_until(asked).tolist() == offline.data_until(asked).tolist()
    assert online.lookup("rows", times(day(9)), **{key: texts(None)}).take("vector").shape == (1, 40)


def test_feasts_own_reader_returns_what_was_published(any_shop):
    from feast import FeatureStore

    table = every_type("user_id", ODD_IDS)
    any_shop.publish(day(1), users=table)
    activate(*any_shop)
    store = FeatureStore(str(any_shop.workspace.feature_repo))
    reply = store.get_online_features(store.get_feature_service("tiffin_s1"), {"user_id": ODD_IDS})
    assert reply.to_dict() == table.to_pydict()


def test_a_running_source_follows_refreshes_and_removals(any_shop):
    any_shop.publish(day(1), items=scores(a=1, b=2), users=scores("user_id", a=1, b=2))
    activate(*any_shop)
    source = OnlineSource(*any_shop)
    pairs = view_table(user_id=["a"], business=["food"], clicks=[3])
    any_shop.publish(day(2), items=scores(a=5, c=3), users=scores("user_id", a=5, c=3), pairs=pairs)
    activate(*any_shop)
    for view, key in (("items", "item_id"), ("users", "user_id")):
        assert values(source, view, day(3), **{key: "abc"}) == [5, None, 3]
        assert stock_values(any_shop, view, **{key: "abc"}) == [5, None, 3]
    found = source.lookup("pairs", times(day(3), day(3)), user_id=texts("a", "a"), business=texts("bar", "food"))
    assert found.take("clicks").tolist() == [0, 3]
    assert source.data_until(times(day(3))).tolist() == times(day(2)).tolist()


def test_a_source_that_has_caught_up_reads_no_file_to_answer(shop):
    shop.publish(day(1), items=scores(a=1, b=2))
    activate(*shop)
    source = OnlineSource(*shop)
    shop.publish(day(2), items=scores(a=5, c=3))
    source.catch_up()
    for part in shop.workspace.state.glob("**/features/items/*.parquet"):
        part.write_bytes(b"unreadable")
    assert values(source, "items", day(3), item_id="abc") == [5, None, 3]


def test_serving_does_not_lag_the_history_before_the_online_store_is_loaded(any_shop):
    any_shop.publish(day(1), users=every_type("user_id", ODD_IDS[:6]))
    activate(*any_shop)
    running, keys = OnlineSource(*any_shop), texts(*ODD_IDS)
    for number, loaded in [(2, False), (3, False), (3, True), (4, False)]:
        any_shop.publish(day(number), users=every_type("user_id", ODD_IDS[number:], number))
        if loaded:
            activate(*any_shop)
        for asked in (times(*[day(number - 0.5)] * len(keys)), times(*[day(9)] * len(keys))):
            expected = answers(OfflineSource(*any_shop).lookup("users", asked, user_id=keys))
            for source in (running, OnlineSource(*any_shop)):
                assert answers(source.lookup("users", asked, user_id=keys)) == expected


def test_views_with_one_key_keep_their_own_entities(shop):
    shop.publish(day(1), few=scores(b=1), many=scores(a=2, b=3, c=4))
    source, ids, asked = OnlineSource(*shop), texts("c", "b", "d"), times(*[day(3)] * 3)

    def told():
        return [source.lookup(view, asked, item_id=ids).take("vector")[:, 0].tolist() for view in ("few", "many")]

    assert told() == [[0, 1, 0], [4, 3, 0]]
    shop.publish(day(2), few=scores(d=5))
    assert told() == [[0, 0, 5], [4, 3, 0]]
    ids[0] = "a"
    assert told() == [[0, 0, 5], [2, 3, 0]]


def test_corrections_reach_the_online_store_and_backfills_do_not(any_shop):
    for number, value in [(2, 1), (2, 7), (1, 9)]:
        any_shop.publish(day(number), users=scores("user_id", a=value, **({"b": 1} if number == 1 else {})))
        activate(*any_shop)
    assert stock_values(any_shop, "users", user_id="ab") == [7, None]


def test_many_threads_get_their_own_answers(any_shop):
    any_shop.publish(day(1), users=scores("user_id", **{f"u{number}": number + 1 for number in range(200)}))
    activate(*any_shop)
    source = OnlineSource(*any_shop)
    with ThreadPoolExecutor(4) as pool:
        told = pool.map(lambda number: values(source, "users", day(2), user_id=[f"u{number}"]), range(200))
    assert np.ravel(list(told)).tolist() == list(range(1, 201))


def test_an_outage_raises_one_error_and_a_new_store_is_filled_from_the_start(shop, tmp_path):
    shop.publish(day(1), users=scores("user_id", a=1), items=scores(a=2))
    activate(*shop)
    with redis_server(tmp_path) as port:
        use_redis(shop.workspace.feature_repo, port)
        activate(*shop)
        source = OnlineSource(*shop)
        assert values(source, "users", day(2), user_id="a") == [1]
    with pytest.raises(Unreachable, match="Redis"):
        values(source, "users", day(2), user_id="a")
    assert values(source, "items", day(2), item_id="a") == [2]
    with redis_server(tmp_path, port):
        assert values(source, "users", day(2), user_id="a") == [1]


def test_a_deleted_database_and_an_emptied_registry_are_filled_again(shop):
    shop.publish(day(1), users=scores("user_id", a=1))
    activate(*shop)
    for path in shop.workspace.feature_repo.glob("data/online.db*"):
        path.unlink()
    (shop.workspace.feature_repo / "data" / "registry.db").write_bytes(b"")
    with pytest.raises(Unreachable, match="tiffin refresh"):
        values(OnlineSource(*shop), "users", day(2), user_id="a")
    activate(*shop)
    assert stock_values(shop, "users", user_id="a") == [1]


def test_dropping_a_space_leaves_the_others(any_shop):
    from feast import FeatureStore

    other = any_shop.with_space("s2")
    for value, each in enumerate((any_shop, other), 1):
        each.publish(day(1), users=scores("user_id", a=value))
        activate(*each)
    for _ in range(2):
        drop(*any_shop)
    store = FeatureStore(str(any_shop.workspace.feature_repo))
    assert [view.name for view in store.list_feature_views()] == ["users_s2"]
    assert [service.name for service in store.list_feature_services()] == ["tiffin_s2"]
    assert stock_values(other, "users", user_id="a") == [2]
    activate(*any_shop)
    assert stock_values(any_shop, "users", user_id="a") == [1]


@pytest.mark.parametrize(
    "online_store", ["{type: redis, key_ttl_seconds: 5}", "{type: sqlite, pth: x}", "[", "{type: x}"]
)
def test_an_unusable_online_store_is_named(shop, online_store):
    path = shop.workspace.feature_repo / "feature_store.yaml"
    path.write_text(f"project: tiffin\nprovider: local\nregistry: registry.db\nonline_store: {online_store}\n")
    with pytest.raises(TiffinError, match=r"feature_store\.yaml"):
        OnlineSource(*shop)


@pytest.mark.parametrize("key", ["user_id", "item_id"])
def test_requests_are_answered_while_a_live_snapshot_loads(shop, key, monkeypatch):
    shop.publish(day(1), rows=scores(key, a=1, b=2))
    activate(*shop)
    source, before = OnlineSource(*shop), now()
    source.catch_up()
    loading, answered, read = Event(), Event(), History.rows

    def slowly(*arguments):
        loading.set()
        assert answered.wait(30), "a request waited for the new snapshot"
        return read(*arguments)

    with publishing_live(*shop, [("rows", scores(key, a=5, c=3))], day(2)) as (_, servable_at):
        monkeypatch.setattr(History, "rows", slowly)
        with ThreadPoolExecutor(1) as pool:
            caught_up = pool.submit(source.catch_up)
            assert loading.wait(30)
            assert values(source, "rows", before, **{key: "abc"}) == [1, 2, None]
            answered.set()
            caught_up.result()
    monkeypatch.delattr(History, "rows")
    assert values(source, "rows", before, **{key: "abc"}) == [1, 2, None]
    assert values(source, "rows", servable_at, **{key: "abc"}) == [5, None, 3]
