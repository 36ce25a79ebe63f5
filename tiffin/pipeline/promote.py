"""`tiffin promote`: make a release live, if it is no worse than the live one."""

from dataclasses import dataclass

import pyarrow as pa

from tiffin.arrays import Floats
from tiffin.data import ingest
from tiffin.errors import TiffinError
from tiffin.evaluation import metrics
from tiffin.evaluation.advice import interval
from tiffin.features.batch import Batch
from tiffin.pipeline.labelled import labelled_rows
from tiffin.progress import stage
from tiffin.stores import OfflineSource, activate
from tiffin.workspace import Release, Workspace

REPLAY_ROWS = 200_000
GAUC_TOLERANCE = 0.001
"""About what two seeds of one ranker differ by."""
LOG_LOSS_TOLERANCE = 0.02
"""As a share of the live release's. GAUC cannot see a broken calibration, and bids depend on it."""


@dataclass(frozen=True)
class Replay:
    """Both releases on the same requests, which neither has learned from."""

    rows: int
    lift: metrics.Lift
    log_loss: float
    live_log_loss: float


@dataclass(frozen=True)
class Promotion:
    live: str
    space: str
    replaced: str | None
    replay: Replay | None


def promote(workspace: Workspace, release: str | None = None, force: bool = False) -> Promotion:
    """Load the stores with the release's space, then move the pointer. By default, the newest release."""
    with workspace.writing():
        candidate = workspace.release(release or next((known.name for known in workspace.releases()[::-1]), None))
        live = workspace.live()
        if live and live.name == candidate.name:
            return Promotion(live.name, live.space, None, None)
        replay = None
        if live and not force:
            with stage("Replaying held-out requests"):
                replay = _replay(workspace, candidate, live)
            _require_no_worse(replay, candidate, live)
        activate(workspace, workspace.space(candidate.space))
        with workspace.promoting():
            workspace.set_promotions([*workspace.promotions(), candidate.name])
    return Promotion(candidate.name, candidate.space, live.name if live else None, replay)


def _replay(workspace: Workspace, candidate: Release, live: Release) -> Replay:
    log = ingest(workspace)
    rows = labelled_rows(workspace, log, max(candidate.test_from, live.test_from), log.end, limit=REPLAY_ROWS)
    if not rows.num_rows:
        raise TiffinError("The log has no requests that both releases are held out from. Add some, or pass --force.")
    clicked, users = (rows[name].to_numpy() for name in ("clicked", "user_id"))
    new, old = (_ctr(workspace, release, rows) for release in (candidate, live))
    lift = metrics.lift(clicked, new, old, users)
    return Replay(rows.num_rows, lift, metrics.log_loss(clicked, new), metrics.log_loss(clicked, old))


def _ctr(workspace: Workspace, release: Release, rows: pa.Table) -> Floats:
    from tiffin.serving.scorer import Scorer

    source = OfflineSource(workspace, workspace.space(release.space))
    return Scorer(workspace, release, source).score(Batch.of(rows))["ctr"]


def _require_no_worse(replay: Replay, candidate: Release, live: Release) -> None:
    if replay.lift.gauc < -GAUC_TOLERANCE or replay.log_loss > replay.live_log_loss * (1 + LOG_LOSS_TOLERANCE):
        raise TiffinError(
            f"Release {candidate.name} is worse than the live {live.name} on {replay.rows:,} held-out rows: GAUC "
            f"{interval(replay.lift)}, log loss {replay.log_loss:.4f} against {replay.live_log_loss:.4f}. "
            "The live release stays. To promote it anyway, pass --force."
        )
