"""Parquet files as one numbered run of rows.

Joins and de-duplication work on keys, times and row numbers alone. Vectors are read last, and only for the rows chosen.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tiffin.arrays import Ints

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
        schema = pa.schema(self.schema.field(name) for name in columns)
        for start, batch in self._batches(rows, columns):
            chosen = rows[slice(*np.searchsorted(rows, [start, start + len(batch)]))] - start
            if len(chosen):
                piece = batch if len(chosen) == len(batch) else batch.take(chosen)
                yield pa.table(piece).select(columns).cast(schema)

    def take(self, rows: Ints, columns: Sequence[str]) -> pa.Table:
        """The given rows, in any order and with repeats. Row -1 is all nulls."""
        distinct = np.flatnonzero(np.bincount(rows[rows >= 0]))
        pool = pa.concat_tables([self.schema.empty_table().select(columns), *self.stream(distinct, columns)])
        if np.array_equal(distinct, rows):
            return pool
        return pool.take(pa.array(np.searchsorted(distinct, rows), mask=rows < 0))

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
