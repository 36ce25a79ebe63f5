from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tests.language_jobs import (
    bare_logs,
    by_key,
    city_tables,
    events_since,
    fitted_views,
    job_for,
    later,
    scrambled_after,
    share_of,
)
from tests.tiny_models import tiny_model
from tiffin.evaluation.metrics import auc
from tiffin.features.batch import Batch
from tiffin.features.cce import AREAS, STORES, USERS, cce_features
from tiffin.producers import cce
from tiffin.producers.cce.prompts import PREFIX, Prompts
from tiffin.producers.cce.stores import OUTLINED, language_model, plan_stores
from tiffin.producers.cce.tuning import Sample, answer_loss
from tiffin.producers.text.language import ADAPTER
from tiffin.stores import MemorySource

FROZEN = {"tuning_tokens": 0}


@pytest.fixture(scope="module")
def made(city, models, tmp_path_factory):
    job = job_for(city, models, tmp_path_factory.mktemp("cce"), share_of(city, 0.6))
    diagnostics, views = fitted_views(cce, job)
    return SimpleNamespace(job=job, diagnostics=diagnostics, views=views)


def test_tuning_lowers_the_loss_on_held_out_areas_within_its_budget(made, tmp_path):
    assert made.diagnostics["tuned"]
    assert made.diagnostics["tuned_loss"] < made.diagnostics["frozen_loss"]
    assert 0 < made.diagnostics["tuning_tokens"] <= made.job.config.cce.tuning_tokens
    tuned, frozen = language_model(made.job), language_model(replace(made.job, folder=tmp_path))
    assert not np.allclose(*(model.embed(PREFIX, ["salad"], made.job.cache) for model in (tuned, frozen)), atol=1e-3)


def test_tuning_that_does_not_help_is_dropped(city, models, tmp_path):
    job = job_for(city, models, tmp_path, cce={"learning_rate": 1e-30, "tuning_tokens": 1000})
    assert not cce.fit(job)["tuned"]
    assert not (job.folder / ADAPTER).exists()


def test_a_model_of_another_family_is_tuned_too(city, models, tmp_path):
    models = models | {"language": tiny_model(tmp_path / "model", "gpt2")}
    diagnostics, views = fitted_views(cce, job_for(city, models, tmp_path, cce={"tuning_tokens": 2000}))
    assert diagnostics["tuned"]
    assert set(views) == {STORES, AREAS, USERS}


def test_the_loss_is_on_the_answers_alone_whatever_the_padding(made):
    model = language_model(made.job).load()
    samples = [Sample([5, 6, 7, 8], [9]), Sample([5], [10])]
    expected = [
        -model(input_ids=model.dummy_inputs["input_ids"].new_tensor([question])).logits[0, -1].log_softmax(0)[answer]
        for question, [answer] in samples
    ]
    assert answer_loss(model, samples).item() == pytest.approx(sum(expected).item() / 2, abs=1e-4)


def test_a_user_is_equation_7_over_distinct_stores(made):
    stores, areas, users = (by_key(made.views[view]) for view in (STORES, AREAS, USERS))
    query = "select user_id, list(distinct [item_id, items.area_id]) from clicks join items using (item_id) group by 1"
    visits = dict(made.job.past.db.sql(query).fetchall())
    assert users.keys() == visits.keys()
    for user, visited in visits.items():
        expected = np.mean([0.5 * stores[store] + 0.5 * areas[area] for store, area in visited], axis=0)
        np.testing.assert_allclose(users[user], expected, atol=1e-5)


def test_events_after_the_cutoff_change_nothing(made, city, models, make_workspace, tmp_path):
    tables, cutoff = city_tables(city), made.job.past.until
    other = make_workspace(**tables | {"events": scrambled_after(tables["events"], cutoff)})
    assert fitted_views(cce, job_for(other, models, tmp_path, cutoff)) == (made.diagnostics, made.views)


def test_without_the_language_model_users_still_follow_their_clicks(made, city, tmp_path):
    job = replace(later(made.job, city, made.views, language=False), cache=tmp_path / "unused")
    views = dict(cce.snapshot(job))
    assert STORES not in views
    assert not job.cache.exists()
    assert views[AREAS]["vector"] == made.views[AREAS]["vector"]
    assert len(views[USERS]) > len(made.views[USERS])


def test_only_stores_that_changed_enough_are_encoded_again(made, city, make_workspace):
    def due(workspace, until):
        job = later(made.job, workspace, made.views, until)
        plan = plan_stores(job, Prompts(job.past, job.config.cce), made.views[STORES])
        return set(plan.item_id.filter(plan.kept < 0).to_pylist())

    assert not due(city, made.job.past.until)
    assert len(due(city, share_of(city, 0.62))) < 10 < len(due(city, None)) < len(made.views[STORES])
    tables = city_tables(city)
    tables["items"].loc[0, "name"] = "A new name"
    assert due(make_workspace(**tables), made.job.past.until) == {tables["items"].item_id[0]}


def test_stores_over_the_budget_get_an_outline_and_their_turn_later(city, models, tmp_path):
    job = job_for(city, models, tmp_path, cce=FROZEN | {"max_stores": 40})
    _, views = fitted_views(cce, job)
    waiting = []
    for _ in range(3):
        waiting.append(views[STORES]["described_until"].to_pylist().count(OUTLINED))
        views = dict(cce.snapshot(later(job, city, views)))
    total = len(views[STORES])
    assert waiting == [total - 40, total - 80, 0]


def test_a_store_encoded_between_snapshots_gets_the_snapshots_row(made):
    some = made.views[STORES].take([3, 40])
    assert dict(cce.encode_items(made.job, [*some["item_id"].to_pylist(), "absent"])) == {STORES: some}
    assert len(dict(cce.encode_items(made.job, []))[STORES]) == 0


def test_prompts_hold_no_user_ids_and_no_traits_of_small_groups(city, models, make_workspace, tmp_path):
    tables = city_tables(city)
    tables["users"] = tables["users"].assign(email=tables["users"].user_id + "@example.org", income=range(150))
    tables["items"] = tables["items"].assign(spice=np.resize(["hot", "mild"], len(tables["items"])))
    job = job_for(make_workspace(**tables), models, tmp_path)
    prompts = Prompts(job.past, job.config.cce)
    labels = map(prompts.label, prompts.crowds.labels().values())
    text = " ".join([*plan_stores(job, prompts, None).texts, *prompts.areas().values(), *labels])
    assert "occupation student" in text
    assert "income high" in text
    assert "spice: mild" in text
    assert not any(user in text for user in tables["users"].user_id)
    hidden = Prompts(job.past, job.config.cce.model_copy(update={"min_group": 151}))
    assert "Customers" not in " ".join([*plan_stores(job, hidden, None).texts, *hidden.areas().values()])


def test_a_cold_store_is_described_by_its_row_and_its_area(made):
    prompts = Prompts(made.job.past, made.job.config.cce)
    area, text = next((area, text) for area, text in prompts.areas().items() if "Customers" in text)
    described = prompts.store({"item_id": "new", "name": "Ada's", "category": "salad", "area_id": area})
    assert described == f"salad. Ada's. {text[text.index('Customers') :]}"


def test_an_areas_taste_predicts_later_clicks(made, city):
    rows, batch = events_since(city, made.job.past.until)
    features = cce_features(batch, MemorySource(made.views, made.job.past.until))
    assert auc(rows["clicked"].to_numpy(), features.candidate["cce_area_store_taste"]) > 0.53


def test_unknown_entities_are_flagged_zeros_and_candidates_do_not_affect_each_other(made, city):
    rows, batch = events_since(city, made.job.past.until)
    source = MemorySource(made.views, made.job.past.until)
    everyone, one = cce_features(batch, source), cce_features(Batch.of(rows[7:8]), source)
    for name, values in one.candidate.items():
        np.testing.assert_allclose(values[0], everyone.candidate[name][7], atol=1e-6)
    batch = Batch.of(rows[:1])
    nobody = np.array([None], object)
    strangers = replace(batch, item_id=nobody, requests=replace(batch.requests, user_id=nobody, area_id=nobody))
    features = cce_features(strangers, source)
    for name, values in (features.request | features.candidate).items():
        assert values.dtype == np.float32
        assert (values == name.endswith("_missing")).all()


@pytest.mark.parametrize("name", bare_logs())
def test_bare_logs_get_finite_vectors_and_a_reason_for_not_tuning(name, models, make_workspace, tmp_path):
    workspace = make_workspace(*bare_logs()[name])
    job = job_for(workspace, models, tmp_path, share_of(workspace, 0.9) if name != "one event" else None)
    diagnostics, views = fitted_views(cce, job)
    assert "needs 4 areas" in diagnostics["reason"]
    assert (AREAS in views) == (name == "one area")
    features = cce_features(events_since(workspace, share_of(workspace, 0))[1], MemorySource(views, job.past.until))
    assert all(np.isfinite(values).all() for values in (features.request | features.candidate).values())
    assert np.linalg.norm(features.candidate["cce_store"][0]) == pytest.approx(1)
