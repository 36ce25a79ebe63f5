from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from tests.live import lunch, store
from tiffin.clock import HOUR, to_micros
from tiffin.features.dce_contexts import exact_context
from tiffin.streaming.ledger import Ledger

NOON = datetime(2026, 5, 1, 12, tzinfo=UTC)
NOW = to_micros(NOON)


def ago(hours):
    return NOON - timedelta(hours=hours)


def ledger_of(*messages, max_contexts=100):
    ledger = Ledger(":memory:", 24 * HOUR, max_contexts)
    for message in messages:
        (ledger.record_items if message.type == "item" else ledger.record_contexts)([message], NOW)
    return ledger


def wanted(ledger, now=NOW, rebuilt=0):
    return {exact_context(one.context_id).area_id: one.facts for one in ledger.context_changes("s", now, rebuilt)[1]}


times, names, words = st.integers(0, 30).map(ago), st.sampled_from("abcde"), st.sampled_from([None, "storm", "fair"])
contexts = st.builds(lunch, names, facts=words, sent_at=times)
items = st.builds(store, names, name=words, closed=st.none() | st.booleans(), sent_at=times)


@given(st.lists(contexts | items, min_size=8, max_size=30), st.randoms())
def test_replays_and_reordering_leave_the_same_items_and_entries(messages, random):
    shuffled = messages + random.choices(messages, k=10)
    random.shuffle(shuffled)
    one, other = ledger_of(*messages), ledger_of(*shuffled)
    assert one.item_changes() == other.item_changes()
    assert one.context_changes("s", NOW, 0) == other.context_changes("s", NOW, 0)


@given(st.permutations([lunch(area, sent_at=ago(hours)) for hours, area in enumerate("abcde")] * 2))
def test_the_bound_keeps_the_newest_contexts_in_any_order(messages):
    assert list(wanted(ledger_of(*messages, max_contexts=3))) == ["a", "b", "c"]


def test_a_change_keeps_the_fields_that_it_does_not_name():
    ledger = ledger_of(store("a", price=9, sent_at=ago(1)), store("a", name="Udon", price=5, sent_at=ago(2)))
    assert ledger.item_changes().select(["name", "price"]).to_pylist() == [{"name": "Udon", "price": 9}]


def test_facts_that_have_ended_do_not_bring_older_ones_back():
    ledger = ledger_of(
        lunch("a", facts="storm", sent_at=ago(1), expires_at=ago(-1)), lunch("a", facts="fair", sent_at=ago(2))
    )
    assert wanted(ledger) == {"a": "storm"}
    assert wanted(ledger, now=NOW + 2 * HOUR) == {}


def test_nothing_sent_before_a_rebuild_or_too_long_ago_is_wanted():
    ledger = ledger_of(*(lunch(str(hours), facts="storm", sent_at=ago(hours)) for hours in (1, 3, 25)))
    assert list(wanted(ledger)) == ["1", "3"]
    assert list(wanted(ledger, rebuilt=NOW - 2 * HOUR)) == ["1"]
