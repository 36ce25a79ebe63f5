"""The report's contents: what the embeddings add, where, and at what cost."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from tiffin.evaluation.advice import family_advice, overall_advice
from tiffin.evaluation.comparison import Comparison, Quality, Segment
from tiffin.evaluation.metrics import Lift
from tiffin.workspace import BASE, EMBEDDING_FAMILIES, FULL, Family, Release, Space

SIMULATED = "Simulated data: this lift shows that the plumbing works, not that the features will help you."
SAMPLED = "The log has clicks only, so the misses are sampled, and rates are not true click-through rates."

TITLES = {
    FULL: "With embeddings",
    BASE: "Without embeddings",
    "shuffled": "Shuffled vectors",
    "din": "DIN",
    "avg_pooling": "AvgPooling-DNN",
    "no_mbgr": "Without MBGR",
    "no_cce": "Without CCE",
    "no_cce_store": "Without CCE stores",
    "no_cce_user": "Without CCE users",
    "no_dce": "Without DCE",
    "no_pce": "Without PCE",
    "no_pce_global": "Without global PCE",
    "no_pce_instant": "Without instant PCE",
    "no_gcf": "Without GCF",
    "only_mbgr": "MBGR alone",
    "only_cce": "CCE alone",
    "only_dce": "DCE alone",
}


@dataclass(frozen=True)
class Cost:
    fit_seconds: float
    snapshot_seconds: float
    """For all the space's snapshots together."""
    bytes: int


@dataclass(frozen=True)
class Ranker:
    title: str
    tasks: dict[str, Quality]
    gain: Lift | None
    """The full ranker's CTR GAUC less this one's."""


@dataclass(frozen=True)
class Report:
    release: str
    space: str
    simulated: bool
    caveats: list[str]
    periods: dict[str, datetime]
    gauc: float
    """The full ranker's, for CTR, on the test period."""
    baseline_gauc: float
    lift: Lift
    """Over the same ranker with counts and raw context, but no embeddings."""
    conversion_lift: dict[str, Lift]
    lift_over_baseline_score: Lift | None
    rankers: dict[str, Ranker]
    segments: list[Segment]
    alone: dict[Family, Lift]
    """What each family adds to the ranker without embeddings."""
    costs: dict[Family, Cost]
    diagnostics: dict[Family, dict[str, Any]]
    advice: dict[str, str]
    html: Path


def compile_report(
    comparison: Comparison, release: Release, space: Space, costs: dict[Family, Cost], sampled: bool
) -> Report:
    variants = [name for name in TITLES if name in comparison.predictions]
    gains = {name: comparison.lift(base=name) for name in variants if name != FULL}
    rankers = {name: Ranker(TITLES[name], comparison.quality(name), gains.get(name)) for name in variants}
    alone = {name: comparison.lift(f"only_{name}") for name in EMBEDDING_FAMILIES if f"only_{name}" in variants}
    advice = {"overall": overall_advice(gains[BASE], gains.get("shuffled"))}
    for family in EMBEDDING_FAMILIES:
        if f"no_{family}" in gains:
            advice[family] = family_advice(gains[f"no_{family}"], alone.get(family))
    return Report(
        release=release.name,
        space=space.name,
        simulated=release.config.simulated,
        caveats=[text for text, holds in ((SIMULATED, release.config.simulated), (SAMPLED, sampled)) if holds],
        periods={
            "train_from": space.trained_until,
            "validation_from": release.validation_from,
            "test_from": release.test_from,
            "test_until": release.test_until,
        },
        gauc=rankers[FULL].tasks["ctr"].gauc,
        baseline_gauc=rankers[BASE].tasks["ctr"].gauc,
        lift=gains[BASE],
        conversion_lift={task: comparison.lift(task=task) for task in comparison.labels if task != "ctr"},
        lift_over_baseline_score=comparison.lift_over_logged_score(),
        rankers=rankers,
        segments=comparison.segments(),
        alone=alone,
        costs=costs,
        diagnostics=space.diagnostics,
        advice=advice,
        html=release.folder / "report.html",
    )
