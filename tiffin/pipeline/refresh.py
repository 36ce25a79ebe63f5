"""`tiffin refresh`: new snapshots of a space, by its frozen encoders."""

from datetime import datetime, timedelta
from itertools import pairwise

from tiffin.data import Log, ingest
from tiffin.errors import TiffinError
from tiffin.pipeline.schedule import instant, snapshot_cutoffs
from tiffin.pipeline.snapshots import is_current, take_snapshot
from tiffin.progress import stage
from tiffin.stores import activate
from tiffin.workspace import Snapshot, Space, Workspace


def refresh(
    workspace: Workspace,
    at: datetime | str | None = None,
    since: datetime | str | None = None,
    every: timedelta = timedelta(days=1),
    space: str | None = None,
    language: bool | None = None,
) -> Snapshot:
    """Take in new input and publish a snapshot `at` a cutoff, by default the log's end.

    With `since`, first publish one `every` so often from then on. Those that exist are not made again.
    """
    if every <= timedelta(0):
        raise TiffinError(f"The time between snapshots must be positive, not {every}.")
    with workspace.writing():
        chosen = workspace.space(space)
        log = ingest(workspace)
        newest = max(log.end, *(snapshot.data_until for snapshot in chosen.snapshots()))
        last = newest if at is None else instant(workspace, at)
        first = last if since is None else instant(workspace, since)
        _require_range(chosen, first, last)
        while first < last:
            take_snapshot(workspace, chosen, log, first, live=False, language=language)
            first += every
        snapshot = take_snapshot(workspace, chosen, log, last, live=at is None and is_current(log), language=language)
        with stage("Loading Feast and Milvus"):
            activate(workspace, chosen)
    return snapshot


def backfill(workspace: Workspace, space: Space, log: Log | None = None) -> None:
    """Give a ranker's periods the scheduled snapshots, except where the space has had one anyway."""
    with workspace.writing():
        log = log or ingest(workspace)
        cutoffs = snapshot_cutoffs(workspace, log, space)
        taken = [snapshot.data_until for snapshot in space.snapshots()]
        for number, (before, cutoff) in enumerate(pairwise([space.trained_until, *cutoffs]), 1):
            if not any(before < time <= cutoff for time in taken) or (cutoff == log.end and max(taken) < cutoff):
                # Half-way, so that the ranker trains on vectors from before and after a re-encoding.
                take_snapshot(workspace, space, log, cutoff, live=False, language=number == len(cutoffs) // 2)
        with stage("Loading Feast and Milvus"):
            activate(workspace, space)


def _require_range(space: Space, first: datetime, last: datetime) -> None:
    if first > last:
        raise TiffinError(f"--since ({first.isoformat()}) is after the last cutoff ({last.isoformat()}).")
    if first < space.trained_until:
        raise TiffinError(
            f"Space {space.name} was fitted on events up to {space.trained_until.isoformat()}, so a snapshot at "
            f"{first.isoformat()} would leak them. Choose a later time, or `tiffin fit --until` an earlier one."
        )
