"""Answering without a store that cannot be reached."""

import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from tiffin.arrays import Floats, Texts, Times
from tiffin.features.mbgr_nearby import Nearby
from tiffin.progress import say
from tiffin.stores import Found, Hits, OnlineSource, Unreachable, VectorIndex, views
from tiffin.stores.columns import TIMESTAMP, key_names, to_found
from tiffin.stores.watch import Watch
from tiffin.workspace import Space, Workspace

T = TypeVar("T")

REST_SECONDS = 1.0
"""A store that has failed is left alone this long, so that requests do not each wait for its timeout."""


class Stores:
    """A space's online store and Milvus collections, shared by all requests."""

    def __init__(self, workspace: Workspace, space: Space) -> None:
        self.space = space
        self.source, self.index = OnlineSource(workspace, space), VectorIndex(workspace, space)
        self._snapshots = Watch(space.folder / "snapshots")
        self.nearby = Nearby(None)
        self.catch_up()
        self.schemas = views(space)
        self.resting_until = {"online_store": 0.0, "milvus": 0.0}

    def catch_up(self) -> None:
        """Load what has been published, while requests go on."""
        self.source.catch_up()
        if self._snapshots.changed():
            self.nearby = Nearby.read(self.space)
            self._snapshots.seen()

    def close(self) -> None:
        self.source.close()
        self.index.close()


class Reader:
    """One request's `Source` and vector index. What cannot be reached is missing, and its store is in `down`."""

    def __init__(self, stores: Stores) -> None:
        self._stores, self.space = stores, stores.space.name
        self.has, self.data_until = stores.source.has, stores.source.data_until
        self.down: set[str] = set()

    def lookup(self, view: str, times: Times, **keys: Texts) -> Found:
        if "user_id" not in keys:
            return self._stores.source.lookup(view, times, **keys)
        if found := self._attempt("online_store", lambda: self._stores.source.lookup(view, times, **keys)):
            return found
        nothing = self._stores.schemas[view].empty_table().append_column(TIMESTAMP, pa.array([], pa.int64()))
        return to_found(nothing, np.full(len(times), -1))

    def search(self, view: str, column: str, queries: Floats, k: int, filters: Mapping[str, Any] | None = None) -> Hits:
        if hits := self._attempt("milvus", lambda: self._stores.index.search(view, column, queries, k, filters)):
            return hits
        keys = {name: np.full((len(queries), k), None) for name in key_names(self._stores.schemas[view])}
        return Hits(keys, np.full((len(queries), k), -np.inf, np.float32))

    def _attempt(self, store: str, call: Callable[[], T]) -> T | None:
        if time.monotonic() >= self._stores.resting_until[store]:
            try:
                return call()
            except Unreachable as error:
                self._stores.resting_until[store] = time.monotonic() + REST_SECONDS
                say(f"Answering without a store. {error}")
        self.down.add(store)
        return None
