"""Feast's online bytes, made a column at a time where Feast makes a protobuf message per value."""

import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from feast import ValueType
from feast.protos.feast.types.Value_pb2 import Value
from feast.type_map import python_values_to_proto_values

from tiffin.arrays import Ints, Times
from tiffin.stores.columns import whole
from tiffin.stores.found import Ragged

T = TypeVar("T")

_SCALARS = {
    "BYTES": pa.binary(),
    "STRING": pa.string(),
    "INT32": pa.int32(),
    "INT64": pa.int64(),
    "DOUBLE": pa.float64(),
    "FLOAT": pa.float32(),
    "BOOL": pa.bool_(),
}
VALUE_TYPES = {ValueType[name]: kind for name, kind in _SCALARS.items()} | {
    ValueType[f"{name}_LIST"]: pa.list_(kind) for name, kind in _SCALARS.items()
}

_STRING = ValueType.STRING.value

# Protobuf's wire types.
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


@dataclass(frozen=True)
class Encoded:
    """Rows on their way to an online store. A null is an empty value, which Feast reads as None."""

    keys: pa.Array
    values: dict[str, pa.Array]
    columns: dict[str, pa.Array]
    """The values before encoding."""
    stamps: Times
    created: Times | None


def encode(
    rows: pa.Table,
    keys: Mapping[str, ValueType],
    features: Mapping[str, ValueType],
    stamps: Times,
    created: Times | None,
) -> Encoded:
    columns = {name: whole(rows[name]).cast(VALUE_TYPES[kind]) for name, kind in features.items()}
    values = {name: encode_values(columns[name], kind) for name, kind in features.items()}
    return Encoded(encode_keys(rows, keys), values, columns, stamps, created)


def ahead(batches: Iterable[T]) -> Iterator[T]:
    """Read and encode the next batch while the caller writes this one."""
    batches = iter(batches)
    with ThreadPoolExecutor(1) as reader:
        upcoming = reader.submit(next, batches, None)
        while (batch := upcoming.result()) is not None:
            upcoming = reader.submit(next, batches, None)
            yield batch


def encode_keys(rows: pa.Table, keys: Mapping[str, ValueType]) -> pa.Array:
    """Entity keys, in Feast's serialisation version 3."""
    pieces: list[Any] = [key_prefix(sorted(keys))]
    for name, kind in sorted(keys.items()):
        column = whole(rows[name]).cast(VALUE_TYPES[kind])
        data = bytes_of(column.to_numpy()) if pa.types.is_integer(column.type) else column.cast(pa.binary())
        pieces += [struct.pack("<I", kind.value), bytes_of(pc.binary_length(data).to_numpy()), data]
    return _concatenated(*pieces)


def key_prefix(names: Sequence[str]) -> bytes:
    return struct.pack("<I", len(names)) + b"".join(map(text_key, names))


def text_key(text: str) -> bytes:
    """One text of an entity key. For the few keys of a request, this is quicker than `encode_keys`."""
    data = text.encode()
    return struct.pack("<II", _STRING, len(data)) + data


def encode_values(column: pa.Array, kind: ValueType) -> pa.Array:
    """Serialised `feast.types.Value` messages, whose field numbers are the value types'."""
    if not pa.types.is_list(column.type):
        missing = column.is_null(nan_is_null=True)
        return pc.if_else(missing, b"", _fields(kind.value, column))
    items, offsets = column.flatten(), np.cumsum(np.append(0, pc.list_value_length(column).fill_null(0)))
    if items.null_count:
        messages = python_values_to_proto_values(column.to_numpy(zero_copy_only=False), kind)
        return pa.array([message.SerializeToString() for message in messages], pa.binary())
    if items.type in (pa.string(), pa.binary()):
        inner = _grouped(_fields(1, items), offsets)
    else:
        floating = pa.types.is_floating(items.type)
        packed = (
            _binary(items.to_numpy(), offsets * items.type.byte_width)
            if floating
            else _grouped(_varints(items), offsets)
        )
        inner = _delimited(1, packed)
        if not np.diff(offsets).all():
            inner = pc.if_else(np.diff(offsets) == 0, b"", inner)
    values = _delimited(kind.value, inner)
    return pc.if_else(column.is_null(), b"", values) if column.null_count else values


def encode_timestamps(seconds: Ints, nanos: Ints, created: Times | None) -> pa.Array:
    """`google.protobuf.Timestamp` messages. The created time is a third field, which Feast's readers pass over."""
    numbers = [seconds, nanos] if created is None else [seconds, nanos, created]
    return _concatenated(*(pc.if_else(n == 0, b"", _fields(field, pa.array(n))) for field, n in enumerate(numbers, 1)))


def decoder(kind: pa.DataType) -> Callable[[Sequence[bytes]], Any]:
    """What turns values of one of Tiffin's columns into an array, or `Ragged`.

    A list's floats are the last bytes of its message, as they lie in memory.
    """
    nested = pa.types.is_nested(kind)
    field, dtype = _DECODED[kind.value_type if nested else kind]
    read = attrgetter(f"{field}_list_val.val" if nested else f"{field}_val")
    if not nested:
        return lambda values: np.array([read(Value.FromString(value)) for value in values], dtype)

    def lists(values: Sequence[bytes]) -> Ragged:
        items, offsets = [], [0]
        for value in values:
            items += read(Value.FromString(value))[:]
            offsets.append(len(items))
        return Ragged(np.array(items, dtype), np.array(offsets))

    def float_lists(values: Sequence[bytes]) -> Ragged:
        packed, offsets = bytearray(), [0]
        for value in values:
            packed += value[len(value) - 4 * len(read(Value.FromString(value))) :]
            offsets.append(len(packed) // 4)
        return Ragged(np.frombuffer(packed, dtype), np.array(offsets))

    if not pa.types.is_fixed_size_list(kind):
        return float_lists if dtype is np.float32 else lists
    width = kind.list_size
    if dtype is np.float32:
        return lambda values: np.ndarray((len(values), width), dtype, b"".join([row[-4 * width :] for row in values]))
    return lambda values: lists(values).values.reshape(-1, width)


_DECODED = {pa.float32(): ("float", np.float32), pa.int64(): ("int64", np.int64), pa.string(): ("string", object)}


def _fields(number: int, column: pa.Array) -> pa.Array:
    if column.type in (pa.string(), pa.binary()):
        return _delimited(number, column.cast(pa.binary()).fill_null(b""))
    if pa.types.is_floating(column.type):
        wire = _FIXED32 if column.type == pa.float32() else _FIXED64
        return _concatenated(_tag(number, wire), bytes_of(column.to_numpy(zero_copy_only=False)))
    return _concatenated(_tag(number, _VARINT), _varints(column))


def _delimited(number: int, payloads: pa.Array) -> pa.Array:
    return _concatenated(_tag(number, _DELIMITED), _varints(pc.binary_length(payloads)), payloads)


def _tag(number: int, wire: int) -> bytes:
    tag = number << 3 | wire
    return bytes([tag] if tag < 128 else [tag & 127 | 128, tag >> 7])


def _varints(column: pa.Array) -> pa.Array:
    """Seven bits to a byte, lowest first, with the top bit set on all but the last."""
    numbers = column.cast(pa.int64()).fill_null(0).to_numpy().view(np.uint64)
    widest = max(1, -(-int(numbers.max(initial=0)).bit_length() // 7))
    rests = numbers[:, None] >> np.arange(0, 7 * widest, 7, dtype=np.uint64)
    used = rests > 0
    used[:, 0] = True
    septets = (rests & 127).astype(np.uint8) | (rests > 127).astype(np.uint8) << 7
    return _binary(septets[used], np.append(0, np.cumsum(used.sum(axis=1))))


def bytes_of(numbers: Any) -> pa.Array:
    return _binary(numbers, np.arange(len(numbers) + 1) * numbers.itemsize)


def _binary(data: Any, offsets: Ints) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def _grouped(pieces: pa.Array, offsets: Ints) -> pa.Array:
    return pc.binary_join(pa.ListArray.from_arrays(offsets.astype(np.int32), pieces), b"")


def _concatenated(*pieces: Any) -> pa.Array:
    return pc.binary_join_element_wise(*pieces, b"")
