from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.language_jobs import (
    bare_logs,
    city_tables,
    events_since,
    fitted_views,
    job_for,
    later,
    scrambled_after,
    share_of,
)
from tiffin.evaluation.metrics import auc
from tiffin.features.batch import Batch
from tiffin.features.dce import dce_features
from tiffin.features.dce_contexts import CONTEXTS, ITEMS, LEVELS, Context, context_id, exact_context, resolve
from tiffin.producers import dce
from tiffin.producers.dce.categories import Categories
from tiffin.producers.dce.knowledge import Knowledge
from tiffin.stores import MemorySource

texts = st.none() | st.text('a",\\雨 ', max_size=3)
contexts = st.builds(Context, texts, st.just("lunch"), st.just("weekday"), texts, texts)


@pytest.fixture(scope="module")
def made(city, models, tmp_path_factory):
    job = job_for(city, models, tmp_path_factory.mktemp("dce"), share_of(city, 0.7))
    diagnostics, views = fitted_views(dce, job)
    rows, batch = events_since(city, job.past.until)
    source = MemorySource(views, job.past.until)
    return SimpleNamespace(job=job, diagnostics=diagnostics, views=views, rows=rows, batch=batch, source=source)


def asking(batch, context):
    return replace(batch.requests, **{name: np.array([value], object) for name, value in context._asdict().items()})


@given(contexts, contexts)
def test_different_contexts_have_different_keys(one, other):
    assert exact_context(context_id(one)) == one
    assert (context_id(one) == context_id(other)) == (one == other)
    assert len({context_id(one, level) for level in LEVELS}) == len(LEVELS)


def test_a_request_gets_its_exact_entry_else_a_coarser_one_flagged(made):
    keys = made.views[CONTEXTS]["context_id"].to_pylist()
    known = exact_context(next(key for key in keys if key.startswith('["exact"')))
    expected = {
        known: "exact",
        known._replace(weather="sandstorm"): "area",
        known._replace(area_id="elsewhere"): "conditions",
        known._replace(area_id=None, weather="sandstorm"): "daypart",
        known._replace(daypart="brunch"): "any",
    }
    one = Batch.of(made.rows[:1])
    for context, level in expected.items():
        resolved = resolve(asking(one, context), made.source)
        assert list(LEVELS)[resolved.level[0]] == level
        features = dce_features(replace(one, requests=asking(one, context)), made.source)
        assert features.request["dce_context_level"].tolist() == [[name == level for name in LEVELS]]
        row = keys.index(context_id(context, level))
        assert features.request["dce_context"][0].tolist() == made.views[CONTEXTS]["vector"][row].as_py()


def test_with_no_entries_the_features_are_flagged_zeros(made):
    empty = MemorySource({view: table[:0] for view, table in made.views.items()}, made.job.past.until)
    features = dce_features(made.batch, empty)
    for name, values in (features.request | features.candidate).items():
        assert values.dtype == np.float32
        assert (values == name.endswith("_missing")).all()


def test_lifts_predict_later_clicks_and_candidates_do_not_affect_each_other(made):
    features = dce_features(made.batch, made.source).candidate
    assert auc(made.rows["clicked"].to_numpy(), features["dce_category_lift"][:, 0]) > 0.55
    row = features["dce_merchant_share"].argmax()
    assert features["dce_merchant_share"][row] > 0
    for name, values in dce_features(Batch.of(made.rows[row : row + 1]), made.source).candidate.items():
        np.testing.assert_allclose(values[0], features[name][row], atol=1e-6)


@pytest.mark.parametrize("impressions", [True, False])
def test_snippets_find_what_rain_does_and_back_off_where_there_is_no_support(
    impressions, models, make_workspace, tmp_path
):
    rng, count = np.random.default_rng(0), 8000
    events = pd.DataFrame(
        {
            "user_id": rng.integers(300, size=count).astype(str),
            "item_id": rng.choice(["soup", "salad", "tea", "rice"], count),
            "timestamp": pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(30 * 24, size=count), "h"),
            "area_id": rng.choice(list("abc"), count),
            "weather": rng.choice(["rain", "sunny"], count),
        }
    )
    clicked = rng.random(count) < np.where((events.item_id == "soup") & (events.weather == "rain"), 0.75, 0.25)
    items = pd.DataFrame({"item_id": events.item_id.unique(), "category": events.item_id.unique()})
    workspace = make_workspace(events.assign(clicked=clicked) if impressions else events[clicked], items)
    job = job_for(workspace, models, tmp_path)
    categories = Categories.fit(job.past, 10)
    knowledge = Knowledge(job.past, categories, job.config.dce)

    def odds(area, weather):
        lifts = knowledge.snippet(Context(area, "lunch", "weekday", weather, None), "exact").lifts
        return np.exp(lifts[categories.names.index("soup")] - lifts[categories.names.index("tea")])

    for area in ("a", "never seen"):
        assert odds(area, "rain") / odds(area, "sunny") == pytest.approx(3, rel=0.25)
        assert odds(area, "sunny") < odds(area, "hail") < odds(area, "rain")
    assert knowledge.snippet(Context("a", "lunch", "weekday", "rain", None), "exact").text == "More: soup"


def test_events_after_the_cutoff_change_nothing(made, city, models, make_workspace, tmp_path):
    tables, cutoff = city_tables(city), made.job.past.until
    other = make_workspace(**tables | {"events": scrambled_after(tables["events"], cutoff)})
    assert fitted_views(dce, job_for(other, models, tmp_path, cutoff)) == (made.diagnostics, made.views)


def test_the_budget_bounds_the_entries_and_every_request_still_has_one(made, city, models, tmp_path):
    _, views = fitted_views(dce, job_for(city, models, tmp_path, dce={"max_entries": 20, "max_categories": 3}))
    assert len(views[CONTEXTS]) == 20
    assert set(views[ITEMS]["slot"].to_pylist()) == {0, 1, 2, 3}
    assert not dce_features(made.batch, MemorySource(views, made.job.past.until)).request["dce_context_missing"].any()


def test_nothing_is_made_without_the_language_model(made, city):
    assert not list(dce.snapshot(later(made.job, city, made.views, language=False)))


def test_an_item_encoded_between_snapshots_gets_the_snapshots_row(made):
    some = made.views[ITEMS].take([3, 40])
    assert dict(dce.encode_items(made.job, some["item_id"].to_pylist())) == {ITEMS: some}


@pytest.mark.parametrize("name", bare_logs())
def test_bare_logs_get_an_entry_for_every_request(name, models, make_workspace, tmp_path):
    workspace = make_workspace(*bare_logs()[name])
    job = job_for(workspace, models, tmp_path, share_of(workspace, 0.9) if name != "one event" else None)
    _, views = fitted_views(dce, job)
    features = dce_features(events_since(workspace, share_of(workspace, 0))[1], MemorySource(views, job.past.until))
    assert all(np.isfinite(values).all() for values in (features.request | features.candidate).values())
    assert not features.request["dce_context_missing"].any()
