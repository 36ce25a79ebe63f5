"""Bulk writes and quick reads of Feast's SQLite tables."""

import sqlite3
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiffin.clock import SECOND
from tiffin.stores.encoding import Encoded, ahead, bytes_of
from tiffin.stores.found import Unreachable

# Less would write the same index pages again and again; more would keep other writers waiting.
_VALUES_PER_COMMIT, _BYTES_PER_COMMIT = 250_000, 64 << 20
_ROWS_PER_SLICE, _ROWS_PER_STATEMENT = 2048, 128
_KEYS_PER_QUERY = 900
_MAPPED_BYTES = 1 << 40
_BIAS = 2**63

# Feast keeps whole seconds. The exact times go in a column that it uses only for vector search, as bytes that sort.
_UNLESS_OLDER = """
    on conflict (entity_key, feature_name) do update set
        value = excluded.value, value_text = excluded.value_text, event_ts = excluded.event_ts,
        created_ts = excluded.created_ts, vector_value = excluded.vector_value
    where (excluded.event_ts, excluded.vector_value) >= (event_ts, coalesce(vector_value, x''))
"""


class SqliteStore:
    def __init__(self, path: Path, project: str, timeout: float) -> None:
        self._path, self._project, self._timeout = path, project, timeout
        self._db: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    def write(self, view: str, batches: Iterable[Encoded]) -> None:
        """Each entity gets all of its row, unless it has a newer one."""
        with self._connected() as db:
            _tune(db)
            for features in ahead(_transactions(batches)):
                with db:
                    for name, rows in features.items():
                        self._upsert(db, view, name, rows)

    def read(self, view: str, features: Sequence[str], keys: Sequence[bytes]) -> list[tuple[int, list[bytes]] | None]:
        """For each key, its row's timestamp and values."""
        stamps, values = {}, {}
        with self._connected() as db:
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                some = keys[start : start + _KEYS_PER_QUERY]
                query = f"""select entity_key, feature_name, value, event_ts, vector_value from {self._table(view)}
                    where entity_key in (?{", ?" * (len(some) - 1)})"""
                for key, name, value, seconds, exact in db.execute(query, some).fetchall():
                    values[key, name] = value
                    stamps[key] = seconds, exact
        return [
            (_stamp(*stamps[key]), [values.get((key, name), b"") for name in features]) if key in stamps else None
            for key in keys
        ]

    def delete(self, view: str, features: Sequence[str], keys: Sequence[bytes]) -> None:
        with self._connected() as db, db:
            db.executemany(f"delete from {self._table(view)} where entity_key = ?", zip(keys))

    def scrub(self) -> None:
        """Rewrite the file. Even with `secure_delete`, pages that were once split keep copies of deleted rows."""
        with self._connected() as db:
            db.executescript("vacuum; pragma wal_checkpoint(truncate)")

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def _upsert(self, db: sqlite3.Connection, view: str, feature: str, rows: pa.Table) -> None:
        insert = f"insert into {self._table(view)} (feature_name, {', '.join(rows.column_names)}) values "
        row = f"(?1{', ?' * rows.num_columns})"
        # In the order of the keys, in which SQLite indexes them three times as fast.
        order = pc.sort_indices(rows["entity_key"])
        for first in range(0, len(order), _ROWS_PER_SLICE):
            batch = rows.take(order[first : first + _ROWS_PER_SLICE])
            values = np.stack([column.to_numpy(zero_copy_only=False) for column in batch.columns], axis=1, dtype=object)
            for start in range(0, len(values), _ROWS_PER_STATEMENT):
                some = values[start : start + _ROWS_PER_STATEMENT]
                db.execute(insert + ", ".join([row] * len(some)) + _UNLESS_OLDER, [feature, *some.ravel().tolist()])

    def _table(self, view: str) -> str:
        return '"' + f"{self._project}_{view}".replace('"', '""') + '"'

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                if self._db is None:
                    uri = f"{self._path.resolve().as_uri()}?mode=rw"
                    self._db = sqlite3.connect(uri, self._timeout, uri=True, check_same_thread=False)
                    # Each value of a row lies on another page, and a plain read would copy all of that page.
                    self._db.execute(f"pragma mmap_size = {_MAPPED_BYTES}")
                yield self._db
            except sqlite3.DatabaseError as error:
                self.close()
                raise Unreachable(f"The online store {self._path}: {error}. `tiffin refresh` fills it.") from None


def _tune(db: sqlite3.Connection) -> None:
    """For writing, where mapping the file gains nothing."""
    db.executescript("pragma mmap_size = 0; pragma cache_size = -65536; pragma journal_size_limit = 67108864")
    if db.execute("pragma journal_mode").fetchone() != ("wal",):
        # Large pages load vectors twice as fast. Changing them rewrites the database, so only a new one gets them.
        if db.execute("pragma page_count").fetchone()[0] < 1000:
            db.executescript("pragma page_size = 32768; vacuum")
        # Without a write-ahead log, every write stalls the readers.
        db.execute("pragma journal_mode = wal")


def _transactions(batches: Iterable[Encoded]) -> Iterator[dict[str, pa.Table]]:
    """Each feature's rows."""

    def gathered() -> dict[str, pa.Table]:
        return {name: pa.concat_tables(pending.pop(name)).combine_chunks() for name in list(pending)}

    pending: dict[str, list[pa.Table]] = defaultdict(list)
    values = size = 0
    for rows in batches:
        for name, table in _tables(rows):
            pending[name].append(table)
            values, size = values + len(table), size + table.nbytes
        if values >= _VALUES_PER_COMMIT or size >= _BYTES_PER_COMMIT:
            yield gathered()
            values = size = 0
    if pending:
        yield gathered()


def _tables(rows: Encoded) -> Iterator[tuple[str, pa.Table]]:
    created = np.zeros_like(rows.stamps) if rows.created is None else rows.created
    exact = (np.stack([rows.stamps, created], axis=1).view(np.uint64) + np.uint64(_BIAS)).astype(">u8")
    shared = {
        "entity_key": rows.keys,
        "event_ts": rows.stamps // SECOND,
        "vector_value": bytes_of(exact.view("V16").ravel()),
    }
    if rows.created is not None:
        shared["created_ts"] = created // SECOND
    for name, values in rows.values.items():
        yield name, pa.table(shared | {"value": values} | _as_text(rows.columns[name]))


def _stamp(seconds: int, exact: bytes | None) -> int:
    """Feast's own writers set the seconds alone."""
    return max(seconds * SECOND, int.from_bytes((exact or b"")[:8]) - _BIAS)


def _as_text(column: pa.Array) -> dict[str, pa.Array]:
    """Feast also keeps scalars as Python prints them, to filter on."""
    if pa.types.is_list(column.type) or column.type == pa.binary():
        return {}
    texts = [None if value is None or value != value else str(value) for value in column.to_pylist()]
    return {"value_text": pa.array(texts, pa.string())}
