"""Making and publishing one snapshot of a space."""

import importlib
import time
from contextlib import ExitStack
from datetime import datetime, timedelta
from functools import partial
from typing import cast

from tiffin import clock
from tiffin.data import Log
from tiffin.features.job import Job, Producer
from tiffin.progress import stage
from tiffin.spread import Tables
from tiffin.stores import publish, publishing_live, read_view
from tiffin.workspace import EMBEDDING_FAMILIES, Family, Snapshot, Space, Workspace

PRODUCERS: dict[Family, str] = {
    "counts": "tiffin.features.counting",
    "mbgr": "tiffin.producers.mbgr",
    "cce": "tiffin.producers.cce",
    "dce": "tiffin.producers.dce",
}

LIVE_WITHIN = timedelta(days=2)
"""A log that ends longer ago than this is a historical one."""


def producer(family: Family) -> Producer:
    return cast(Producer, importlib.import_module(PRODUCERS[family]))


def is_current(log: Log) -> bool:
    return clock.now() - log.end < LIVE_WITHIN


def take_snapshot(
    workspace: Workspace, space: Space, log: Log, data_until: datetime, *, live: bool, language: bool | None = None
) -> Snapshot:
    """Publish the features of events before `data_until`, unless this input has already given them.

    The language model runs if `language` says so, and by default when its last snapshot is old enough.
    """
    earlier = [snapshot for snapshot in space.snapshots() if snapshot.data_until <= data_until]
    for snapshot in earlier:
        if (snapshot.data_until, snapshot.log) == (data_until, log.fingerprint) and (snapshot.language or not language):
            return snapshot
    if language is None:
        since = data_until - timedelta(days=workspace.config.schedule.language_days)
        language = not any(snapshot.language and since < snapshot.data_until < data_until for snapshot in earlier)
    # Backdating a successor of a live snapshot would rewrite what was served.
    live = live or any(snapshot.live and snapshot.servable_at > data_until for snapshot in earlier)

    seconds: dict[Family, float] = {}
    with stage(f"Snapshot at {data_until:%Y-%m-%d %H:%M} UTC"), ExitStack() as stack:
        tables = _tables(workspace, space, log, data_until, language, seconds)
        if live:
            rows, servable_at = stack.enter_context(publishing_live(workspace, space, tables, data_until))
        else:
            on_time = data_until + timedelta(hours=workspace.config.schedule.lag_hours)
            servable_at = max(data_until, min(on_time, clock.now()))
            rows = publish(workspace, space, tables, data_until, servable_at)
        snapshot = Snapshot(
            path=space.folder / "snapshots" / f"{clock.to_micros(data_until)}-{clock.to_micros(servable_at)}.json",
            data_until=data_until,
            servable_at=servable_at,
            live=live,
            log=log.fingerprint,
            language=language,
            rows=rows,
            seconds=seconds,
        )
        snapshot.save()
    return snapshot


def _tables(
    workspace: Workspace, space: Space, log: Log, data_until: datetime, language: bool, seconds: dict[Family, float]
) -> Tables:
    previous = partial(read_view, space, until=data_until)
    for family in space.families:
        started = time.perf_counter()
        past, folder = log.before(data_until), space.folder / family
        job = Job(past, space.config, folder, workspace.cache, space.seed, previous, language, workspace.config.ray)
        yield from producer(family).snapshot(job)
        seconds[family] = time.perf_counter() - started
        if language and family in EMBEDDING_FAMILIES:
            from tiffin.producers.text import unload_models

            unload_models()
