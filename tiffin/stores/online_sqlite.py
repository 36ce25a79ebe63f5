"""Bulk writes and quick reads of Feast's SQLite tables."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiffin.clock import SECOND
from tiffin.stores.encoding import Encoded, ahead, bytes_of
from tiffin.stores.found import Unreachable

# Less would write the same index pages again and again; more would keep other writers waiting.
_VALUES_PER_COMMIT, _BYTES_PER_COMMIT = 250_000, 64 << 20
_ROWS_PER_SLICE, _VALUES_PER_STATEMENT = 2048, 256
_KEYS_PER_QUERY = 900
_MAPPED_BYTES = 1 << 40
_BIAS = 2**63
_SHARED = ("entity_key", "event_ts", "created_ts", "vector_value")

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
            _blank_index(db, self._table(view), self._table(f"{view}_ek"))
            for rows in ahead(_transactions(batches)):
                with db:
                    self._upsert(db, view, rows)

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

    def _upsert(self, db: sqlite3.Connection, view: str, rows: pa.Table) -> None:
        names = tuple(rows.column_names)
        step = max(1, _VALUES_PER_STATEMENT // sum(name.startswith("value:") for name in names))
        # In the order of the keys, in which SQLite indexes them three times as fast.
        order = pc.sort_indices(rows["entity_key"])
        for first in range(0, len(order), _ROWS_PER_SLICE // step * step):
            batch = rows.take(order[first : first + _ROWS_PER_SLICE // step * step])
            values = np.stack([column.to_numpy(zero_copy_only=False) for column in batch.columns], axis=1, dtype=object)
            for start in range(0, len(values), step):
                some = values[start : start + step]
                db.execute(_statement(self._table(view), names, len(some)), some.ravel().tolist())

    def _table(self, view: str) -> str:
        return '"' + f"{self._project}_{view}".replace('"', '""') + '"'

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                if self._db is None:
                    uri = f"{self._path.resolve().as_uri()}?mode=rw"
                    self._db = sqlite3.connect(uri, self._timeout, uri=True, check_same_thread=False)
                    # A plain read would copy all of each page that it touches.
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


def _blank_index(db: sqlite3.Connection, table: str, index: str) -> None:
    """Feast indexes the entity key, as the primary key already does. An empty index stops it from doing so again."""
    if any(
        f'"{name}"' == index and not partial for _, name, _, _, partial in db.execute(f"pragma index_list({table})")
    ):
        db.executescript(
            f"begin immediate; drop index {index}; create index {index} on {table} (entity_key) where 0; commit"
        )


@lru_cache(maxsize=128)
def _statement(table: str, columns: tuple[str, ...], entities: int) -> str:
    """Feast has a row per entity and feature. What an entity's rows share is bound once, since binding is slow."""
    features = sorted(name.removeprefix("value:") for name in columns if name.startswith("value:"))
    rows = []
    for entity in range(entities):
        places = {name: f"?{number}" for number, name in enumerate(columns, entity * len(columns) + 1)}
        for feature in features:
            bound = (places.get(name, "null") for name in (*_SHARED, f"value:{feature}", f"text:{feature}"))
            rows.append("('{}', {})".format(feature.replace("'", "''"), ", ".join(bound)))
    # With "or rollback", SQLite keeps no copy of each page in order to undo the one statement.
    insert = f"insert or rollback into {table} (feature_name, {', '.join(_SHARED)}, value, value_text)"
    return f"{insert} values {', '.join(rows)} {_UNLESS_OLDER}"


def _transactions(batches: Iterable[Encoded]) -> Iterator[pa.Table]:
    pending, values, size = [], 0, 0
    for rows in batches:
        pending.append(_by_entity(rows))
        values, size = values + len(rows.keys) * len(rows.values), size + pending[-1].nbytes
        if values >= _VALUES_PER_COMMIT or size >= _BYTES_PER_COMMIT:
            gathered, pending, values, size = pa.concat_tables(pending).combine_chunks(), [], 0, 0
            yield gathered
    if values:
        yield pa.concat_tables(pending).combine_chunks()


def _by_entity(rows: Encoded) -> pa.Table:
    created = np.zeros_like(rows.stamps) if rows.created is None else rows.created
    exact = (np.stack([rows.stamps, created], axis=1).view(np.uint64) + np.uint64(_BIAS)).astype(">u8")
    columns = {
        "entity_key": rows.keys,
        "event_ts": rows.stamps // SECOND,
        "vector_value": bytes_of(exact.view("V16").ravel()),
    }
    if rows.created is not None:
        columns["created_ts"] = created // SECOND
    for name, column in rows.columns.items():
        columns[f"value:{name}"] = rows.values[name]
        if not (pa.types.is_list(column.type) or column.type == pa.binary()):
            columns[f"text:{name}"] = _as_text(column)
    return pa.table(columns)


def _stamp(seconds: int, exact: bytes | None) -> int:
    """Feast's own writers set the seconds alone."""
    return max(seconds * SECOND, int.from_bytes((exact or b"")[:8]) - _BIAS)


def _as_text(column: pa.Array) -> pa.Array:
    """Feast also keeps scalars as Python prints them, to filter on."""
    if column.type == pa.string() or pa.types.is_integer(column.type):
        return column.cast(pa.string())
    texts = [None if value is None or value != value else str(value) for value in column.to_pylist()]
    return pa.array(texts, pa.string())
