"""Features for a request, in well under a millisecond."""

import threading
from collections import defaultdict
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from tiffin.arrays import Texts, Times
from tiffin.stores.cache import ViewCache
from tiffin.stores.columns import to_found
from tiffin.stores.found import Found
from tiffin.stores.history import History, Selection, histories
from tiffin.stores.numbering import Numbering
from tiffin.stores.offline import Cutoffs, rows_at
from tiffin.stores.watch import Watch
from tiffin.workspace import Space, Workspace

if TYPE_CHECKING:
    from tiffin.stores.stored_view import StoredView

_TIMEOUT_SECONDS = 0.25


class OnlineSource(AbstractContextManager["OnlineSource"]):
    """Answers as `OfflineSource` would. Thread-safe, and follows refreshes and hot updates by itself.

    Views keyed by user are read from Feast's online store, which may raise `Unreachable`. The others are held in the
    process. A request from before an entity's current row is answered from the history, which is slower.
    """

    def __init__(self, workspace: Workspace, space: Space) -> None:
        from tiffin.stores.feast_online import online_store

        self.space = space.name
        self._space = space
        self._store = online_store(workspace, _TIMEOUT_SECONDS)
        self._views: dict[str, tuple[History, ViewCache | StoredView]] = {}
        self._numberings: dict[tuple[str, ...], Numbering] = defaultdict(Numbering)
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
        history, current = self._views[view]
        return current.lookup(times, keys) or to_found(*rows_at(history, times, keys, Selection.table))

    def data_until(self, times: Times) -> Times:
        self._follow()
        return self._cutoffs.at(times)

    def catch_up(self) -> None:
        """Take in what has been published, which the next look-up would otherwise have to wait for."""
        self._follow()
        for _, current in list(self._views.values()):
            if isinstance(current, ViewCache):
                current.catch_up()

    def _follow(self) -> None:
        """Views and cutoffs come only with snapshots."""
        with self._lock:
            if self._snapshots.changed() or not self._views:
                self._cutoffs = Cutoffs(self._space)
                for history in histories(self._space):
                    if history.view not in self._views:
                        self._views[history.view] = history, self._open(history)
                self._snapshots.seen()

    def _open(self, history: History) -> "ViewCache | StoredView":
        from tiffin.stores.stored_view import StoredView

        if "user_id" in history.keys:
            return StoredView(history, self._store)
        return ViewCache(history, self._numberings[tuple(history.keys)])
