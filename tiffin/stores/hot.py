"""Changes to single entities between snapshots."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial

import pyarrow as pa

from tiffin.arrays import Times
from tiffin.config.stores import BucketConfig
from tiffin.errors import TiffinError
from tiffin.stores.asof import micros, newest, positions_in
from tiffin.stores.checks import check_distinct, checked, without_users
from tiffin.stores.columns import TIMESTAMP
from tiffin.stores.history import (
    CREATED,
    EXPIRES,
    KIND,
    LEAD,
    NEVER,
    ORDER,
    REMOVED,
    History,
    Kind,
    Part,
    histories,
    now,
    wait_until,
)
from tiffin.stores.milvus import Milvus, searched_columns
from tiffin.workspace import Space, Workspace

_COMPACT_FROM = 16
_LARGE_PART_BYTES = 2 << 20


class HotUpdates(AbstractContextManager["HotUpdates"]):
    """Each call returns once its rows are servable and durable in the history, the online store and Milvus.

    Any number of processes may call at once, beside a refresh. After a kill or `Unreachable`, repeat the call.
    Times are microseconds, one for all rows or one each.
    """

    def __init__(self, workspace: Workspace, space: Space) -> None:
        from tiffin.stores.feast_online import online_store

        self._workspace, self._space = workspace, space
        self._store, self._milvus = online_store(workspace), Milvus(workspace)
        self._registered: set[str] = set()

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._store.close()
        self._milvus.close()

    def push(self, view: str, table: pa.Table, *, expires_at: int | Times | None = None) -> None:
        """Add or change entities, until they expire or a later snapshot has them."""
        history = History(self._space, view)
        if expires_at is not None and "user_id" in history.keys:
            raise TiffinError(f"View {view} is keyed by user, and a user's rows cannot expire.")
        marks = {KIND: Kind.UPDATE, EXPIRES: NEVER if expires_at is None else expires_at}
        rows = history.fill(checked(view, table, history.schema), **marks)
        check_distinct(view, rows)
        self._add(history, lambda parts: rows)

    def withdraw(self, view: str, keys: pa.Table) -> None:
        """Undo entities' hot updates, so that the snapshots answer for them again."""
        history = History(self._space, view)

        def withdrawn(parts: list[Part]) -> pa.Table:
            standing = history.hot_state(parts, keys=history.near(keys)).of_kind(Kind.UPDATE)
            return _lapsed(history, parts, standing.among(keys).index)

        self._add(history, withdrawn)

    def sweep(self) -> None:
        """Withdraw what has expired. Tiffin's sources need no sweep for that; Milvus and Feast's own readers do."""
        for history in histories(self._space):
            if any(part.hot for part in history.parts()):
                self._add(history, partial(_outdated, history))

    def _add(self, history: History, choose: Callable[[list[Part]], pa.Table]) -> None:
        with history.adding():
            parts = history.parts()
            rows = without_users(choose(parts), self._workspace.erased() if "user_id" in history.keys else frozenset())
            stamp = max([now() + LEAD, *(part.last + 1 for part in parts if part.hot)])
            if len(rows):
                created = history.next_created()
                stamped = history.fill(rows, **{TIMESTAMP: stamp, CREATED: created})
                history.write(Part("hot", created, stamp, stamp), [stamped], self._workspace.config.publish)
        # Even with nothing new: this may be the repeat of a call that was killed here.
        self._load(history)
        _compact(history, self._workspace.config.publish)
        if len(rows):
            wait_until(min(stamp, now() + LEAD))

    def _load(self, history: History) -> None:
        from tiffin.stores import feast_online

        if history.view not in self._registered:
            feast_online.register(self._workspace, self._space)
        self._registered.discard(history.view)
        feast_online.load(self._store, history)
        self._registered.add(history.view)
        for column in searched_columns(history):
            self._milvus.load(history, column)


def _outdated(history: History, parts: list[Part]) -> pa.Table:
    """The snapshots' rows for updates that have expired, and for lapsed rows that hide a backdated snapshot."""
    hot = history.hot_state(parts).index
    stamp, created = max(((part.last, part.created) for part in parts if not part.hot), default=(0, 0))
    hiding = (hot[KIND].to_numpy() == Kind.LAPSED) & (micros(hot[TIMESTAMP]) > stamp) & (micros(hot[CREATED]) < created)
    return _lapsed(history, parts, hot.filter(hiding | (hot[EXPIRES].to_numpy() <= now())))


def _lapsed(history: History, parts: list[Part], entities: pa.Table) -> pa.Table:
    """The snapshots' rows for `entities`, or removals where they have none."""
    if not len(entities):
        return history.stored.empty_table()
    known = history.snapshot_state(parts, keys=history.near(entities)).present().among(entities).table()
    at = positions_in(entities, known, history.keys)
    features = known.select(history.features).take(pa.array(at, mask=at < 0))
    marks = {name: entities[name] for name in history.keys} | {KIND: Kind.LAPSED, REMOVED: at < 0}
    return history.fill(features, **marks)


def _compact(history: History, bucket: BucketConfig) -> None:
    """Merge small hot parts. Until the old ones are deleted their rows are there twice, which changes no answer."""
    with history.adding():
        small = [part for part in history.parts() if part.hot and history.size(part) < _LARGE_PART_BYTES]
        if len(small) < _COMPACT_FROM:
            return
        merged = Part("hot", small[-1].created, min(part.first for part in small), max(part.last for part in small))
        # It is there already if readers kept the old ones from being deleted, and may itself be being read.
        if merged not in history.parts():
            rows = newest(history.rows(small).table(), [*history.keys, *ORDER], ORDER).combine_chunks()
            history.write(merged, [rows], bucket)
        with suppress(BlockingIOError), history.replacing(wait=False):
            for part in set(small) - {merged}:
                (history.folder / part.name).unlink()
