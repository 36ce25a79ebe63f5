from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tests.conftest import copy_of
from tiffin.data import open_log
from tiffin.errors import TiffinError
from tiffin.evaluation.metrics import auc
from tiffin.features.batch import Batch
from tiffin.pipeline.labelled import labelled_rows
from tiffin.pipeline.predictions import predictions
from tiffin.pipeline.score import score
from tiffin.pipeline.train_ranker import train_ranker
from tiffin.ranker_tf.export import read_blueprint, restore
from tiffin.ranker_tf.serving import input_specs
from tiffin.serving.scorer import Scorer
from tiffin.stores import MemorySource, OfflineSource


@pytest.fixture(scope="module")
def scorer(released):
    return Scorer(released, released.release(), OfflineSource(released, released.space()))


@pytest.fixture(scope="module")
def held_out(released):
    release = released.release()
    return labelled_rows(released, open_log(released), release.test_from, release.test_until)


def test_the_reports_scores_are_those_that_serving_gives(released, scorer, held_out):
    full, base = map(pd.read_parquet, predictions(released, released.release(), ["full", "no_embeddings"]).values())
    pd.testing.assert_frame_equal(*(rows.drop(columns=list(scorer.outputs)) for rows in (full, base)))
    np.testing.assert_allclose(scorer.score(Batch.of(held_out))["ctr"], full.ctr, atol=1e-6)
    assert auc(full.clicked.to_numpy(), full.ctr.to_numpy()) > 0.55
    assert not np.allclose(full.ctr, base.ctr)


def test_a_score_does_not_depend_on_the_other_candidates(scorer, held_out):
    chosen = np.random.default_rng(0).permutation(200)[:7]
    together, few = (scorer.score(Batch.of(rows)) for rows in (held_out.slice(0, 200), held_out.take(chosen)))
    for name in scorer.outputs:
        np.testing.assert_allclose(few[name], together[name][chosen], atol=1e-5)


def test_score_keeps_the_rows_and_copes_with_strangers_and_any_time(released, tmp_path):
    item, end = pd.read_csv(released.root / "data/items.csv", dtype=str).item_id[0], released.release().test_until
    times = [end, end + timedelta(days=900), end - timedelta(days=900), end, end]
    rows = pd.DataFrame(
        {
            "note": [*"abcde"],
            "user_id": ["007", None, "x", "007", "007"],
            "item_id": [item] * 4 + ["?"],
            "timestamp": times,
        }
    )
    rows.to_parquet(tmp_path / "requests.parquet")
    score(released, tmp_path / "requests.parquet", tmp_path / "scores.parquet")
    scores = pd.read_parquet(tmp_path / "scores.parquet")
    pd.testing.assert_frame_equal(scores[list(rows)], pd.read_parquet(tmp_path / "requests.parquet"))
    assert scores[["ctr", "cvr", "ctcvr"]].stack().between(0, 1, "neither").sum() == 15

    rows[:0].astype({"note": "string", "user_id": "string", "item_id": "string"}).to_parquet(tmp_path / "none.parquet")
    assert score(released, tmp_path / "none.parquet", tmp_path / "scores.parquet").rows == 0


def test_the_saved_model_records_its_space_and_refuses_another(released):
    release = released.release()
    signatures = tf.saved_model.load(str(release.model_folder())).signatures
    assert signatures["space"]()["tiffin_space"].numpy().decode() == release.space
    specs = input_specs(read_blueprint(release.model_folder()).layout)
    zeros = {name: tf.zeros([size or 2 for size in spec.shape], spec.dtype) for name, spec in specs.items()}
    assert signatures["rank"](tiffin_space=tf.constant(release.space), **zeros)["ctr"].shape == (2, 2)
    with pytest.raises(tf.errors.InvalidArgumentError, match=release.space):
        signatures["rank"](tiffin_space=tf.constant("another"), **zeros)
    with pytest.raises(TiffinError, match="space another"):
        Scorer(released, release, MemorySource({}, release.test_until, "another"))


def test_training_again_finds_the_same_release(released):
    assert train_ranker(released) == released.release()


def test_training_continues_from_a_release_on_new_days(released, tmp_path):
    workspace = copy_of(released, tmp_path / "workspace")
    first, path = workspace.release(), workspace.root / "data/events.parquet"
    assert train_ranker(workspace, resume_from=first.name) == first
    events = pd.read_parquet(path)
    week = events[events.timestamp > first.test_until - timedelta(days=7)]
    later = week.assign(timestamp=week.timestamp + timedelta(days=7), request_id="later" + week.request_id)
    pd.concat([events, later]).to_parquet(path, index=False)
    second = train_ranker(workspace, seed=1, resume_from=first.name)
    assert second.validation_from > first.validation_from
    assert workspace.live() == first
    before, after = (restore(release.model_folder()).fusion.kernel.numpy().ravel() for release in (first, second))
    assert 0.4 < np.corrcoef(before, after)[0, 1] < 1
