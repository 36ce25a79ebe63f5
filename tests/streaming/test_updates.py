"""Messages applied by the real encoders to the real stores, and what the service then answers."""

import itertools
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.conftest import copy_of
from tests.kafka_mock import eventually
from tests.live import configured, deliver, hot_state, lunch, next_weekday, query, regular, store
from tiffin import clock
from tiffin.features.dce_contexts import CONTEXTS, context_id, exact_context
from tiffin.pipeline.erase import erase
from tiffin.pipeline.refresh import refresh
from tiffin.pipeline.score import score
from tiffin.stores import VectorIndex, feast_online, read_view, views
from tiffin.stores.columns import METRIC, flagged, key_names
from tiffin.stores.history import History
from tiffin.stores.milvus import Milvus
from tiffin.streaming.fields import MAX_ID_BYTES
from tiffin.streaming.ledger import Ledger

BOUND = 8


@pytest.fixture(scope="module")
def workspace(released, tmp_path_factory):
    return configured(copy_of(released, tmp_path_factory.mktemp("hot") / "workspace"), kafka={"max_contexts": BOUND})


@pytest.fixture(scope="module")
def state(workspace):
    with hot_state(workspace) as state:
        yield state


@pytest.fixture(scope="module")
def stored(workspace):
    """An entity's features in the history, in Feast's online store and in Milvus, by every view that has its key."""
    from feast import FeatureStore

    space = workspace.space()
    feast = FeatureStore(workspace.feature_repo)

    def stored(**key):
        state = {}
        for view, schema in views(space).items():
            if key_names(schema) == list(key):
                history = History(space, view)
                with history.reading() as parts:
                    rows = history.rows(parts).among(pa.Table.from_pylist([key])).at().present().table()
                state[view, "offline"] = history.published(rows).to_pylist()
                names = [f"{history.name}:{name}" for name in history.features]
                state[view, "online"] = feast.get_online_features(names, [key]).to_dict()
                for field in flagged(schema, METRIC):
                    probe = np.linspace(1, 2, field.type.list_size)[None]
                    state[view, field.name] = round(
                        float(index.search(view, field.name, probe, 1, key).scores[0, 0]), 5
                    )
        return state

    with VectorIndex(workspace, space) as index:
        yield stored


def entry(stored, message):
    return stored(context_id=context_id(message.subject))


def level(service, area_id, weather="rain", hour=12):
    request = {"user_id": None, "item_ids": [], "area_id": area_id, "weather": weather, "timestamp": next_weekday(hour)}
    return service.rank(request)["context"]


def recommended(service, workspace, business):
    reply = service.recommend({"user_id": regular(workspace), "business": business, "k": 200})
    return [item["item_id"] for item in reply["items"]]


def test_a_miss_becomes_a_hit_in_every_store_and_for_that_context_alone(state, service, stored):
    message = lunch("1001", daypart="breakfast")
    assert level(service, "1001", hour=7) != "exact"
    deliver(state, message)
    assert level(service, "1001", hour=7) == "exact"
    for other in [("1001", "sunny", 7), ("1001", "rain", 19), ("1002", "rain", 7), ("01001", "rain", 7)]:
        assert level(service, *other) != "exact"
    made = entry(stored, message)
    assert made[CONTEXTS, "online"]["vector"] == [made[CONTEXTS, "offline"][0]["vector"]]
    assert np.isfinite(made[CONTEXTS, "key"])


def test_algorithm_one_never_reuses_an_entry_across_weathers_meals_or_areas(workspace, state, stored):
    known = [key for key in read_view(workspace.space(), CONTEXTS)["context_id"].to_pylist() if '"exact"' in key]
    base = next(context for context in map(exact_context, known) if context.weather == "rain")
    others = [base._replace(weather="sunny"), base._replace(daypart="night"), base._replace(area_id=base.area_id + "1")]
    messages = [lunch(**context._asdict()) for context in (base, *others)]
    deliver(state, *messages)
    rows = [entry(stored, message)[CONTEXTS, "offline"][0] for message in messages]
    assert "reused" not in [row["origin"] for row in rows]
    assert len({tuple(row["vector"]) for row in rows}) == len(rows)


def test_facts_replace_a_known_entry_until_they_end_and_older_ones_never_do(workspace, state, stored):
    key = next(key for key in read_view(workspace.space(), CONTEXTS)["context_id"].to_pylist() if '"exact"' in key)
    context = exact_context(key)._asdict()
    original, old = stored(context_id=key), lunch(**context, facts="A fair is on.")
    storm = lunch(**context, facts="A storm has closed the bridges.")
    deliver(state, storm)
    stormy = stored(context_id=key)
    assert stormy[CONTEXTS, "online"]["vector"] != original[CONTEXTS, "online"]["vector"]

    parts = History(workspace.space(), CONTEXTS).parts()
    deliver(state, old, storm, lunch(**context))
    assert History(workspace.space(), CONTEXTS).parts() == parts

    deliver(state, lunch(**context, facts="It is over.", expires_at=clock.now()))
    assert stored(context_id=key) == original


@pytest.mark.parametrize("letter", ["\x01", "'\"\\", "寿", "%/"])
def test_the_longest_and_oddest_text_is_applied_like_any_other(state, service, letter):
    word, prose = letter * (MAX_ID_BYTES // len(letter.encode())), (letter * 2000)[:2000]
    texts = dict.fromkeys(["name", "category", "description"], prose)
    item = store(word, business=word, area_id=word, price=1e15, lat=90, lon=180, **texts)
    deliver(state, item, lunch(word, word, facts=prose), lunch(word, word, holiday=word))
    assert level(service, word, word) == "exact"
    (scored,) = service.rank({"user_id": None, "item_ids": [word], "business": "takeout"})["items"]
    assert scored["fallbacks"] == []
    assert 0 <= scored["ctr"] <= 1


def test_the_knowledge_base_keeps_to_its_bound(state, service):
    deliver(state, lunch("first"))
    deliver(state, *(lunch(f"later {number}") for number in range(BOUND)))
    assert level(service, "first") != "exact"
    assert {level(service, f"later {number}") for number in range(BOUND)} == {"exact"}


def test_scoring_later_reproduces_what_was_served_around_a_hot_update(workspace, state, service, tmp_path):
    item_id = query(workspace, "select item_id from items limit 1")[0]["item_id"]
    request, rows, served = {"user_id": regular(workspace), "area_id": "around", "weather": "rain"}, [], []
    everywhen = itertools.product(["breakfast", "lunch", "afternoon", "dinner", "night"], ["weekday", "weekend"])
    weekend = pd.Timestamp.now(workspace.config.timezone).weekday() >= 5
    contexts = [lunch("around", daypart=part, day_type=day) for part, day in everywhen if (day == "weekend") == weekend]
    for messages in ([], contexts, [store(item_id, name="Renamed", category="tacos")]):
        deliver(state, *messages)
        rows.append(request | {"item_id": item_id, "timestamp": clock.now().isoformat()})
        served.append(service.rank(rows[-1] | {"item_ids": [item_id]})["items"][0]["ctr"])
    pd.DataFrame(rows).to_csv(tmp_path / "rows.csv", index=False)
    score(workspace, tmp_path / "rows.csv", tmp_path / "scores.csv")
    assert len(set(served)) == 3
    np.testing.assert_allclose(pd.read_csv(tmp_path / "scores.csv")["ctr"], served, atol=1e-6)


class Killed(BaseException):
    pass


def test_a_kill_between_any_two_writes_ends_as_a_clean_run_does(state, stored, monkeypatch):
    def batch(word):
        return lunch("killed", facts=word), store(
            "killed", name=word, category=word, business="takeout", price=len(word)
        )

    def outcome():
        return entry(stored, lunch("killed")), stored(item_id="killed")

    clean = {}
    for word in ("sushi", "hot pizza"):
        deliver(state, *batch(word))
        clean[word] = outcome()
    assert clean["sushi"] != clean["hot pizza"]

    countdown = iter(())

    def then_maybe_die(write):
        def written(*arguments, **options):
            write(*arguments, **options)
            if next(countdown, False):
                raise Killed

        return written

    ledger = ["record_items", "record_contexts", "note_entries", "note_encoded"]
    for owner, name in [(History, "write"), (feast_online, "load"), (Milvus, "_write"), *((Ledger, n) for n in ledger)]:
        monkeypatch.setattr(owner, name, then_maybe_die(getattr(owner, name)))

    for survived, word in enumerate(itertools.cycle(clean)):
        messages, countdown = batch(word), iter([False] * survived + [True])
        try:
            deliver(state, *messages)
            break
        except Killed:
            deliver(state, *messages)
        assert outcome() == clean[word], f"killed after write {survived + 1}"
    assert survived > 15


def test_added_and_closed_stores_outlast_a_refresh_and_an_erased_user_a_replay(workspace, state, service, stored):
    (old,) = query(workspace, "from items order by item_id limit 1 offset 5")
    facts = {name: old[name] for name in ("business", "category", "lat", "lon")}
    new = "007 寿司 \"'"
    messages = store(new, name="Brand new", **facts), store(old["item_id"], closed=True)
    assert old["item_id"] in recommended(service, workspace, old["business"])

    def check():
        items = recommended(service, workspace, old["business"])
        assert new in items
        assert old["item_id"] not in items
        assert service.rank({"user_id": None, "item_ids": [new]})["items"][0]["fallbacks"] == []

    deliver(state, *messages)
    eventually(lambda: not service.rank({"user_id": None, "item_ids": [new]})["items"][0]["fallbacks"])
    check()

    (gone,) = query(workspace, "select user_id from clicks group by 1 order by count(*), 1 limit 1")
    erase(workspace, gone["user_id"])
    deliver(state, lunch("A000", "after the log was replaced"))
    refresh(workspace, at=workspace.space().snapshots()[-1].data_until + timedelta(hours=1), language=True)
    check()

    with hot_state(workspace) as restarted:
        deliver(restarted, *messages, store(old["item_id"], closed=False, sent_at=clock.now() - timedelta(minutes=5)))
    check()
    assert not any(rows for (_, place), rows in stored(**gone).items() if place == "offline")
    assert "mbgr_user_missing" in service.rank(gone | {"item_ids": [new]})["fallbacks"]
