import json

import numpy as np
import pandas as pd
import pytest

from tests.producers.mbgr.logs import START, features_of, towns, views_of
from tiffin.errors import TiffinError
from tiffin.features.mbgr_terms import BUSINESSES, ITEMS, USERS
from tiffin.producers import mbgr
from tiffin.producers.mbgr import training
from tiffin.producers.mbgr.catalogue import Catalogue
from tiffin.producers.mbgr.clicks import Clicks
from tiffin.producers.mbgr.holdout import Holdout
from tiffin.producers.mbgr.model import WEIGHTS
from tiffin.stores import to_matrix


def hit_rate(diagnostics, method, kind):
    return next(row["hr10"] for row in diagnostics["retrieval"] if (row["method"], row["slice"]) == (method, kind))


def test_mbgr_keeps_the_counters_repeats_and_finds_new_items_too(town):
    assert hit_rate(town.diagnostics, "mbgr", "repeat") > 0.85
    assert hit_rate(town.diagnostics, "mbgr", "new") > hit_rate(town.diagnostics, "counter", "new") + 0.25
    assert len(json.loads(json.dumps(town.diagnostics, allow_nan=False))["picture"]["bid"]) == len(town.items)


def test_on_a_log_without_repeats_the_repeat_term_turns_negative(make_job):
    events, items = towns(repeats=0)
    job = make_job(events, items[["item_id"]])
    assert hit_rate(mbgr.fit(job), "mbgr", "new") > 0.4
    own_town = items.item_id[::8]
    score = features_of(job, views_of(job), user_id=["u0"] * len(own_town), item_id=own_town)["mbgr_score"]
    clicked = own_town.isin(events.item_id[events.user_id == "u0"]).to_numpy()
    assert score[clicked].max() < score[~clicked].min()


def test_held_out_clicks_are_later_than_all_that_the_network_sees_of_their_user(town):
    catalogue = Catalogue.read(town.job.past)
    clicks = Clicks.read(town.job.past, catalogue)
    holdout = Holdout.of(clicks, catalogue, 0.1, seed=0)
    assert holdout.early.time.max() < holdout.cut
    for query, item in zip(holdout.target_query, holdout.target_item, strict=True):
        user = holdout.user[query]
        times = clicks.time[(clicks.user_id[clicks.user] == holdout.readers.user_id[user]) & (clicks.item == item)]
        assert times.max() > holdout.readers.last_time[user]
        assert times.max() >= holdout.cut or not holdout.reported[query]
    assert not set(holdout.user[holdout.reported]) & set(holdout.user[~holdout.reported])


def test_an_interrupted_fit_resumes_and_ends_as_an_unbroken_one(town, make_job, monkeypatch):
    job, epochs = make_job(town.events, town.items), []

    def interrupt_the_second_epoch(batches, description):
        epochs.append(description)
        if len(epochs) == 2:
            raise KeyboardInterrupt
        return batches

    monkeypatch.setattr(training, "track", interrupt_the_second_epoch)
    with pytest.raises(KeyboardInterrupt):
        mbgr.fit(job)
    assert mbgr.fit(job) == town.diagnostics
    assert epochs[1] == epochs[2] == "MBGR, epoch 2"
    assert (job.folder / WEIGHTS).read_bytes() == (town.job.folder / WEIGHTS).read_bytes()
    assert not list(job.folder.glob("*.checkpoint"))


@pytest.mark.parametrize("settings", [{}, {"bid": False, "mbp": False, "ldr": False, "backbone": "transformer"}])
def test_the_papers_form_learns_from_tokens_alone(town, make_job, settings):
    job = make_job(town.events, town.items, form="paper", epochs=6, learning_rate=0.01, dropout=0, **settings)
    diagnostics = mbgr.fit(job)
    assert hit_rate(diagnostics, "mbgr", "all") > 2 * hit_rate(diagnostics, "popular", "all")
    assert diagnostics["settings"]["items_with_residual"] == 0


@pytest.mark.parametrize(
    "rows",
    [
        [("u", "a", 0)],
        [("u", "a", 0), ("u", "b", 0), ("v", "a", 0)],
        [("u", "a", 0), ("v", "b", 1), ("w", "c", 2)],
        [("u", "a", day) for day in range(30)],
        [("u", "a", 0), ("u", "b", 1)],
    ],
    ids=["one click", "one instant", "a click each", "one item", "two clicks"],
)
def test_a_log_with_little_to_learn_still_gives_finite_vectors(make_job, rows):
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])
    events["timestamp"] = START + pd.to_timedelta(events.timestamp, unit="D")
    job = make_job(events, events[["item_id"]].drop_duplicates())
    json.dumps(mbgr.fit(job), allow_nan=False)
    views = views_of(job)
    assert len(views[USERS]) == events.user_id.nunique()
    for view, column in (USERS, "vector"), (ITEMS, "vector"), (ITEMS, "bid"), (BUSINESSES, "mix"):
        assert np.isfinite(to_matrix(views[view][column])).all()


def test_diverged_training_is_refused(town, make_job):
    with pytest.raises(TiffinError, match="diverged"):
        mbgr.fit(make_job(town.events, town.items, learning_rate=1e30))
