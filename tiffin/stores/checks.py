"""What rows must pass before any store sees them."""

import re

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiffin.errors import TiffinError
from tiffin.stores.asof import entity_ids
from tiffin.stores.columns import KEYS, feature_fields, key_names, whole
from tiffin.stores.history import BOOKKEEPING

MAX_KEY_BYTES = 16_384
"""Escaped, a key this long still fits Milvus's 65,535 bytes."""

_NAME = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")


def view_schema(view: str, table: pa.Table) -> pa.Schema:
    """The schema of a new view: `table`'s, with each column in the one type of its kind that the stores hold."""
    for name in (view, *table.column_names):
        if not _NAME.fullmatch(name) or name in BOOKKEEPING:
            raise TiffinError(f'View {view}: "{name}" is reserved, or is not lower-case words joined by underscores.')
    if not key_names(table.schema) or not feature_fields(table.schema):
        raise TiffinError(f"View {view} needs a feature and one of the keys {', '.join(KEYS)}.")
    return pa.schema(field.with_type(_stored_type(view, field)).with_nullable(True) for field in table.schema)


def checked(view: str, table: pa.Table, schema: pa.Schema) -> pa.Table:
    """`table` in `schema`, or an error that names what is wrong with it."""
    if sorted(table.column_names) != sorted(schema.names):
        raise TiffinError(f"View {view} has columns {schema.names}, but these rows have {table.column_names}.")
    for field in schema:
        given = table.schema.field(field.name)
        if len(table) and (kind := _stored_type(view, given)) != field.type:
            raise TiffinError(f"View {view}, column {field.name}: expected {_said(field.type)}, got {_said(kind)}.")
    if not len(table):
        return schema.empty_table()
    table = table.select(schema.names).cast(schema).combine_chunks()
    for name in schema.names:
        _check_values(view, table, name)
    key_bytes = sum(pc.binary_length(table[name]).to_numpy() for name in key_names(schema))
    if (longest := np.max(key_bytes)) > MAX_KEY_BYTES:
        raise TiffinError(f"View {view} has an ID of {longest:,} bytes. The limit is {MAX_KEY_BYTES:,}.")
    return table


def check_distinct(view: str, table: pa.Table) -> None:
    keys = key_names(table.schema)
    counts = entity_ids(table, keys).value_counts()
    if len(counts) < len(table):
        repeated = counts.field("values")[int(np.argmax(counts.field("counts")))]
        row = pc.index(entity_ids(table, keys), repeated).as_py()
        raise TiffinError(f"View {view} has more than one row for {_entity(table, row)}.")


def without_users(table: pa.Table, erased: frozenset[str]) -> pa.Table:
    return table.filter(spared(table, erased)) if erased and "user_id" in table.column_names else table


def spared(table: pa.Table, erased: frozenset[str]) -> pa.ChunkedArray:
    """Flags the rows whose user is not among the digests `erased`."""
    with duckdb.connect() as db:
        digests = db.from_arrow(table.select(["user_id"])).select("sha256(user_id)").to_arrow_table()[0]
    return pc.invert(pc.is_in(digests, pa.array(erased, digests.type)))


def _check_values(view: str, table: pa.Table, name: str) -> None:
    column = whole(table[name])
    nested = pa.types.is_nested(column.type)
    values = column.flatten() if nested else column
    if column.null_count:
        row, fault = pc.index(column.is_null(), True).as_py(), "is null"
    elif values.null_count or (pa.types.is_floating(values.type) and not np.isfinite(values.to_numpy()).all()):
        bad = pc.invert(pc.is_finite(values).fill_null(False)) if values.type == pa.float32() else values.is_null()
        row, fault = pc.index(bad, True).as_py(), "holds NaN, an infinity or a null"
        row = pc.list_parent_indices(column)[row].as_py() if nested else row
    else:
        return
    raise TiffinError(f"View {view}, column {name}: the value for {_entity(table, row)} {fault}.")


def _stored_type(view: str, field: pa.Field) -> pa.DataType:
    kind = field.type
    listed = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    value = kind.value_type if listed else kind
    if value in (pa.string(), pa.large_string(), pa.string_view()):
        value = pa.string()
    elif pa.types.is_floating(value):
        value = pa.float32()
    elif pa.types.is_integer(value) or pa.types.is_boolean(value):
        value = pa.int64()
    else:
        raise TiffinError(f"View {view}, column {field.name}: {kind} is not a number, a text or a list of them.")
    if field.name in KEYS and (listed or value != pa.string()):
        raise TiffinError(f"View {view}, column {field.name}: a key must be text, not {kind}.")
    if pa.types.is_fixed_size_list(kind):
        if not kind.list_size:
            raise TiffinError(f"View {view}, column {field.name}: a vector cannot have width 0.")
        return pa.list_(value, kind.list_size)
    return pa.list_(value) if listed else value


def _said(kind: pa.DataType) -> str:
    return f"vectors of width {kind.list_size}" if pa.types.is_fixed_size_list(kind) else str(kind)


def _entity(table: pa.Table, row: int) -> str:
    return ", ".join(f"{name} {table[name][row].as_py()!r}" for name in key_names(table.schema))
