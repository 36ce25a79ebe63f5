"""Bulk writes and quick reads of Feast's SQLite tables."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tiffin.clock import SECOND
from tiffin.stores.encoding import Encoded
from tiffin.stores.found import Unreachable

# Fewer would write the same index pages again and again; more would keep other writers waiting.
_VALUES_PER_COMMIT = 250_000
_KEYS_PER_QUERY = 900
_BIAS = 2**63

# Feast keeps whole seconds. The exact times go in a column that it uses only for vector search, as bytes that sort.
_UPSERT = """
    insert into {table} (feature_name, entity_key, value, value_text, event_ts, created_ts, vector_value)
    values (?, ?, ?, ?, ?, ?, ?)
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
        upsert = _UPSERT.format(table=self._table(view))
        with self._connected() as db, db:
            db.execute("pragma cache_size = -262144")
            pending = 0
            for rows in batches:
                keys, times = rows.keys.to_pylist(), _times(rows)
                for name, values in rows.values.items():
                    texts = _texts(rows.columns[name])
                    db.executemany(upsert, zip(repeat(name), keys, values.to_pylist(), texts, *times))
                pending += len(keys) * len(rows.values)
                if pending >= _VALUES_PER_COMMIT:
                    db.commit()
                    pending = 0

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
        """Leave no trace of the keys, even in free pages."""
        with self._connected() as db:
            db.execute("pragma secure_delete = on")
            with db:
                db.executemany(f"delete from {self._table(view)} where entity_key = ?", zip(keys))
            db.execute("pragma wal_checkpoint(truncate)")

    def prepare(self) -> None:
        """Without a write-ahead log, every write stalls the readers. The setting lasts."""
        with self._connected() as db:
            db.execute("pragma journal_mode = wal")

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def _table(self, view: str) -> str:
        return '"' + f"{self._project}_{view}".replace('"', '""') + '"'

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                if self._db is None:
                    uri = f"{self._path.resolve().as_uri()}?mode=rw"
                    self._db = sqlite3.connect(uri, self._timeout, uri=True, check_same_thread=False)
                yield self._db
            except sqlite3.DatabaseError as error:
                self.close()
                raise Unreachable(f"The online store {self._path}: {error}. `tiffin refresh` fills it.") from None


def _times(rows: Encoded) -> tuple[Iterable[Any], ...]:
    created = np.zeros_like(rows.stamps) if rows.created is None else rows.created
    exact = (np.stack([rows.stamps, created], axis=1).view(np.uint64) + np.uint64(_BIAS)).astype(">u8")
    seconds = repeat(None) if rows.created is None else (created // SECOND).tolist()
    return (rows.stamps // SECOND).tolist(), seconds, exact.view("V16").ravel().tolist()


def _stamp(seconds: int, exact: bytes | None) -> int:
    """Feast's own writers set the seconds alone."""
    return max(seconds * SECOND, int.from_bytes((exact or b"")[:8]) - _BIAS)


def _texts(column: pa.Array) -> Iterable[str | None]:
    """Feast also keeps scalars as text, to filter on."""
    if pa.types.is_list(column.type) or column.type == pa.binary():
        return repeat(None)
    return [None if value is None or value != value else str(value) for value in column.to_pylist()]
