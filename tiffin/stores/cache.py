"""A view held whole in the serving process."""

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiffin.arrays import Ints, Texts, Times
from tiffin.stores.asof import micros
from tiffin.stores.columns import TIMESTAMP, to_found
from tiffin.stores.found import Found, Ragged
from tiffin.stores.history import CREATED, EXPIRES, KIND, NEVER, REMOVED, History, Kind, Part, Selection
from tiffin.stores.numbering import Numbering

# The two versions that end every chain: the entity did not exist, or only the history knows what it was.
_ABSENT, _UNKNOWN = 0, 1
_VERSION = np.dtype([(name, np.int64) for name in ("stamp", "expires", "row", "previous", "snapshot")])


class ViewCache:
    """The latest snapshot, and every hot update since it was read, as a chain of versions per entity."""

    def __init__(self, history: History, numbering: Numbering, parts: list[Part]) -> None:
        self._history, self._numbering, self._lock = history, numbering, threading.Lock()
        self._newest = np.full(1, _ABSENT)
        ends = [(-NEVER, NEVER, -1, end, end) for end in (_ABSENT, _UNKNOWN)]
        self._versions = _Growing(np.array(ends, _VERSION))
        self._last_stamp, self._first_expiry = -NEVER, NEVER
        self._arrays: dict[Any, _Growing] = {}
        self._append(history.snapshot_state(parts), chained=False)
        self._append(history.hot_state(parts), chained=False)

    def lookup(self, times: Times, keys: Mapping[str, Texts]) -> Found | None:
        """None if the answer lies further back than the cache goes."""
        with self._lock:
            numbers, found = self._numbering.find(keys), self._found
            lasting = self._first_expiry == NEVER or times.max(initial=0) < self._first_expiry
            # Entities that only other views have may lie beyond the arrays, whose last entry is always _ABSENT.
            if lasting and times.min(initial=NEVER) >= self._last_stamp:
                return found.at(self._newest_rows.take(numbers, mode="clip"))
            versions, chosen = self._versions.filled, self._newest.take(numbers, mode="clip")
        while (early := versions["stamp"][chosen] > times).any():
            chosen[early] = versions["previous"][chosen[early]]
        chosen = np.where(versions["expires"][chosen] <= times, versions["snapshot"][chosen], chosen)
        return None if (chosen == _UNKNOWN).any() else found.at(versions["row"][chosen])

    def follow(self, parts: list[Part], since: int) -> None:
        rows = self._history.rows(part for part in parts if part.created > since)
        rows = rows.where(micros(rows.index[CREATED]) > since)
        with self._lock:
            newest = self._newest.take(self._numbering.find(self._keys(rows)), mode="clip")
            # A snapshot that is dated ahead of the clock supersedes the updates that come before its time.
            self._append(
                rows.where(micros(rows.index[TIMESTAMP]) >= self._versions.filled["stamp"][newest]), chained=True
            )

    def _keys(self, rows: Selection) -> dict[str, Texts]:
        return {name: rows.index[name].to_numpy() for name in self._history.keys}

    def _append(self, rows: Selection, *, chained: bool) -> None:
        """`chained`: no version lies between those held and these, which are in order."""
        index, first = rows.index, len(self._versions.filled)
        entities = self._numbering.add(self._keys(rows))
        self._newest = np.append(
            self._newest, np.full(max(entities.max(initial=0) + 2 - len(self._newest), 0), _ABSENT)
        )
        numbers = np.arange(first, first + len(index))
        held = len(self._arrays[TIMESTAMP].filled) if self._arrays else 0
        removed = index[REMOVED].to_numpy()
        versions = np.empty(len(index), _VERSION)
        versions["stamp"], versions["expires"] = micros(index[TIMESTAMP]), index[EXPIRES].to_numpy()
        versions["row"] = np.where(removed, -1, held + np.cumsum(~removed) - 1)
        earlier = self._newest[entities]
        lasting = index[KIND].to_numpy() == Kind.SNAPSHOT
        versions["snapshot"] = np.where(lasting, numbers, self._versions.filled["snapshot"][earlier])
        if chained:
            versions["previous"] = self._chain(entities, numbers)
        else:
            versions["previous"] = _UNKNOWN
            self._newest[entities] = numbers
        self._versions.extend(versions)
        self._newest_rows = self._versions.filled["row"][self._newest]
        self._last_stamp = int(versions["stamp"].max(initial=self._last_stamp))
        self._first_expiry = int(versions["expires"].min(initial=self._first_expiry))
        self._hold(rows.present())

    def _chain(self, entities: Ints, numbers: Ints) -> Ints:
        previous = np.empty_like(numbers)
        for at, entity in enumerate(entities):
            previous[at], self._newest[entity] = self._newest[entity], numbers[at]
        return previous

    def _hold(self, rows: Selection) -> None:
        history = self._history
        table = history.published(rows.table()).select(history.features)
        new = to_found(table.append_column(TIMESTAMP, rows.index[TIMESTAMP]), np.empty(0, np.int64))
        columns = {name: self._extended(name, column) for name, column in new.columns.items()}
        lists = {}
        for name, column in new.lists.items():
            values = self._extended(name, column.values)
            offsets = column.offsets + (len(values) - len(column.values))
            lists[name] = Ragged(values, self._extended((name,), offsets[(name,) in self._arrays :]))
        self._found = Found(columns, lists, new.index)

    def _extended(self, name: Any, more: NDArray[Any]) -> NDArray[Any]:
        array = self._arrays.setdefault(name, _Growing(more[:0].copy()))
        array.extend(more)
        return array.filled


class _Growing:
    """An array with room to spare, so that a hot update does not copy the catalogue. Earlier views stay valid."""

    def __init__(self, start: NDArray[Any]) -> None:
        self._room = self.filled = start

    def extend(self, more: NDArray[Any]) -> None:
        used, needed = len(self.filled), len(self.filled) + len(more)
        if needed > len(self._room):
            self._room = np.empty((needed + needed // 4 + 64, *more.shape[1:]), more.dtype)
            self._room[:used] = self.filled
        self._room[used:needed] = more
        self.filled = self._room[:needed]
        self.filled.flags.writeable = False
