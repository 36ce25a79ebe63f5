"""Parquet files as one numbered run of rows.

Joins and de-duplication work on keys, times and row numbers alone. Vectors are read last, and only for the rows chosen.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tiffin.arrays import Ints
from tiffin.stores.columns import whole

ROW = "tiffin_row"
BATCH_ROWS = 8192


class ParquetRows:
    def __init__(self, paths: Sequence[Path], schema: pa.Schema) -> None:
        self.schema = schema
        self._files = [(path, pq.read_metadata(path)) for path in paths]

    def read(self, columns: Sequence[str]) -> pa.Table:
        """Narrow columns of every row, and the row's number."""
        empty = self.schema.empty_table().select(columns)
        pieces = [empty]
        for path, metadata in self._files:
            with pq.ParquetFile(path, metadata=metadata) as file:
                pieces.append(file.read(list(columns), use_threads=False).select(columns).cast(empty.schema))
        table = pa.concat_tables(pieces)
        return table.append_column(ROW, pa.array(np.arange(len(table))))

    def stream(self, rows: Ints, columns: Sequence[str]) -> Iterator[pa.Table]:
        """The given rows, which must ascend, in pieces of bounded size."""
        for piece, chosen in self._pieces(rows, columns):
            yield _taken(piece, chosen)

    def take(self, rows: Ints, columns: Sequence[str]) -> pa.Table:
        """The given rows, in any order and with repeats. Row -1 is all nulls."""
        distinct = np.flatnonzero(np.bincount(rows[rows >= 0]))
        pieces, places, held = [self.schema.empty_table().select(columns)], [np.full(1, -1)], 0
        for piece, chosen in self._pieces(distinct, columns):
            # A piece that is mostly wanted is held whole, which saves a copy.
            if 2 * len(chosen) < len(piece):
                piece, chosen = _taken(piece, chosen), np.arange(len(chosen))
            pieces.append(piece)
            places.append(held + chosen)
            held += len(piece)
        place = np.empty(rows.max(initial=-1) + 2, np.int64)
        place[np.append(-1, distinct)] = np.concatenate(places)
        return _taken(pa.concat_tables(pieces), place[rows])

    def _pieces(self, rows: Ints, columns: Sequence[str]) -> Iterator[tuple[pa.Table, Ints]]:
        """Runs of rows, each with the positions in it of those among `rows`."""
        schema = pa.schema(self.schema.field(name) for name in columns)
        for start, batch in self._batches(rows, columns):
            chosen = rows[slice(*np.searchsorted(rows, [start, start + len(batch)]))] - start
            if len(chosen):
                yield pa.table(batch).select(columns).cast(schema), chosen

    def _batches(self, rows: Ints, columns: Sequence[str]) -> Iterator[tuple[int, pa.RecordBatch]]:
        """The row groups that hold any of `rows`, each batch with the number of its first row."""
        end = 0
        for path, metadata in self._files:
            for group in range(metadata.num_row_groups):
                start, end = end, end + metadata.row_group(group).num_rows
                if np.searchsorted(rows, start) == np.searchsorted(rows, end):
                    continue
                # Buffered, because other programs write a million vectors as one row group.
                with pq.ParquetFile(path, metadata=metadata, buffer_size=1 << 20, pre_buffer=False) as file:
                    for batch in file.iter_batches(BATCH_ROWS, [group], list(columns)):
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
    return pa.ListArray.from_arrays(
        offsets, matrix.take(rows[present], 0).ravel(), column.type, mask=pa.array(~present)
    )
