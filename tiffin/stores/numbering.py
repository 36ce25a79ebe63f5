"""Entities as small integers."""

import threading
from collections.abc import Hashable, Mapping
from itertools import repeat

import numpy as np

from tiffin.arrays import Ints, Texts


class Numbering:
    """Shared by the views with one key, so that a request's IDs are hashed once for all of them. Thread-safe."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._last: tuple[list[Hashable], Ints] | None = None
        self._lock = threading.Lock()

    def add(self, keys: Mapping[str, Texts]) -> Ints:
        """Each key's number, from 1 up. Keys that are new get the next ones."""
        with self._lock:
            self._last, numbers = None, self._numbers
            return np.array([numbers.setdefault(entity, len(numbers) + 1) for entity in entities(keys)], np.int64)

    def find(self, keys: Mapping[str, Texts]) -> Ints:
        """Each key's number, or 0. The array may be returned again, and so must not be changed."""
        asked = entities(keys)
        with self._lock:
            if self._last is None or self._last[0] != asked:
                self._last = asked, np.fromiter(map(self._numbers.get, asked, repeat(0)), np.int64, len(asked))
            return self._last[1]


def entities(keys: Mapping[str, Texts]) -> list[Hashable]:
    """Each row's key as one value: its text, or a tuple where the key has several columns."""
    columns = [keys[name].tolist() for name in sorted(keys)]
    return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
