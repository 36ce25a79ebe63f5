"""A view on its way into a snapshot: its changed rows and all its keys, on disk."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tiffin.arrays import Flags, Ints
from tiffin.stores.asof import positions_in
from tiffin.stores.columns import feature_fields
from tiffin.stores.history import DIGEST, History, Part
from tiffin.stores.parquet import BATCH_ROWS, ParquetRows
from tiffin.stores.spans import Span, spans

SPOOLED = "tiffin_spooled"


class Spool:
    """A row that the snapshots already have at the instant `compared` leaves only its key here."""

    def __init__(self, history: History, folder: Path, compared: int) -> None:
        self.history, self.compared = history, compared
        self.entities = self.changed = 0
        self._rows_path, self._keys_path = folder / f"{history.view}.rows", folder / f"{history.view}.keys"
        keys = dict.fromkeys(history.keys, pa.string())
        self._keys_schema = pa.schema(keys | {DIGEST: pa.int64(), SPOOLED: pa.bool_()})
        self._writers = ExitStack()
        schema = history.schema.append(self._keys_schema.field(DIGEST))
        self._rows = self._writers.enter_context(pa.ipc.new_stream(self._rows_path, schema))
        keys_file = pq.ParquetWriter(self._keys_path, self._keys_schema, use_dictionary=False)
        self._keys = self._writers.enter_context(keys_file)

    def add(self, piece: pa.Table) -> None:
        """Pieces may come in any order, but take least time in that of their keys."""
        if not len(piece):
            return
        history = self.history
        piece = piece.append_column(DIGEST, [_digests(piece)])
        changed = np.ones(len(piece), bool)
        if history.exists():
            with history.reading() as parts:
                before = history.snapshot_state(parts, self.compared, history.near(piece)).present().index
            changed = differs(piece, before, history.keys)
        order = pc.sort_indices(piece[history.sort_key]).to_numpy()
        keys = piece.select([*history.keys, DIGEST]).append_column(SPOOLED, [changed])
        self._keys.write_table(keys.take(order), BATCH_ROWS)
        order = order[changed[order]]
        for start in range(0, len(order), BATCH_ROWS):
            rows = order[start : start + BATCH_ROWS]
            consecutive = (np.diff(rows) == 1).all()
            self._rows.write_table(piece.slice(rows[0], len(rows)) if consecutive else piece.take(rows))
        self.entities += len(piece)
        self.changed += len(order)

    def close(self) -> None:
        self._writers.close()

    def rows(self) -> Iterator[pa.Table]:
        """Those that changed, with their digests. Read and not mapped, since mapped pages count as memory."""
        with pa.OSFile(str(self._rows_path)) as file:
            yield from _gathered(pa.ipc.open_stream(file))

    def keys(self, parts: list[Part]) -> Iterator[tuple[Span, pa.Table]]:
        """Every entity's key, digest and whether it is among `rows`, in spans that also suit `parts`."""
        files, column = ParquetRows([self._keys_path], self._keys_schema), self.history.sort_key
        for span in spans(column, [*files.groups(column), *self.history.files(parts).groups(column)]):
            yield span, files.read(self._keys_schema.names, span)


def differs(rows: pa.Table, before: pa.Table, keys: list[str]) -> Flags:
    """Flags the rows that `before` lacks, or has with another digest."""
    earlier = positions_in(rows, before, keys)
    return (earlier < 0) | (np.append(before[DIGEST].to_numpy(), 0)[earlier] != rows[DIGEST].to_numpy())


def _gathered(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Small batches together, so that pieces with few changes do not each become a row group."""
    pending: list[pa.RecordBatch] = []
    for batch in batches:
        pending.append(batch)
        if sum(map(len, pending)) >= BATCH_ROWS // 2:
            yield pa.Table.from_batches(pending)
            pending = []
    if pending:
        yield pa.Table.from_batches(pending)


def _digests(table: pa.Table) -> Ints:
    """A 64-bit hash of each row's features, so that finding what changed reads no old vectors."""
    # With the length, because zeros at the start of a list do not change DuckDB's hash of it.
    terms = [
        f'hash("{field.name}")' + f', len("{field.name}")' * pa.types.is_nested(field.type)
        for field in feature_fields(table.schema)
    ]
    with duckdb.connect() as db:
        return db.from_arrow(table).select(f"hash({', '.join(terms)})").to_arrow_table()[0].to_numpy().view(np.int64)
