"""Features for a request, in well under a millisecond."""

import threading
from contextlib import AbstractContextManager

import numpy as np

from tiffin.arrays import Texts, Times
from tiffin.stores.cache import ViewCache, Watch
from tiffin.stores.columns import TIMESTAMP, to_found
from tiffin.stores.found import Found, Ragged
from tiffin.stores.history import History, Selection, histories
from tiffin.stores.offline import Cutoffs, rows_at
from tiffin.workspace import Space, Workspace

_TIMEOUT_SECONDS = 0.25


class OnlineSource(AbstractContextManager["OnlineSource"]):
    """Answers as `OfflineSource` would. Thread-safe, and follows refreshes and hot updates by itself.

    Views keyed by user are read from Feast's online store, which may raise `Unreachable`. The others are held in the
    process. A request from before an entity's current row is answered from the history, which is slower.
    """

    def __init__(self, workspace: Workspace, space: Space) -> None:
        from tiffin.stores import encoding
        from tiffin.stores.feast_online import online_store

        self.space = space.name
        self._space, self._encoding = space, encoding
        self._store = online_store(workspace, _TIMEOUT_SECONDS)
        self._views: dict[str, tuple[History, ViewCache | None]] = {}
        self._snapshots, self._lock = Watch(space.folder / "snapshots"), threading.Lock()
        self._cutoffs = Cutoffs(space)
        self._follow()

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._store.close()

    def has(self, view: str) -> bool:
        if view not in self._views:
            self._follow()
        return view in self._views

    def lookup(self, view: str, times: Times, **keys: Texts) -> Found:
        if not self.has(view):
            raise KeyError(view)
        history, cache = self._views[view]
        found = cache.lookup(times, keys) if cache else self._read(history, times, keys)
        return found or to_found(*rows_at(history, times, keys, Selection.table))

    def data_until(self, times: Times) -> Times:
        self._follow()
        return self._cutoffs.at(times)

    def _follow(self) -> None:
        """Views and cutoffs come only with snapshots."""
        with self._lock:
            if self._snapshots.changed() or not self._views:
                self._cutoffs = Cutoffs(self._space)
                for history in histories(self._space):
                    if history.view not in self._views:
                        self._views[history.view] = history, None if "user_id" in history.keys else ViewCache(history)
                self._snapshots.seen()

    def _read(self, history: History, times: Times, keys: dict[str, Texts]) -> Found | None:
        """None if the store's row for some key is newer than the request."""
        encoding = self._encoding
        asked = list(zip(*(keys[name].tolist() for name in history.keys), strict=True))
        distinct = [entity for entity in dict.fromkeys(asked) if None not in entity]
        prefix = encoding.key_prefix(history.keys)
        serialised = [prefix + b"".join(map(encoding.text_key, entity)) for entity in distinct]
        replies = zip(distinct, self._store.read(history.name, history.features, serialised), strict=True)
        stored = {entity: reply for entity, reply in replies if reply}
        if any(entity in stored and stored[entity][0] > at for entity, at in zip(asked, times.tolist(), strict=True)):
            return None
        present = {entity: reply for entity, reply in stored.items() if reply[1][0]}
        columns, lists = {TIMESTAMP: np.array([stamp for stamp, _ in present.values()], np.int64)}, {}
        for number, name in enumerate(history.features):
            values = [row[number] for _, row in present.values()]
            column = encoding.decode_values(values, history.schema.field(name).type)
            if isinstance(column, Ragged):
                lists[name] = column
            else:
                columns[name] = column
        rows = {entity: row for row, entity in enumerate(present)}
        return Found(columns, lists, np.array([rows.get(entity, -1) for entity in asked], np.int64))
