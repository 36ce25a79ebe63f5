import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

from tiffin.config.ranker import RankerConfig
from tiffin.evaluation.metrics import auc
from tiffin.features.batch import Features
from tiffin.features.examples import Examples, Labelled
from tiffin.ranker_tf.export import load
from tiffin.ranker_tf.serving import Predictor
from tiffin.ranker_tf.training import calibrate, new_ranker, train
from tiffin.ranker_tf.variants import variants_of

CONFIG = RankerConfig(members=2, width=16, batch_size=128, learning_rate=0.01, epochs=2)
VARIANTS = variants_of(["mbgr", "cce", "dce"])


def planted(seed, requests=600):
    """Clicks follow `mbgr_score` and a match in the history; conversions follow `counts_item_all`."""
    random, rows = np.random.default_rng(seed), 4 * requests
    request, history = np.arange(requests).repeat(4), random.integers(1, 20, (requests, 4, 3), np.int32)
    target = random.integers(1, 20, (rows, 3), np.int32)
    names = ("mbgr_score", "counts_item_all", "cce_store", "cce_user_store_cosine", "dce_lift")
    numbers = dict(zip(names, random.standard_normal((len(names), rows), np.float32), strict=True))
    features = Features(
        {
            "context_time": random.standard_normal((requests, 2), np.float32),
            "counts_history": np.zeros((requests, 4, 7), np.float32),
            "counts_history_keys": history,
        },
        numbers | {"counts_target": np.zeros((rows, 5), np.float32), "counts_target_keys": target},
    )
    seen = (history[request, :, 0] == target[:, :1]).any(1)
    clicked = random.random(rows) < expit(2 * numbers["mbgr_score"] + 3 * seen - 1)
    converted = np.where(clicked, random.random(rows) < expit(2 * numbers["counts_item_all"]), np.nan)
    return Labelled(Examples(features, request), np.column_stack([clicked, converted]).astype(np.float32))


def scores_of(variant):
    ranker = new_ranker(planted(0), CONFIG, VARIANTS[variant], seed=0)
    train(ranker, planted(0), planted(1), CONFIG, seed=0)
    return Predictor.of(ranker)(planted(2).examples)


@pytest.fixture(scope="module")
def full():
    return scores_of("full")


def test_each_head_learns_its_own_signal_and_is_calibrated(full):
    clicked, converted = planted(2).labels.T
    assert auc(clicked > 0, full["ctr"]) > 0.85
    assert auc(converted[clicked > 0] > 0, full["cvr"][clicked > 0]) > 0.8
    assert full["ctr"].mean() == pytest.approx(clicked.mean(), abs=0.03)
    np.testing.assert_allclose(full["ctcvr"], full["ctr"] * full["cvr"], 1e-6)


def test_without_embeddings_it_finds_the_history_and_no_more():
    assert 0.6 < auc(planted(2).labels[:, 0] > 0, scores_of("no_embeddings")["ctr"]) < 0.72


def test_a_seed_gives_the_same_ranker(full):
    np.testing.assert_array_equal(scores_of("full")["ctr"], full["ctr"])


def test_two_replicas_train_and_export_the_ranker_that_one_device_does(full, tmp_path):
    command = [sys.executable, "-m", "tests.ranker_tf.mirrored", tmp_path / "model"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    np.testing.assert_allclose(load(tmp_path / "model", "space")(planted(2).examples)["ctr"], full["ctr"], atol=0.01)


@pytest.mark.parametrize(
    ("variant", "kept"),
    [
        ("din", ""),
        ("avg_pooling", ""),
        ("only_dce", "dce_lift"),
        ("no_cce", "mbgr_score dce_lift"),
        ("no_cce_store", "mbgr_score dce_lift"),
        ("no_cce_user", "mbgr_score cce_store dce_lift"),
        ("no_pce_global", "mbgr_score cce_store cce_user_store_cosine dce_lift"),
    ],
)
def test_a_variant_keeps_the_counts_and_context_and_only_its_own_embeddings(variant, kept):
    rows = planted(0, 10)
    ranker = new_ranker(rows, CONFIG, VARIANTS[variant], seed=0)
    layout = ranker.blueprint.layout
    assert set(layout.scales) == {"context_time", "counts_item_all", *kept.split()}
    assert np.isfinite(ranker.call(layout.block(rows.examples, rows.examples.groups(4)))).all()


def test_calibration_undoes_a_stretch_and_a_shift():
    random = np.random.default_rng(0)
    truth = random.standard_normal(50_000)
    _, (slope, intercept) = calibrate(2 * truth + 1, (random.random(len(truth)) < expit(truth)).astype(np.float32))
    assert [1 + slope, intercept] == pytest.approx([0.5, -0.5], abs=0.03)
