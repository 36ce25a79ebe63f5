from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.stores.builders import ODD_IDS, answers, day, every_type, scores, texts, times, values
from tiffin.clock import now
from tiffin.errors import TiffinError
from tiffin.stores import OfflineSource, Ragged, publish, publishing_live, read_view, view_table, views
from tiffin.stores.history import LEAD


def stored_rows(shop, view):
    return sum(pq.read_metadata(path).num_rows for path in shop.space.folder.glob(f"features/{view}/*.parquet"))


def test_every_type_and_id_comes_back_exactly(shop):
    table = every_type("user_id", ODD_IDS)
    assert shop.publish(day(1), users=table) == {"users": len(ODD_IDS)}
    assert read_view(shop.space, "users") == table.sort_by("user_id")
    found = OfflineSource(*shop).lookup("users", times(*[day(2)] * len(ODD_IDS)), user_id=texts(*ODD_IDS))
    stamp = {"event_timestamp": times(day(1))[0]}
    assert answers(found) == [row | stamp for row in table.drop_columns("user_id").to_pylist()]


def test_a_vector_servable_on_wednesday_is_absent_from_tuesday(shop):
    monday, tuesday, wednesday = day(0), day(1), day(2)
    publish(*shop, [("items", scores(a=1))], data_until=monday, servable_at=wednesday)
    source = OfflineSource(*shop)
    assert values(source, "items", tuesday, item_id=["a"]) == [None]
    assert values(source, "items", wednesday, item_id=["a", "b", None]) == [1, None, None]


def test_a_live_snapshot_is_stamped_after_its_tables_were_made_and_checked(shop):
    made = []

    def tables():
        yield "items", scores(a=1)
        made.append(now())

    with publishing_live(*shop, tables(), day(1)) as (rows, servable_at):
        assert rows == {"items": 1}
    assert made[0] < servable_at < now() + timedelta(microseconds=LEAD)
    source = OfflineSource(*shop)
    assert [values(source, "items", instant, item_id="a") for instant in (made[0], servable_at)] == [[None], [1]]


def test_a_row_is_returned_once_however_many_keys_it_answers(shop):
    for number in (1, 2, 3):
        shop.publish(day(number), items=scores(a=1, b=number))
    source = OfflineSource(*shop)
    found = source.lookup("items", times(*map(day, range(5))).repeat(20), item_id=texts("a", "b")[np.arange(100) % 2])
    assert sorted(found.columns["vector"][:, 0]) == [1, 1, 2, 3]
    assert source.data_until(times(day(0), day(2.5))).tolist() == [-1, times(day(2))[0]]
    assert len(source.lookup("items", times(), item_id=texts()).index) == 0


def test_keys_of_several_columns_are_not_confused(shop):
    shop.publish(day(1), pairs=view_table(user_id=["a:b", "a"], business=["c", "b:c"], clicks=[1, 2]))
    keys = {"user_id": texts("a", "a:b", "a", None), "business": texts("b:c", "c", "c", "c")}
    assert OfflineSource(*shop).lookup("pairs", times(*[day(1)] * 4), **keys).take("clicks").tolist() == [2, 1, 0, 0]


def test_only_what_changed_is_written(shop):
    shop.publish(day(1), items=scores(a=1, b=2, c=3))
    shop.publish(day(2), items=scores(a=1, b=5, d=4))
    shop.publish(day(2), items=scores(a=1, b=5, d=4))
    assert stored_rows(shop, "items") == 3 + 3
    assert values(OfflineSource(*shop), "items", day(2), item_id="abcd") == [1, 5, None, 4]


@pytest.mark.parametrize("lists", [([0], [0, 0]), ([], [0]), ([1, 2], [2, 1]), ([3, 3], [4, 4]), ([0, 1], [1])])
def test_similar_lists_count_as_changed(shop, lists):
    for number, items in enumerate(lists):
        table = view_table(item_id=["a"], seen=Ragged(np.array(items, int), np.array([0, len(items)])))
        shop.publish(day(number), items=table)
    assert read_view(shop.space, "items")["seen"].to_pylist() == [lists[-1]]


def test_snapshots_in_any_order_and_with_corrections_give_the_same_history(shop):
    rng = np.random.default_rng(0)
    expected = {}
    for number in rng.integers(6, size=14).tolist():
        expected[number] = {item: int(rng.integers(1, 3)) for item in "abcdef" if rng.random() < 0.7}
        shop.publish(day(number), items=scores(**expected[number]))
        for other, state in expected.items():
            assert read_view(shop.space, "items", day(other + 0.5)) == scores(**state)
    source = OfflineSource(*shop)
    for number, state in expected.items():
        assert values(source, "items", day(number), item_id="abcdef") == [state.get(item) for item in "abcdef"]
    assert read_view(shop.space, "items", day(min(expected))) is None


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (scores(a=1, b=np.nan), "item_id 'b' holds NaN"),
        (scores(a=np.inf), "item_id 'a' holds NaN, an infinity"),
        (view_table(item_id=["a"], vector=np.ones((1, 3))), "expected vectors of width 2, got vectors of width 3"),
        (pa.concat_tables([scores(a=1, b=1), scores(b=2)]), "more than one row for item_id 'b'"),
        (view_table(item_id=texts(None), vector=np.ones((1, 2))), "is null"),
        (view_table(item_id=[7], vector=np.ones((1, 2))), "a key must be text"),
        (view_table(item_id=["a"], other=np.ones((1, 2))), "these rows have"),
        (scores(**{"x" * 20_000: 1}), "The limit is 16,384"),
        (scores(a=1), "would fall from 200 to 1 entities"),
    ],
)
def test_one_bad_view_stops_the_whole_snapshot(shop, table, cause):
    shop.publish(day(1), items=scores(**{f"item{number}": 1 for number in range(200)}))
    with pytest.raises(TiffinError, match=cause):
        shop.publish(day(2), areas=scores("area_id", north=1), items=table)
    assert list(views(shop.space)) == ["items"]
    assert stored_rows(shop, "items") == 200


def test_a_view_may_come_in_pieces_of_wider_types_or_be_empty(shop):
    first = pa.table({"item_id": pa.array(["a"], pa.large_string()), "share": [0.5], "open": [True]})
    second = pa.table({"open": pa.array([0], pa.int32()), "item_id": ["b"], "share": [1.5]})
    pieces = [("items", first), ("areas", scores("area_id", x=1)[:0]), ("items", second)]
    assert publish(*shop, pieces, day(1), day(1)) == {"items": 2, "areas": 0}
    assert read_view(shop.space, "items") == view_table(item_id=["a", "b"], share=[0.5, 1.5], open=[1, 0])
    assert OfflineSource(*shop).lookup("areas", times(day(1)), area_id=texts("x")).take("vector").tolist() == [[0, 0]]
