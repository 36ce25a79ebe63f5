"""Rankers' predictions on the same test rows, measured and compared."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pandas as pd

from tiffin.evaluation import metrics
from tiffin.evaluation.metrics import Calibration, Lift
from tiffin.workspace import BASE, FULL

MAX_BUSINESSES = 30


@dataclass(frozen=True)
class Quality:
    """One ranker on one task."""

    rows: int
    auc: float
    gauc: float
    rel_impr: float
    """Of the AUC, over the ranker without embeddings."""
    log_loss: float
    calibration: Calibration


@dataclass(frozen=True)
class Segment:
    """The full ranker's CTR on a part of the test rows, and its lift there."""

    kind: str
    name: str
    rows: int
    auc: float
    gauc: float
    log_loss: float
    lift: Lift


class Comparison:
    def __init__(self, predictions: Mapping[str, pd.DataFrame]) -> None:
        """One table per variant of the ranker, all with the same rows in the same order."""
        self.predictions = predictions
        self.rows = rows = predictions[FULL]
        # Integer users group ten times faster than text; anonymous rows belong to no user.
        self.users = pd.Series(pd.factorize(rows.user_id)[0]).where(rows.user_id.notna())
        self.labels = {"ctr": rows.clicked.astype("boolean")}
        if "cvr" in rows:
            converted = rows.converted.astype("boolean")
            self.labels |= {"cvr": converted.where(rows.clicked), "ctcvr": converted.where(rows.clicked, False)}

    def quality(self, variant: str) -> dict[str, Quality]:
        return {task: self._quality(variant, task) for task in self.labels}

    def lift(self, variant: str = FULL, base: str = BASE, task: str = "ctr") -> Lift:
        return self._lift(self.predictions[variant][task], self.predictions[base][task], task)

    def lift_over_logged_score(self) -> Lift | None:
        """Over the user's own ranker, on the rows that it scored."""
        logged = self.rows.baseline_score
        return self._lift(self.rows.ctr, logged, "ctr", logged.notna()) if logged.notna().any() else None

    def segments(self) -> list[Segment]:
        found = []
        for kind, name, chosen in self._parts():
            if chosen.any() and not chosen.all():
                labels, scores = self.rows.clicked[chosen].to_numpy(), self.rows.ctr[chosen].to_numpy()
                found.append(
                    Segment(
                        kind,
                        name,
                        len(labels),
                        metrics.auc(labels, scores),
                        metrics.gauc(labels, scores, self.users[chosen].to_numpy()),
                        metrics.log_loss(labels, scores),
                        self._lift(self.rows.ctr, self.predictions[BASE].ctr, "ctr", chosen),
                    )
                )
        return found

    def _parts(self) -> Iterator[tuple[str, str, pd.Series]]:
        rows = self.rows
        for business in rows.business.value_counts().index[:MAX_BUSINESSES]:
            yield "business", business, rows.business == business
        yield "novelty", "new to the user", ~rows["repeat"]
        yield "novelty", "repeat", rows["repeat"]
        yield "cold start", "cold users", rows.cold_user
        yield "cold start", "cold items", rows.cold_item

    def _lift(self, scores: pd.Series, base: pd.Series, task: str, chosen: pd.Series | bool = True) -> Lift:
        chosen = self.labels[task].notna() & chosen
        labels = self.labels[task][chosen].to_numpy(bool)
        return metrics.lift(labels, scores[chosen].to_numpy(), base[chosen].to_numpy(), self.users[chosen].to_numpy())

    def _quality(self, variant: str, task: str) -> Quality:
        known = self.labels[task].notna()
        labels = self.labels[task][known].to_numpy(bool)
        scores, base = (self.predictions[name][task][known].to_numpy() for name in (variant, BASE))
        auc = metrics.auc(labels, scores)
        return Quality(
            len(labels),
            auc,
            metrics.gauc(labels, scores, self.users[known].to_numpy()),
            metrics.relative_improvement(auc, metrics.auc(labels, base)),
            metrics.log_loss(labels, scores),
            metrics.calibration(labels, scores),
        )
