"""Rows put in the order in which they were asked for, while the pieces that hold them are still being read."""

import threading
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tiffin.arrays import Flags, Ints

_VECTORS_FROM = 64
"""Fewer lists than this may all be as long by chance."""
_STEP = 1024


class _Piece(NamedTuple):
    """Value `source[i]` belongs at place `target[i]` of the result."""

    values: pa.Array
    source: Ints
    target: Ints


class Gathering:
    """A table with a row for each of `wanted`, which is null where that is false. Threads may add to it together."""

    def __init__(self, schema: pa.Schema, wanted: Flags) -> None:
        slots = np.cumsum(wanted) - 1
        self._schema, self._columns = schema, [_Column(field.type, wanted, slots) for field in schema]

    def add(self, batch: pa.RecordBatch, source: Ints, target: Ints) -> None:
        """Row `source[i]` of the batch is row `target[i]` of the table. `source` must not descend."""
        first = np.diff(source, prepend=-1) > 0
        distinct, repeats = source[first], np.cumsum(first) - 1
        for column, values in zip(self._columns, batch.columns, strict=True):
            if not column.place(_Piece(values, source, target)):
                wanted = values if len(distinct) == len(values) else values.take(distinct)
                column.waiting.append(_Piece(wanted, repeats, target))

    def table(self) -> pa.Table:
        return pa.table([column.whole() for column in self._columns], self._schema)


class _Column:
    """Vectors go straight to their places, since Arrow takes from lists an element at a time. Other values wait."""

    def __init__(self, kind: pa.DataType, wanted: Flags, slots: Ints) -> None:
        self._kind, self._wanted, self._slots = kind, wanted, slots
        self.waiting: list[_Piece] = []
        self._matrix: NDArray[Any] | None = None
        self._placed, self._lock = np.zeros(len(wanted), bool), threading.Lock()

    def whole(self) -> pa.Array | pa.ChunkedArray:
        if self._matrix is None:
            return self._joined(self.waiting)
        others = [piece for piece in self.waiting if not self.place(piece)]
        filled = self._placed[self._wanted]
        matrix = self._matrix if filled.all() else self._matrix[filled]
        offsets = np.append(0, np.cumsum(self._placed) * matrix.shape[1]).astype(np.int32)
        vectors = pa.ListArray.from_arrays(offsets, matrix.ravel(), self._kind, mask=pa.array(~self._placed))
        return pc.coalesce(vectors, self._joined(others)) if others else vectors

    def place(self, piece: _Piece) -> bool:
        """False unless the piece holds vectors as wide as the column's."""
        if not (pa.types.is_list(self._kind) and pa.types.is_floating(self._kind.value_type)):
            return False
        lengths, numbers = piece.values.value_lengths(), piece.values.flatten()
        widths = lengths.drop_null().unique().to_pylist()
        if len(widths) != 1 or numbers.null_count or not 0 < widths[0] * len(self._wanted) < 2**31:
            return False
        vectors = numbers.to_numpy().reshape(-1, widths[0])
        matrix = self._room_for(vectors)
        if matrix is None or matrix.shape[1] != widths[0]:
            return False
        valid = np.asarray(lengths.is_valid())
        present = valid[piece.source]
        rows, target = (np.cumsum(valid) - 1)[piece.source[present]], piece.target[present]
        # In steps, so that many repeats of a few rows need no second copy of the result.
        for step in (slice(start, start + _STEP) for start in range(0, len(rows), _STEP)):
            matrix[self._slots[target[step]]] = vectors.take(rows[step], 0)
        self._placed[target] = True
        return True

    def _room_for(self, vectors: NDArray[Any]) -> NDArray[Any] | None:
        with self._lock:
            if self._matrix is None and len(vectors) >= _VECTORS_FROM:
                # Arrow's pool reuses its pages. NumPy asks the system for new ones, at more than the cost of the copy.
                room = pa.allocate_buffer(int(self._wanted.sum()) * vectors[0].nbytes)
                self._matrix = np.frombuffer(room, vectors.dtype).reshape(-1, vectors.shape[1])
            return self._matrix

    def _joined(self, pieces: list[_Piece]) -> pa.ChunkedArray:
        pieces, places, held = sorted(pieces, key=lambda piece: piece.target[0]), np.full(len(self._wanted), -1), 0
        for piece in pieces:
            places[piece.target] = held + piece.source
            held += len(piece.values)
        values = pa.chunked_array([piece.values for piece in pieces], self._kind)
        return values if np.array_equal(places, np.arange(held)) else values.take(pa.array(places, mask=places < 0))
