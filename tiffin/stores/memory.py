"""Views held in memory, for tests and experiments."""

from collections.abc import Mapping
from datetime import datetime

import numpy as np
import pyarrow as pa

from tiffin.arrays import Texts, Times
from tiffin.clock import to_micros
from tiffin.stores.columns import TIMESTAMP, key_names, to_found
from tiffin.stores.found import Found
from tiffin.stores.numbering import Numbering


class MemorySource:
    """One snapshot that is servable at every time."""

    def __init__(self, views: Mapping[str, pa.Table], data_until: datetime, space: str = "") -> None:
        self.space = space
        self._until = to_micros(data_until)
        self._views = {}
        for view, table in views.items():
            stamped = table.append_column(TIMESTAMP, pa.array(np.full(len(table), self._until)))
            found = to_found(stamped, np.empty(0, np.int64))
            numbering = Numbering()
            numbers = numbering.add({name: found.columns.pop(name) for name in key_names(table.schema)})
            rows = np.full(len(table) + 1, -1)
            rows[numbers] = np.arange(len(table))
            self._views[view] = found, numbering, rows

    def has(self, view: str) -> bool:
        return view in self._views

    def lookup(self, view: str, times: Times, **keys: Texts) -> Found:
        found, numbering, rows = self._views[view]
        return found.at(rows[numbering.find(keys)])

    def data_until(self, times: Times) -> Times:
        return np.full(len(times), self._until)
