"""A view is described by its Arrow schema alone: which columns are keys, and which go to Milvus."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from tiffin.arrays import Floats, Ints
from tiffin.stores.found import Found, Ragged

KEYS = ("area_id", "business", "context_id", "item_id", "user_id")
"""Feast's entity keys, in the order in which Feast serialises them."""

TIMESTAMP = "event_timestamp"

METRIC = b"tiffin.metric"
FILTER = b"tiffin.filter"

_NUMBERS = {"f": np.float32, "i": np.int64, "u": np.int64, "b": np.int64}


def vectors(matrix: Floats) -> pa.Array:
    """(rows, width) -> fixed_size_list<float32>"""
    return pa.FixedSizeListArray.from_arrays(np.ascontiguousarray(matrix, np.float32).ravel(), matrix.shape[1])


def ragged(values: Any, offsets: Ints) -> pa.Array:
    """A list column whose row `i` is `values[offsets[i]:offsets[i + 1]]`."""
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), _column(values))


def view_table(**columns: Any) -> pa.Table:
    """A view from NumPy arrays, lists, `Ragged` or Arrow arrays. Numbers become float32 or int64; matrices, vectors."""
    return pa.table({name: _column(values) for name, values in columns.items()})


def searchable(
    table: pa.Table, metrics: Mapping[str, Literal["COSINE", "IP"]], filters: Sequence[str] = ()
) -> pa.Table:
    """Flag vector columns for Milvus, and the scalar or text-list columns that searches filter on.

    Keys can always be filtered on.
    """
    flags = {name: {METRIC: metric} for name, metric in metrics.items()} | {name: {FILTER: "1"} for name in filters}
    schema = table.schema
    for name, flag in flags.items():
        schema = schema.set(schema.get_field_index(name), schema.field(name).with_metadata(flag))
    return pa.Table.from_arrays(table.columns, schema=schema)


def key_names(schema: pa.Schema) -> list[str]:
    return [name for name in KEYS if name in schema.names]


def sort_key(schema: pa.Schema) -> str:
    """The key by which a view's rows are ordered on disk: the one that is likely to have the most values."""
    return key_names(schema)[-1]


def feature_fields(schema: pa.Schema) -> list[pa.Field]:
    return [field for field in schema if field.name not in KEYS]


def flagged(schema: pa.Schema, flag: bytes) -> list[pa.Field]:
    return [field for field in schema if flag in (field.metadata or {})]


def to_matrix(column: pa.Array | pa.ChunkedArray) -> Floats:
    """fixed_size_list<float32> -> (rows, width)"""
    return whole(column).flatten().to_numpy().reshape(len(column), column.type.list_size)


def to_found(rows: pa.Table, index: Ints) -> Found:
    """Every column of `rows`, keys included, as NumPy arrays."""
    columns, lists = {}, {}
    for name, chunks in zip(rows.column_names, rows.columns, strict=True):
        column = whole(chunks)
        if pa.types.is_fixed_size_list(column.type):
            columns[name] = to_matrix(column)
        elif pa.types.is_list(column.type):
            offsets = column.offsets.to_numpy().astype(np.int64)
            lists[name] = Ragged(column.flatten().to_numpy(zero_copy_only=False), offsets - offsets[0])
        else:
            columns[name] = (column.cast(pa.int64()) if name == TIMESTAMP else column).to_numpy(zero_copy_only=False)
    return Found(columns, lists, index)


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A column in one piece, copied only if it has several."""
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _column(values: Any) -> pa.Array:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return whole(values)
    if isinstance(values, Ragged):
        return ragged(values.values, values.offsets)
    if isinstance(values, list) and values and isinstance(values[0], str):
        return pa.array(values, pa.string())
    array = np.asarray(values)
    if array.ndim == 2:
        return vectors(array)
    if array.dtype.kind in _NUMBERS:
        return pa.array(array.astype(_NUMBERS[array.dtype.kind], copy=False))
    return pa.array(array, pa.string())
