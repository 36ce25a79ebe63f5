"""What a look-up returns, whichever store answered it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tiffin.arrays import Flags, Ints, Texts, Times
from tiffin.errors import TiffinError


class Unreachable(TiffinError):
    """The online store or Milvus did not answer. The same call may succeed later."""


@dataclass(frozen=True)
class Ragged:
    """A list column: row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: NDArray[Any]
    offsets: Ints


@dataclass(slots=True)
class Found:
    """Rows of a view, each held once however many keys it answers. There may be rows that answer none."""

    columns: dict[str, NDArray[Any]]
    """Scalars as (rows,) and vectors as (rows, width). `event_timestamp` is when the row became servable."""
    lists: Mapping[str, Ragged]
    index: Ints
    """For each key asked, its row, or -1."""
    missing: Flags = field(init=False)
    _complete: bool = field(init=False)

    def __post_init__(self) -> None:
        self.missing = self.index < 0
        self._complete = not np.count_nonzero(self.missing)

    def at(self, index: Ints) -> "Found":
        """The same rows, as answers to other keys."""
        return Found(self.columns, self.lists, index)

    def take(self, name: str) -> NDArray[Any]:
        """A column's value for each key asked; zero where the key is missing."""
        column = self.columns[name]
        if self._complete:
            return column.take(self.index, axis=0)
        if not len(column):
            return np.zeros((len(self.index), *column.shape[1:]), column.dtype)
        values = column.take(self.index, axis=0)
        values[self.missing] = 0
        return values


class Source(Protocol):
    """One space's features, as they stood at given times."""

    space: str

    def has(self, view: str) -> bool:
        """Whether the space has the view. Looking up one that it lacks raises KeyError."""

    def lookup(self, view: str, times: Times, **keys: Texts) -> Found:
        """For each key, the newest row that was servable at its time."""

    def data_until(self, times: Times) -> Times:
        """The cutoff of the newest snapshot that was servable at each time; -1 where there was none."""
