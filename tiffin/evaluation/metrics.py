"""Ranking metrics, and their sampling error over users."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tiffin.arrays import Flags, Floats

RESAMPLES = 1000
MIN_USERS = 10
"""With fewer users than this, a bootstrap understates the error, so no interval is given."""


def group_aucs(labels: Flags, scores: Floats, groups: NDArray[Any]) -> tuple[Floats, Floats]:
    """The AUC and the rows of each group that has both classes. Ties count half; a `None` group is left out."""
    rows = pd.DataFrame({"label": np.asarray(labels, float), "score": scores, "group": groups})
    rows["rank"] = rows.groupby("group").score.rank() * rows.label
    sums = rows.groupby("group").agg(rows=("label", "size"), hits=("label", "sum"), ranks=("rank", "sum"))
    sums = sums[(sums.hits > 0) & (sums.hits < sums.rows)]
    wins = sums.ranks - sums.hits * (sums.hits + 1) / 2
    return (wins / (sums.hits * (sums.rows - sums.hits))).to_numpy(float), sums.rows.to_numpy(float)


def gauc(labels: Flags, scores: Floats, users: NDArray[Any]) -> float:
    """Per-user AUC, weighted by the user's rows. NaN if no user has both classes."""
    aucs, rows = group_aucs(labels, scores, users)
    return float(np.average(aucs, weights=rows)) if len(rows) else np.nan


def auc(labels: Flags, scores: Floats) -> float:
    return gauc(labels, scores, np.zeros(len(labels), int))


def log_loss(labels: Flags, probabilities: Floats) -> float:
    likelihood = np.where(labels, probabilities, 1 - np.asarray(probabilities, float))
    return float(-np.log(likelihood.clip(1e-7)).mean()) if len(labels) else np.nan


def relative_improvement(model: float, base: float) -> float:
    """RelImpr (GCRank, Eq. 13), as a fraction. NaN if the base is no better than chance."""
    return (model - 0.5) / (base - 0.5) - 1 if base > 0.5 else np.nan


@dataclass(frozen=True)
class Lift:
    """A difference in GAUC and its 95% interval."""

    gauc: float
    low: float
    high: float
    users: int


def lift(labels: Flags, scores: Floats, base_scores: Floats, users: NDArray[Any]) -> Lift:
    """Paired bootstrap: each resample draws whole users, and scores both rankers on the same draw."""
    aucs, rows = group_aucs(labels, scores, users)
    gains = (aucs - group_aucs(labels, base_scores, users)[0]) * rows
    difference = float(gains.sum() / rows.sum()) if len(rows) else np.nan
    if len(rows) < MIN_USERS:
        return Lift(difference, np.nan, np.nan, len(rows))
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(rows), size=len(rows)) for _ in range(RESAMPLES))
    low, high = np.quantile([gains[draw].sum() / rows[draw].sum() for draw in draws], [0.025, 0.975])
    return Lift(difference, float(low), float(high), len(rows))


@dataclass(frozen=True)
class Calibration:
    """Mean predicted and observed rates, in ten equal groups of rows from the lowest score to the highest."""

    predicted: list[float]
    observed: list[float]
    error: float
    """The mean distance between the two."""


def calibration(labels: Flags, probabilities: Floats) -> Calibration:
    groups = [group for group in np.array_split(np.argsort(probabilities, kind="stable"), 10) if len(group)]
    predicted = [float(probabilities[group].mean()) for group in groups]
    observed = [float(labels[group].mean()) for group in groups]
    error = float(np.abs(np.subtract(predicted, observed)).mean()) if groups else np.nan
    return Calibration(predicted, observed, error)
