"""From messages to the stores: note what they ask for, then bring the space level with that."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from tiffin import clock
from tiffin.data import Contexts, item_changes_path, open_log
from tiffin.errors import TiffinError
from tiffin.features.dce_contexts import CONTEXTS, Context, context_id, exact_context
from tiffin.files import staged
from tiffin.progress import say
from tiffin.spread import Tables
from tiffin.stores import HotUpdates, Unreachable, read_view
from tiffin.streaming.ledger import Entry, Ledger
from tiffin.streaming.messages import ContextMessage, ItemMessage, Message
from tiffin.streaming.metrics import StreamMetrics
from tiffin.workspace import Snapshot, Space, Workspace

FOLLOW_SECONDS = 1.0
SWEEP_SECONDS = 60.0
CONTEXTS_AT_ONCE = 64
ITEMS_AT_ONCE = 512

_id_of = lru_cache(maxsize=1 << 16)(context_id)


class Encoders(Protocol):
    """A space's frozen models, as of one snapshot."""

    def contexts(self, contexts: list[tuple[Context, str | None]]) -> Tables:
        """GCRank's Algorithm 1, for contexts and their senders' facts."""

    def items(self, item_ids: list[str]) -> Tables:
        """Every view's rows for these items, by the workspace's item changes."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Target:
    """The space that updates go to, as its newest snapshot left it."""

    space: Space
    snapshot: Snapshot
    known: frozenset[str]
    """The contexts that have an entry without any hot update."""
    rebuilt: int
    contexts: Contexts
    encoders: Encoders
    hot: HotUpdates


class HotState:
    """Consumers of one workspace share its ledger, and take turns at it and at writing."""

    def __init__(
        self,
        workspace: Workspace,
        open_encoders: Callable[[Space, Snapshot], Encoders],
        metrics: StreamMetrics,
        release: str | None = None,
    ) -> None:
        self._workspace, self._open_encoders, self._metrics, self._release = workspace, open_encoders, metrics, release
        config, folder = workspace.config.kafka, workspace.state / "stream"
        self._target = self._open(*self._newest())
        self._followed = self._swept = -np.inf
        folder.mkdir(exist_ok=True)
        self._turn = FileLock(folder / "turn.lock")
        with self._turn:
            self._ledger = Ledger(folder / "ledger.sqlite", int(config.expiry_hours * clock.HOUR), config.max_contexts)

    def close(self) -> None:
        self._ledger.close()
        _close(self._target)

    def admit(self, message: Message) -> Message:
        """An item gets its stored key and its area, as a row of the catalogue would."""
        if isinstance(message, ContextMessage):
            return message
        said = message.model_dump(include={"item_id", "business", "area_id", "lat", "lon"}, exclude_none=True)
        try:
            (row,) = self._target.contexts.describe(pa.Table.from_pylist([said])).to_pylist()
        except TiffinError as error:
            raise TiffinError(f"ambiguous: {error}") from None
        return message.model_copy(update={name: row[name] for name in ("item_id", "area_id", "lat", "lon")})

    def apply(self, messages: Sequence[Message]) -> None:
        """Raises `Unreachable` if the same call may succeed later."""
        log = open_log(self._workspace)
        try:
            self._follow()
            self._apply(messages)
        except (OSError, duckdb.Error):
            if log.fingerprint == open_log(self._workspace).fingerprint:
                raise
            raise Unreachable("A refresh replaced the log while the encoders were reading it.") from None

    def _apply(self, messages: Sequence[Message]) -> None:
        sweep = time.monotonic() - self._swept > SWEEP_SECONDS
        items = [message for message in messages if isinstance(message, ItemMessage)]
        contexts = [
            message
            for message in messages
            if isinstance(message, ContextMessage)
            and (message.facts or _id_of(message.subject) not in self._target.known)
        ]
        if not (sweep or items or contexts):
            return
        with self._turn:
            self._ledger.record_items(items, _now())
            self._ledger.record_contexts(contexts, _now())
            if (sweep or contexts) and "dce" in self._target.space.families:
                self._level_contexts()
            if sweep or items:
                self._level_items()
            if sweep:
                self._target.hot.sweep()
                self._swept = time.monotonic()

    def _level_contexts(self) -> None:
        target, space = self._target, self._target.space.name
        unwanted, lacking = self._ledger.context_changes(space, _now(), target.rebuilt)
        if unwanted:
            target.hot.withdraw(CONTEXTS, pa.table({"context_id": unwanted}))
            self._ledger.note_withdrawn(space, unwanted)
        lacking = [entry for entry in lacking if entry.facts or entry.context_id not in target.known]
        for start in range(0, len(lacking), CONTEXTS_AT_ONCE):
            self._write_entries(lacking[start : start + CONTEXTS_AT_ONCE])
        self._metrics.contexts.set(self._ledger.count_entries(space))

    def _write_entries(self, entries: list[Entry]) -> None:
        target, expires = self._target, {entry.context_id: entry.expires for entry in entries}
        self._ledger.note_entries(target.space.name, entries, written=False)
        for view, rows in target.encoders.contexts([(exact_context(one.context_id), one.facts) for one in entries]):
            target.hot.push(view, rows, expires_at=np.array([expires[key] for key in rows["context_id"].to_pylist()]))
        self._ledger.note_entries(target.space.name, entries, written=True)
        self._metrics.updates.labels("context").inc(len(entries))

    def _level_items(self) -> None:
        target, made = self._target, clock.to_micros(self._target.snapshot.created)
        changed = self._ledger.items_to_encode(target.space.name, made, backdated=not target.snapshot.live)
        if changed:
            # The encoders read the facts from here, and so do later snapshots and spaces.
            with staged(item_changes_path(self._workspace)) as draft:
                pq.write_table(self._ledger.item_changes(), draft)
        for start in range(0, len(changed), ITEMS_AT_ONCE):
            item_ids = changed[start : start + ITEMS_AT_ONCE]
            for view, rows in list(target.encoders.items(item_ids)):
                target.hot.push(view, rows)
            self._ledger.note_encoded(target.space.name, item_ids, made)
            self._metrics.updates.labels("item").inc(len(item_ids))

    def _follow(self) -> None:
        """Move to the live release's space, and to its newest snapshot."""
        if time.monotonic() - self._followed < FOLLOW_SECONDS:
            return
        space, snapshots = self._newest()
        if snapshots[-1].path != self._target.snapshot.path:
            earlier, self._target, self._swept = self._target, self._open(space, snapshots), -np.inf
            _close(earlier)
        self._followed = time.monotonic()

    def _newest(self) -> tuple[Space, list[Snapshot]]:
        space = self._workspace.space(self._release and self._workspace.release(self._release).space)
        return space, space.snapshots()

    def _open(self, space: Space, snapshots: list[Snapshot]) -> Target:
        newest, entries = snapshots[-1], read_view(space, CONTEXTS)
        known = frozenset([] if entries is None else entries["context_id"].to_pylist())
        rebuilt = max((clock.to_micros(snapshot.servable_at) for snapshot in snapshots if snapshot.language), default=0)
        encoders, hot = self._open_encoders(space, newest), HotUpdates(self._workspace, space)
        say(f"Updating space {space.name}, from its snapshot at {newest.data_until:%Y-%m-%d %H:%M} UTC")
        return Target(space, newest, known, rebuilt, Contexts(self._workspace), encoders, hot)


def _close(target: Target) -> None:
    target.encoders.close()
    target.hot.close()


def _now() -> int:
    return clock.to_micros(clock.now())
