"""Views that are worked on a span of keys at a time. The limits are shrunk so that a few rows make many spans."""

import numpy as np
import pyarrow as pa
import pytest
from feast import FeatureStore

from tests.stores.builders import day, scores, stock_values, values
from tiffin.clock import now
from tiffin.errors import TiffinError
from tiffin.stores import (
    HotUpdates,
    OfflineSource,
    OnlineSource,
    activate,
    part_format,
    publish,
    publishing_live,
    read_view,
    spans,
    spool,
    stored_view,
)
from tiffin.stores.feast_online import register
from tiffin.stores.history import History

USERS = sorted(f"{start}{number}" for start in ("", "u", "é", "🍜") for number in range(15))


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(spans, "SPAN_ROWS", 10)
    monkeypatch.setattr(spool, "BATCH_ROWS", 4)
    monkeypatch.setattr(part_format, "_GROUP_ROWS", 4)


def pieces(state, order=None):
    table = scores("user_id", **{user: state[user] for user in order or state})
    return (("users", table.slice(start, 7)) for start in range(0, len(table), 7))


@pytest.mark.parametrize("shuffled", [False, True])
def test_pieces_in_any_order_give_the_same_history_and_online_store(shop, shuffled):
    rng, states = np.random.default_rng(0), {}
    for number in (1, 4, 2, 3, 4):
        state = states[number] = {user: int(rng.integers(1, 3)) for user in USERS if rng.random() < 0.8}
        order = rng.permutation(list(state)).tolist() if shuffled else None
        assert publish(*shop, pieces(state, order), day(number), day(number)) == {"users": len(state)}
    history, source = History(shop.space, "users"), OfflineSource(*shop)
    assert len(history.spans(history.parts())) > 2
    for number, state in states.items():
        assert values(source, "users", day(number), user_id=USERS) == list(map(state.get, USERS))
    register(*shop)
    FeatureStore(str(shop.workspace.feature_repo)).materialize(day(0), day(3))
    assert stock_values(shop, "users", user_id=USERS) == list(map(states[3].get, USERS))
    activate(*shop)
    assert stock_values(shop, "users", user_id=USERS) == list(map(states[4].get, USERS))


def test_an_entity_in_two_pieces_far_apart_is_refused(shop):
    tables = [*pieces(dict.fromkeys(USERS, 1)), ("users", scores("user_id", u7=2))]
    with pytest.raises(TiffinError, match="more than one row for user_id 'u7'"):
        publish(*shop, tables, day(1), day(1))


def test_a_live_snapshot_holds_no_piece_and_supersedes_an_update_that_came_while_it_was_made(shop):
    state = dict.fromkeys(USERS, 1)
    publish(*shop, pieces(state), day(1), day(1))

    def tables():
        before = pa.total_allocated_bytes()
        for item in range(20):
            yield "wide", pa.table({"item_id": [str(item)], "text": ["x" * 1_000_000]})
        assert pa.total_allocated_bytes() - before < 5_000_000
        yield from pieces(state)
        with HotUpdates(*shop) as hot:
            hot.push("users", scores("user_id", u7=9))

    with publishing_live(*shop, tables(), day(2)) as (_, servable_at):
        assert values(OfflineSource(*shop), "users", servable_at, user_id=["u7"]) == [1]
    assert read_view(shop.space, "users") == scores("user_id", **state)


def test_a_look_up_reads_only_the_row_groups_near_its_keys(shop):
    publish(*shop, pieces(dict.fromkeys(USERS, 1)), day(1), day(1))
    (path,) = shop.space.folder.glob("features/users/*.parquet")
    with path.open("r+b") as file:
        file.write(bytes(200))
    source = OfflineSource(*shop)
    assert values(source, "users", day(1), user_id=["u7", USERS[-1], "stranger"]) == [1, 1, None]
    with pytest.raises(OSError, match="page header"):
        values(source, "users", day(1), user_id=USERS[:1])


def test_unloaded_changes_that_are_too_many_to_hold_are_still_served(shop, monkeypatch):
    monkeypatch.setattr(stored_view, "_HELD_BYTES", 1000)
    publish(*shop, pieces(dict.fromkeys(USERS, 1)), day(1), day(1))
    activate(*shop)
    source, state = OnlineSource(*shop), {user: 1 + at % 2 for at, user in enumerate(USERS[:-3])}
    publish(*shop, pieces(state), day(2), day(2))
    assert [values(source, "users", now(), user_id=[user])[0] for user in USERS] == list(map(state.get, USERS))
