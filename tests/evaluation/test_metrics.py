import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss, roc_auc_score

from tiffin.evaluation import metrics


def random_rows(seed, rows=600, users=40):
    rng = np.random.default_rng(seed)
    return rng.random(rows) < 0.3, rng.random(rows).round(1).clip(0.05, 0.95), rng.integers(users, size=rows)


@given(st.integers(0, 1000))
def test_metrics_equal_scikit_learns_ties_included(seed):
    labels, scores, users = random_rows(seed)
    mixed = [users == user for user in set(users) if len(set(labels[users == user])) == 2]
    expected = np.average([roc_auc_score(labels[own], scores[own]) for own in mixed], weights=[*map(sum, mixed)])

    assert metrics.gauc(labels, scores, users) == pytest.approx(expected)
    assert metrics.auc(labels, scores) == pytest.approx(roc_auc_score(labels, scores))
    assert metrics.log_loss(labels, scores) == pytest.approx(log_loss(labels, scores))


def test_anonymous_rows_are_not_one_user():
    users = np.array(["a", "a", None, None], object)
    assert metrics.gauc(np.array([1, 0, 1, 0]), np.array([0.9, 0.1, 0.1, 0.9]), users) == 1


def test_the_interval_holds_zero_about_19_times_in_20_when_there_is_no_lift(monkeypatch):
    monkeypatch.setattr(metrics, "RESAMPLES", 300)
    covered = 0
    for seed in range(100):
        labels, scores, users = random_rows(seed, rows=2000, users=100)
        lift = metrics.lift(labels, scores, np.random.default_rng(seed + 1000).random(len(labels)), users)
        covered += lift.low <= 0 <= lift.high
    assert 88 <= covered <= 99


def test_a_small_real_lift_is_found_because_the_bootstrap_is_paired():
    labels, scores, users = random_rows(0, rows=4000, users=200)
    lift = metrics.lift(labels, scores + 0.01 * labels * (users % 4 == 0), scores, users)
    assert 0 < lift.low < lift.gauc < lift.high < 0.03


def test_a_handful_of_users_gives_no_interval():
    labels, scores, users = random_rows(0, users=3)
    assert math.isnan(metrics.lift(labels, labels * 1.0, scores, users).low)


def test_relimpr_is_the_papers():
    assert metrics.relative_improvement(0.7679, 0.7403) == pytest.approx(0.1149, abs=1e-4)


def test_calibration_measures_a_constant_bias():
    rng = np.random.default_rng(0)
    truth = rng.uniform(0, 0.5, 50_000)
    assert metrics.calibration(rng.random(len(truth)) < truth, truth + 0.1).error == pytest.approx(0.1, abs=0.01)
