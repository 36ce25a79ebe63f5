"""Parquet files as one numbered run of rows.

Joins and de-duplication work on keys, times and row numbers alone. Vectors are read last, and only for the rows chosen.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiffin.arrays import Ints
from tiffin.stores.columns import whole
from tiffin.stores.parquet_file import ParquetFile, parquet_file
from tiffin.stores.spans import SPAN_ROWS, Extent, Keys, Span, spans

ROW = "tiffin_row"
BATCH_ROWS = 8192


class ParquetRows:
    def __init__(self, paths: Iterable[Path], schema: pa.Schema) -> None:
        self.schema = schema
        # Each file, with the number of the first row of each of its row groups, and then of the row after its last.
        self._files: list[tuple[ParquetFile, Ints]] = []
        end = 0
        for file in map(parquet_file, paths):
            starts = np.cumsum(np.append(end, file.group_rows))
            self._files.append((file, starts))
            end = starts[-1]

    def __len__(self) -> int:
        return sum(int(file.group_rows.sum()) for file, _ in self._files)

    def groups(self, column: str) -> Iterator[tuple[Extent, int]]:
        for file, _ in self._files:
            yield from zip(file.extents(column), file.group_rows.tolist(), strict=True)

    def spans(self, column: str) -> list[Span]:
        return spans(column, self.groups(column))

    def read(self, columns: Sequence[str], keys: Keys | None = None) -> pa.Table:
        """Narrow columns of every row, or of those with the given `keys`, and the row's number."""
        empty = self.schema.empty_table().select(columns)
        pieces = [empty.append_column(ROW, pa.array([], pa.int64()))]
        for file, starts in self._files:
            groups = np.arange(len(file.group_rows))
            if keys:
                groups = np.flatnonzero([not extent or keys.meets(*extent) for extent in file.extents(keys.column)])
            if not len(groups):
                continue
            runs = np.cumsum(file.group_rows[groups]) // SPAN_ROWS
            with file.opened() as reader:
                for some in np.split(groups, np.flatnonzero(np.diff(runs)) + 1):
                    piece = reader.read_row_groups(some.tolist(), list(columns), use_threads=False)
                    numbers = np.concatenate([np.arange(starts[group], starts[group + 1]) for group in some])
                    piece = piece.select(columns).cast(empty.schema).append_column(ROW, [numbers])
                    wanted = keys.holds(piece[keys.column]) if keys else np.True_
                    pieces.append(piece if wanted.all() else piece.filter(wanted))
        return pa.concat_tables(pieces)

    def stream(self, rows: Ints, columns: Sequence[str]) -> Iterator[pa.Table]:
        """The given rows, which must ascend, in pieces of bounded size."""
        for piece, chosen in self._pieces(rows, columns):
            yield _taken(piece, chosen)

    def take(self, rows: Ints, columns: Sequence[str]) -> pa.Table:
        """The given rows, in any order and with repeats. Row -1 is all nulls."""
        distinct, inverse = np.unique(np.append(rows, -1), return_inverse=True)
        pieces, places, held = [self.schema.empty_table().select(columns)], [np.full(1, -1)], 0
        for piece, chosen in self._pieces(distinct[1:], columns):
            # A piece that is mostly wanted is held whole, which saves a copy.
            if 2 * len(chosen) < len(piece):
                piece, chosen = _taken(piece, chosen), np.arange(len(chosen))
            pieces.append(piece)
            places.append(held + chosen)
            held += len(piece)
        return _taken(pa.concat_tables(pieces), np.concatenate(places)[inverse[:-1]])

    def _pieces(self, rows: Ints, columns: Sequence[str]) -> Iterator[tuple[pa.Table, Ints]]:
        """Runs of rows, each with the positions in it of those among `rows`."""
        schema = pa.schema(self.schema.field(name) for name in columns)
        for start, batch in self._batches(rows, columns):
            chosen = rows[slice(*np.searchsorted(rows, [start, start + len(batch)]))] - start
            if len(chosen):
                yield pa.table(batch).select(columns).cast(schema), chosen

    def _batches(self, rows: Ints, columns: Sequence[str]) -> Iterator[tuple[int, pa.RecordBatch]]:
        """The row groups that hold any of `rows`, each batch with the number of its first row."""
        for file, starts in self._files:
            if not (groups := np.flatnonzero(np.diff(np.searchsorted(rows, starts))).tolist()):
                continue
            with file.opened() as reader:
                for group in groups:
                    start = starts[group]
                    for batch in reader.iter_batches(BATCH_ROWS, [group], list(columns)):
                        yield start, batch
                        start += len(batch)


def _taken(table: pa.Table, positions: Ints) -> pa.Table:
    if len(positions) == len(table) and np.array_equal(positions, np.arange(len(table))):
        return table
    indices = pa.array(positions, mask=positions < 0)
    columns = [_taken_vectors(column, positions) or column.take(indices) for column in table.columns]
    return pa.table(columns, table.schema)


def _taken_vectors(column: pa.ChunkedArray, positions: Ints) -> pa.Array | None:
    """Arrow takes from lists an element at a time. Lists of floats that are all as long can be copied as rows."""
    if not (pa.types.is_list(column.type) and pa.types.is_floating(column.type.value_type)):
        return None
    lengths, values = pc.list_value_length(column), pc.list_flatten(column)
    widths = lengths.drop_null().unique().to_pylist()
    if len(widths) != 1 or values.null_count or not 0 < widths[0] * len(positions) < 2**31:
        return None
    valid = np.asarray(lengths.is_valid())
    rows = np.append(np.where(valid, np.cumsum(valid) - 1, -1), -1)[positions]
    present, matrix = rows >= 0, whole(values).to_numpy().reshape(-1, widths[0])
    offsets = np.append(0, np.cumsum(present) * widths[0]).astype(np.int32)
    # From Arrow's pool, which reuses its pages. NumPy asks the system for new ones, at more than the cost of the copy.
    taken = np.frombuffer(pa.allocate_buffer(int(offsets[-1]) * matrix.itemsize), matrix.dtype)
    matrix.take(rows[present], 0, taken.reshape(-1, widths[0]), mode="clip")
    return pa.ListArray.from_arrays(offsets, taken, column.type, mask=pa.array(~present))
