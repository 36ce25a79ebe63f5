"""Views held in memory, for tests and experiments."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from itertools import repeat

import numpy as np
import pyarrow as pa

from tiffin.arrays import Ints, Texts, Times
from tiffin.clock import to_micros
from tiffin.stores.columns import TIMESTAMP, key_names, to_found
from tiffin.stores.found import Found


def entities(keys: Mapping[str, Texts]) -> Iterable[Hashable]:
    """Each row's key as one value: its text, or a tuple where the key has several columns."""
    columns = [keys[name].tolist() for name in sorted(keys)]
    return columns[0] if len(columns) == 1 else zip(*columns, strict=True)


def rows_of(positions: Mapping[Hashable, int], keys: Mapping[str, Texts], absent: int = -1) -> Ints:
    return np.fromiter(map(positions.get, entities(keys), repeat(absent)), np.int64)


class MemorySource:
    """One snapshot that is servable at every time."""

    def __init__(self, views: Mapping[str, pa.Table], data_until: datetime, space: str = "") -> None:
        self.space = space
        self._until = to_micros(data_until)
        self._views = {}
        for view, table in views.items():
            stamped = table.append_column(TIMESTAMP, pa.array(np.full(len(table), self._until)))
            found = to_found(stamped, np.empty(0, np.int64))
            keys = {name: found.columns.pop(name) for name in key_names(table.schema)}
            self._views[view] = found, {entity: row for row, entity in enumerate(entities(keys))}

    def has(self, view: str) -> bool:
        return view in self._views

    def lookup(self, view: str, times: Times, **keys: Texts) -> Found:
        found, positions = self._views[view]
        return replace(found, index=rows_of(positions, keys))

    def data_until(self, times: Times) -> Times:
        return np.full(len(times), self._until)
