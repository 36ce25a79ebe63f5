from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.producers.mbgr.logs import SMALL, START, features_of, job_on, rows_by, views_of
from tests.views import assert_same_views
from tiffin.data import open_log
from tiffin.features.mbgr_score import score_candidates
from tiffin.features.mbgr_terms import ITEMS, TERM_NAMES, USER_BUSINESSES, USERS, Askers, position_of, soft_log
from tiffin.producers import mbgr
from tiffin.stores import MemorySource

LATER = START + pd.Timedelta(days=61)


def test_terms_equal_a_plain_reading_of_the_log(town):
    source, items = MemorySource(town.views, town.job.past.until), town.items.set_index("item_id")
    askers = Askers.look_up(source, np.array(["u3"], object), np.array(["food"], object), np.zeros(1, np.int64))
    found = source.lookup(ITEMS, askers.times, item_id=items.index.to_numpy(object))
    terms = pd.DataFrame(score_candidates(askers, np.zeros(len(items), int), found).terms, items.index, TERM_NAMES)

    def decayed(events, until, days):
        weight = 0.5 ** ((until - events.timestamp) / pd.Timedelta(days=days))
        return weight.groupby(events.item_id).sum().reindex(items.index, fill_value=0)

    own = town.events[town.events.user_id == "u3"]
    weight, position = decayed(own, own.timestamp.max(), 120) ** 0.5, position_of(items.lat.array, items.lon.array)
    squared = np.square(position[:, None] - position[weight > 0]).sum(axis=-1).min(axis=1)
    expected = {
        "seen": items.index.isin(own.item_id),
        "repeats_7d": soft_log(decayed(own, own.timestamp.max(), 7)),
        "popular_3d": soft_log(decayed(town.events, town.job.past.until, 3)),
        "same_category": soft_log(weight.groupby(items.category).transform("sum")),
        "nearest": np.log1p(100 / (squared + 1e-3)),
        "user_clicks": np.log1p(len(own)),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(terms[name], values, atol=1e-4, err_msg=name)
    neighbours = terms.index[terms.co_clicked > 0]
    assert len(neighbours) and all(int(item[1:]) % 8 == 3 for item in neighbours)


def test_a_candidates_features_do_not_depend_on_the_others(town):
    users, items = ["u1", "u1", "u2", "nobody", None, "u1"], ["s1", "s9", "s2", "s1", "s1", "nothing"]
    together = features_of(town.job, town.views, user_id=users, item_id=items)
    for row, (user, item) in enumerate(zip(users, items, strict=True)):
        alone = features_of(town.job, town.views, user_id=pa.array([user], pa.string()), item_id=[item])
        for name, values in alone.items():
            assert values.dtype == np.float32 and np.isfinite(values).all()
            np.testing.assert_allclose(values[0], together[name][row], atol=1e-4, err_msg=name)
    assert together["mbgr_user_missing"].tolist() == [0, 0, 0, 1, 1, 0] and not together["mbgr_user"][3].any()
    assert together["mbgr_item_missing"].tolist() == [0, 0, 0, 0, 0, 1] and together["mbgr_score"][5] == 0


@pytest.fixture
def grown(town, make_job):
    """The frozen model on a log with a new store in a new business, a new twin of a store, and a closed store."""
    twin = town.items.iloc[[9]].assign(item_id="twin")
    items = pd.concat([town.items[town.items.item_id != "s4"], twin, twin.assign(item_id="spa", business="spas")])
    events = pd.concat([town.events, pd.DataFrame({"user_id": ["u1"], "item_id": ["spa"], "timestamp": [LATER]})])
    return make_job(events, items, town.job.folder)


def test_new_items_get_codes_and_vectors_while_old_ones_keep_theirs(town, grown):
    before, after = rows_by(town.views[ITEMS], "item_id"), rows_by(views_of(grown)[ITEMS], "item_id")
    for item in before.keys() - {"s4"}:
        assert after[item]["semantic_id"] == before[item]["semantic_id"] and after[item]["bid"] == before[item]["bid"]
        assert after[item]["vector"][:17] == before[item]["vector"][:17]
    assert after["twin"]["semantic_id"] == after["s9"]["semantic_id"]
    likeness = {item: np.dot(row["vector"][:16], after["twin"]["vector"][:16]) for item, row in before.items()}
    assert int(max(likeness, key=likeness.get)[1:]) % 8 == 9 % 8
    assert after["s4"]["businesses"] == []


def test_a_store_that_opened_after_the_fit_outranks_most_of_other_towns(town, grown):
    distant = town.items.item_id[(town.items.index % 8 != 1) & (town.items.business == "food")].tolist()
    score = features_of(grown, views_of(grown), user_id=["u1"] * (len(distant) + 1), item_id=["twin", *distant])
    assert (score["mbgr_score"][0] > score["mbgr_score"][1:]).mean() > 0.9


def test_clicks_after_the_fit_count_even_in_an_unseen_business(grown):
    views = views_of(grown)
    assert {"user_id": "u1", "business": "spas"} in views[USER_BUSINESSES].select(["user_id", "business"]).to_pylist()
    score = features_of(grown, views, user_id=["u1", "u9"], item_id=["spa", "spa"])["mbgr_score"]
    assert score[0] > score[1]


def test_encoding_a_few_items_gives_the_snapshots_rows(grown):
    [(view, table)] = mbgr.encode_items(grown, ["spa", "s4", "s7"])
    whole = rows_by(views_of(grown)[view], "item_id")
    assert rows_by(table, "item_id") == {item: whole[item] for item in ("spa", "s4", "s7")}


def test_users_without_new_clicks_keep_their_rows(town):
    cutoff = START + pd.Timedelta(days=58)
    past = open_log(town.workspace).before(cutoff.to_pydatetime())
    before, after = (
        rows_by(views_of(replace(town.job, past=past))[USERS], "user_id"),
        rows_by(town.views[USERS], "user_id"),
    )
    active = set(town.events.user_id[town.events.timestamp >= cutoff])
    assert all(before[user] != after[user] for user in active)
    assert np.mean([before[user] == after[user] for user in before.keys() - active]) > 0.95


def test_a_snapshot_of_no_clicks_has_the_same_columns(town):
    past = open_log(town.workspace).before(START.to_pydatetime())
    views = views_of(replace(town.job, past=past))
    assert len(views[USERS]) == 0
    assert {view: table.schema for view, table in views.items()} == {view: t.schema for view, t in town.views.items()}


def test_views_made_shard_by_shard_are_the_same(town, make_workspace, models):
    workspace = make_workspace(town.events, town.items, models=models, mbgr=SMALL, memory={"shard_events": 300})
    job = job_on(workspace, town.job.folder)
    assert len(job.past.shards()) > 5
    assert_same_views(views_of(job), town.views)


def test_a_fit_on_a_sample_of_users_still_serves_everyone(town, make_job):
    job = make_job(town.events, town.items, fit_clicks=len(town.events) // 2)
    diagnostics, views = mbgr.fit(job), views_of(job)
    assert diagnostics["settings"]["clicks"] < 0.7 * len(town.events)
    assert views[USERS]["user_id"] == town.views[USERS]["user_id"]
    assert views[ITEMS]["trend"] == town.views[ITEMS]["trend"]
