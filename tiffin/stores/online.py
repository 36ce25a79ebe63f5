"""Features for a request, in well under a millisecond."""

import threading
from collections import defaultdict
from contextlib import AbstractContextManager
from functools import partial

from tiffin.arrays import Texts, Times
from tiffin.stores.cache import ViewCache
from tiffin.stores.columns import to_found
from tiffin.stores.found import Found
from tiffin.stores.handover import Handover
from tiffin.stores.history import History, Selection, histories
from tiffin.stores.numbering import Numbering
from tiffin.stores.offline import Cutoffs, rows_at
from tiffin.stores.watch import Watch
from tiffin.workspace import Space, Workspace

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
        self._views: dict[str, Handover] = {}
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
        current = self._views[view]
        return current.lookup(times, keys) or to_found(*rows_at(current.history, times, keys, Selection.table))

    def data_until(self, times: Times) -> Times:
        self._follow()
        return self._cutoffs.at(times)

    def catch_up(self) -> None:
        """Load what has been published, which a look-up would otherwise wait for. Look-ups go on meanwhile."""
        self._follow()
        for current in list(self._views.values()):
            current.catch_up()

    def _follow(self) -> None:
        """Views and cutoffs come only with snapshots."""
        with self._lock:
            if self._snapshots.changed() or not self._views:
                self._cutoffs = Cutoffs(self._space)
                for history in histories(self._space):
                    if history.view not in self._views:
                        self._views[history.view] = self._open(history)
                self._snapshots.seen()

    def _open(self, history: History) -> Handover:
        from tiffin.stores.stored_view import StoredView

        if "user_id" in history.keys:
            store = self._store  # Not through `self`: a cycle would keep a retired space's views in memory.
            return Handover(history, lambda parts: StoredView(history, store))
        return Handover(history, partial(ViewCache, history, self._numberings[tuple(history.keys)]))
