"""Ranges of keys, by which work on a long view is cut into pieces and row groups are passed over."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiffin.arrays import Flags

SPAN_ROWS = 400_000
"""About how many rows' keys and times are held at once."""

Extent: TypeAlias = tuple[str, str] | None
"""A row group's least and greatest key, if its file says."""


@dataclass(frozen=True)
class Span:
    """The values of `column` from `low` up to but not including `high`. None leaves an end open."""

    column: str
    low: str | None = None
    high: str | None = None

    def meets(self, least: str, greatest: str) -> bool:
        return (self.low is None or self.low <= greatest) and (self.high is None or least < self.high)

    def holds(self, keys: pa.ChunkedArray) -> Flags:
        inside = np.ones(len(keys), bool)
        for bound, compare in ((self.low, pc.greater_equal), (self.high, pc.less)):
            if bound is not None:
                inside &= compare(keys, bound).fill_null(False).to_numpy()
        return inside


class Among:
    """Some values of `column`."""

    def __init__(self, column: str, values: pa.Array | pa.ChunkedArray) -> None:
        self.column = column
        self._values = values.cast(pa.string()).drop_null().unique().sort()

    def meets(self, least: str, greatest: str) -> bool:
        at = bisect_left(self._values, least, key=pa.StringScalar.as_py)
        return at < len(self._values) and self._values[at].as_py() <= greatest

    def holds(self, keys: pa.ChunkedArray) -> Flags:
        return pc.is_in(keys.cast(pa.string()), self._values).to_numpy()


Keys: TypeAlias = Span | Among


def spans(column: str, groups: Iterable[tuple[Extent, int]]) -> list[Span]:
    """Spans that cover all keys, given each row group's extent and rows.

    A row group that a cut divides is read twice. So rows in no order stay one span, which takes memory but not time.
    """
    edges, open_rows, closed_rows, cuts = [], 0, 0, []
    for extent, rows in groups:
        if extent is None:
            open_rows += rows
        else:
            edges += [(extent[0], False, rows), (extent[1], True, rows)]
    for key, closes, rows in sorted(edges):
        if not closes and closed_rows >= max(SPAN_ROWS, open_rows):
            cuts.append(key)
            closed_rows = 0
        open_rows += -rows if closes else rows
        closed_rows += rows * closes
    return [Span(column, low, high) for low, high in pairwise([None, *cuts, None])]
