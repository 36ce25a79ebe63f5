"""The time split and the snapshots' cutoffs, placed by share of events because logs span days or years."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np

from tiffin import clock
from tiffin.data import Log
from tiffin.errors import TiffinError
from tiffin.workspace import Space, Workspace

MIN_CLICKS = 10
"""The fewest clicks in each of the four periods: encoders, ranker training, validation and test."""


@dataclass(frozen=True)
class Split:
    """Consecutive periods after the encoders' own. Each includes its start and excludes its end."""

    train_from: datetime
    validation_from: datetime
    test_from: datetime
    test_until: datetime


def encoder_cutoff(workspace: Workspace, log: Log) -> datetime:
    """T0 of `tiffin run`. Refuses a log that is too short to split, before any work is spent on it."""
    if not log.before(log.end).db.execute("from events where clicked limit 1").fetchall():
        raise TiffinError("The log has no click, so there is nothing to learn from. See `tiffin check`.")
    (cutoff,) = _cutoffs(log, clock.EPOCH, [workspace.config.schedule.encoder_share])
    _require_clicks(log, "the encoders", clock.EPOCH, cutoff)
    _split_after(workspace, log, cutoff)
    return cutoff


def split(workspace: Workspace, log: Log, space: Space) -> Split:
    """Divide the events that the space's encoders never saw."""
    if space.trained_until > log.last:
        raise TiffinError(
            f"Space {space.name} was fitted on the whole log, so no rows are left to train a ranker on without "
            "leakage. Use `tiffin run`, or `tiffin fit --until TIME` with an earlier time."
        )
    return _split_after(workspace, log, space.trained_until)


def snapshot_cutoffs(workspace: Workspace, log: Log, space: Space) -> list[datetime]:
    """The cutoffs after the space's first snapshot, the last at the log's end."""
    count = workspace.config.schedule.snapshots
    inner = _cutoffs(log, space.trained_until, (np.arange(1, count) / count).tolist())
    return sorted(cutoff for cutoff in {*inner, log.end} if cutoff > space.trained_until)


def instant(workspace: Workspace, time: datetime | str) -> datetime:
    """A cutoff that the user gave. Without an offset it is in the workspace's zone, like the log's times."""
    try:
        given = datetime.fromisoformat(time) if isinstance(time, str) else time
    except ValueError:
        raise TiffinError(f'Cannot read the time "{time}". Write it as 2026-03-04 or 2026-03-04T18:30.') from None
    cutoff = given.replace(tzinfo=given.tzinfo or ZoneInfo(workspace.config.timezone)).astimezone(UTC)
    if cutoff > clock.now():
        raise TiffinError(f"The time {time} is in the future, so the events before it are not all known yet.")
    return cutoff


def _split_after(workspace: Workspace, log: Log, start: datetime) -> Split:
    schedule = workspace.config.schedule
    left = 1 - schedule.encoder_share
    shares = [1 - (schedule.validation_share + schedule.test_share) / left, 1 - schedule.test_share / left]
    validation_from, test_from = _cutoffs(log, start, shares)
    _require_clicks(log, "ranker training", start, validation_from)
    _require_clicks(log, "validation", validation_from, test_from)
    _require_clicks(log, "the test", test_from, log.end)
    return Split(start, validation_from, test_from, log.end)


def _cutoffs(log: Log, start: datetime, shares: Sequence[float]) -> list[datetime]:
    """The whole seconds below which lie those shares of the events from `start` on."""
    query = """
        with seconds as (
            select epoch_us(timestamp) // 1000000 as second, count(*) as events
            from events where timestamp >= $start group by all
        ), running as (
            select second, sum(events) over (order by second) / sum(events) over () as reached from seconds
        )
        select min(second) from unnest($shares::double[]) as asked(share)
        join running on reached > share group by share order by share
    """
    found = log.before(log.end).db.execute(query, {"start": start, "shares": list(shares)}).fetchall()
    return [clock.from_micros(second * clock.SECOND) for (second,) in found]


def _require_clicks(log: Log, period: str, start: datetime, end: datetime) -> None:
    query = "select count(*) from events where clicked and timestamp >= $start"
    [(clicks,)] = log.before(end).db.execute(query, {"start": start}).fetchall()
    if clicks < MIN_CLICKS:
        raise TiffinError(
            f"The log is too short to split in time: the period for {period}, which ends at {end:%Y-%m-%d %H:%M:%S} "
            f"UTC, has {clicks} clicks and needs at least {MIN_CLICKS}. Give a log with more clicks at more times."
        )
