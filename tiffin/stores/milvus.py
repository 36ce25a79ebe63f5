"""A Milvus collection for each searchable vector of a view, kept level with its history."""

import logging
import os
import re
import threading
from collections import Counter
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from tiffin.stores.columns import FILTER, METRIC, flagged, to_matrix
from tiffin.stores.found import Unreachable
from tiffin.stores.history import REMOVED, History, Selection
from tiffin.stores.lite import Lite
from tiffin.stores.locks import locked
from tiffin.workspace import Workspace

Filters: TypeAlias = Mapping[str, list[Any] | slice]
"""For each column, the values that it must have one of, or the closed range that it must be in."""

PRIMARY = "tiffin_id"

_LOADED = "tiffin.loaded"
_HUGE = 1e300
_ROWS_PER_CALL = 2048
# Lite searches rows that are not flushed 50 times more slowly, and each flush makes a segment.
_FLUSH_FROM = 256
_UNSAFE = re.compile(r"[^A-Za-z0-9.-]+")
_ESCAPES = re.compile(r"(?:=[0-9a-f]{2})+")


def escape(text: str) -> str:
    """Text as Milvus holds it, with nothing that means anything in a filter: `a b` is `a=20b`."""
    return _UNSAFE.sub(lambda run: "=" + run[0].encode().hex("="), text)


def unescape(text: str) -> str:
    return _ESCAPES.sub(lambda run: bytes.fromhex(run[0].replace("=", "")).decode(), text)


def expression(schema: pa.Schema, filters: Filters) -> str:
    terms = []
    for name, values in filters.items():
        kind = schema.field(name).type
        if isinstance(values, slice):
            low, high = (repr(float(np.clip(bound, -_HUGE, _HUGE))) for bound in (values.start, values.stop))
            terms.append(f"{name} >= {low} and {name} <= {high}")
        elif pa.types.is_list(kind):
            terms.append(" or ".join(f'{name} like "%/{escape(value)}/%"' for value in values))
        else:
            literals = (
                f'"{escape(value)}"' if kind == pa.string() else repr(np.asarray(value, kind.to_pandas_dtype()).item())
                for value in values
            )
            terms.append(f"{name} in [{', '.join(literals)}]")
    return " and ".join(f"({term})" for term in terms)


class Milvus:
    """A workspace's Milvus, connected on first use."""

    def __init__(self, workspace: Workspace) -> None:
        self.config = workspace.config.milvus
        self._folder = workspace.state / "milvus"
        self._lite: Lite | None = None
        self._client: Any = None
        self._uri = self.config.uri
        self._opened: set[str] = set()
        self._unflushed: Counter[str] = Counter()
        self._lock = threading.Lock()

    def collection(self, history: History, column: str) -> str:
        return f"{self.config.prefix}_{history.name}_{column}"

    def call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        """A method of `MilvusClient`. Lite may be slow, as it serves one call at a time, but is never far away."""
        self.start()
        from grpc import RpcError
        from pymilvus import MilvusException

        patience = {"timeout": self.config.timeout_seconds} if self.config.uri else {"retry_times": 2}
        try:
            return getattr(self._connected(), method)(*args, **kwargs, **patience)
        except (MilvusException, RpcError) as error:
            self._opened.clear()
            place = re.sub(r"//.*@", "//", self._uri or "")
            raise Unreachable(f"Milvus at {place}: {getattr(error, 'message', error)}") from None

    def start(self) -> None:
        """Have Lite start in the background."""
        with self._lock:
            if not self.config.uri and not self._lite:
                self._lite = Lite(self._folder)

    def open(self, history: History, column: str) -> str:
        """The name of a collection that is ready to search."""
        name = self.collection(history, column)
        if name not in self._opened:
            self.load(history, column)
        return name

    def load(self, history: History, column: str) -> None:
        """Write the rows that the collection has not had yet."""
        name, turn = self.collection(history, column), history.folder.with_suffix(".milvus")
        turn.touch()
        # Milvus has no conditional write, so loaders take turns.
        with locked(turn), history.reading() as parts:
            if name not in self._opened and not self.call("has_collection", name):
                self._create(history, column)
            since = int(self.call("describe_collection", name)["properties"].get(_LOADED, 0))
            if parts and parts[-1].created > since:
                for changes in history.changes(parts, since):
                    self._write(history, column, changes)
                self.call("alter_collection_properties", name, {_LOADED: str(parts[-1].created)})
            if name not in self._opened:
                self._index(history, column)
                self._opened.add(name)

    def delete(self, history: History, column: str, rows: pa.Table) -> None:
        ids = _ids(history, rows)
        for start in range(0, len(ids), _ROWS_PER_CALL):
            self.call("delete", self.collection(history, column), ids=ids[start : start + _ROWS_PER_CALL])

    def drop(self, history: History, column: str) -> None:
        self._opened.discard(self.collection(history, column))
        self.call("drop_collection", self.collection(history, column))

    def close(self) -> None:
        with self._lock:
            for held in (self._client, self._lite):
                if held:
                    held.close()
            self._client = self._lite = None
            self._opened.clear()

    def _connected(self) -> Any:
        from pymilvus import MilvusClient

        # It logs every failure with a traceback, and then raises it.
        logging.getLogger("pymilvus").setLevel(logging.CRITICAL)
        with self._lock:
            uri = self._lite.uri() if self._lite else self._uri
            if self._client is None or uri != self._uri:
                self._uri, self._client = uri, None
                token = os.environ.get(self.config.token_variable, "")
                # gRPC would send even loopback traffic to the environment's HTTP proxy.
                access = {"grpc_options": {"grpc.enable_http_proxy": 0}} if self._lite else {"token": token}
                self._client = MilvusClient(uri, timeout=self.config.timeout_seconds, dedicated=True, **access)
            return self._client

    def _create(self, history: History, column: str) -> None:
        from pymilvus import DataType, MilvusClient

        schema = MilvusClient.create_schema()
        schema.add_field(PRIMARY, DataType.VARCHAR, is_primary=True, max_length=65_535)
        schema.add_field(column, DataType.FLOAT_VECTOR, dim=history.schema.field(column).type.list_size)
        numbers = {pa.int64(): DataType.INT64, pa.float32(): DataType.DOUBLE}
        for name in filter_columns(history):
            if number := numbers.get(history.schema.field(name).type):
                schema.add_field(name, number)
            else:
                schema.add_field(name, DataType.VARCHAR, max_length=65_535)
        self.call("create_collection", self.collection(history, column), schema=schema, consistency_level="Strong")

    def _index(self, history: History, column: str) -> None:
        """After the first rows are flushed, since Lite builds an index on loading."""
        from pymilvus import MilvusClient

        name = self.collection(history, column)
        if not self.call("list_indexes", name):
            index = MilvusClient.prepare_index_params()
            index.add_index(column, self.config.index, metric_type=metric(history, column))
            self.call("create_index", name, index)
        self.call("load_collection", name)

    def _write(self, history: History, column: str, changes: Selection) -> None:
        name, scalars = self.collection(history, column), filter_columns(history)
        self.delete(history, column, changes.index.filter(changes.index[REMOVED]))
        for piece in changes.present().stream([*scalars, column]):
            for batch in piece.to_batches(_ROWS_PER_CALL):
                vectors = to_matrix(batch[column].cast(history.schema.field(column).type))
                fields = {PRIMARY: _ids(history, batch), column: vectors} | {
                    name: _held(batch[name]) for name in scalars
                }
                self.call(
                    "upsert", name, [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]
                )
        self._unflushed[name] += len(changes.index)
        if self._unflushed[name] >= _FLUSH_FROM:
            del self._unflushed[name]
            self.call("flush", name)


def searched_columns(history: History) -> list[str]:
    return [field.name for field in flagged(history.schema, METRIC)]


def filter_columns(history: History) -> list[str]:
    return list(dict.fromkeys([*history.keys, *(field.name for field in flagged(history.schema, FILTER))]))


def metric(history: History, column: str) -> str:
    return history.schema.field(column).metadata[METRIC].decode()


def _ids(history: History, rows: pa.Table | pa.RecordBatch) -> list[str]:
    return ["/".join(key) for key in zip(*(_held(rows[name]) for name in history.keys), strict=True)]


def _held(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    """A list becomes `/a/b/`, because Lite filters a real array in Python, a row at a time."""
    if pa.types.is_list(column.type):
        return ["".join(f"/{escape(value)}" for value in values) + "/" for values in column.to_pylist()]
    return list(map(escape, column.to_pylist())) if column.type == pa.string() else column.to_pylist()
