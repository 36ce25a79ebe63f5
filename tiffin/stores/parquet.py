"""Parquet files as one numbered run of rows.

Joins and de-duplication work on keys, times and row numbers alone. Vectors are read last, and only for the rows chosen.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa

from tiffin.arrays import Ints
from tiffin.stores.gathering import Gathering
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
        for batch, chosen, _ in self._pieces(rows, columns):
            if len(chosen) == len(batch):
                yield pa.table(batch)
            else:
                gathering = Gathering(batch.schema, np.ones(len(chosen), bool))
                gathering.add(batch, chosen, np.arange(len(chosen)))
                yield gathering.table()

    def take(self, rows: Ints, columns: Sequence[str]) -> pa.Table:
        """The given rows, in any order and with repeats. Row -1 is all nulls."""
        gathering = Gathering(pa.schema(map(self.schema.field, columns)), rows >= 0)
        order = np.argsort(rows)

        def read(targets: Ints) -> None:
            for batch, chosen, some in self._pieces(rows[targets], columns):
                gathering.add(batch, chosen, targets[some])

        # Each thread gets whole row groups.
        edges = np.unique(np.searchsorted(rows[order], np.hstack([0, *(starts for _, starts in self._files)])))
        shares = np.split(order, edges[: -1 : max(1, math.ceil((len(edges) - 1) / pa.cpu_count()))])[1:]
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            list(pool.map(read, shares))
        return gathering.table()

    def _pieces(self, rows: Ints, columns: Sequence[str]) -> Iterator[tuple[pa.RecordBatch, Ints, slice]]:
        """Runs of rows, each with the positions in it of some of `rows`, and which of `rows` those are."""
        schema = pa.schema(map(self.schema.field, columns))
        for start, batch in self._batches(rows, columns):
            some = slice(*np.searchsorted(rows, [start, start + len(batch)]))
            if len(chosen := rows[some] - start):
                yield batch.select(columns).cast(schema), chosen, some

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
