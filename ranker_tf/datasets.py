"""A file from `tiffin training-set` as a tf.data pipeline."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

from tiffin.errors import TiffinError
from tiffin.stores.columns import whole

ROWS_AT_ONCE = 8192


def load_training_set(
    path: str | Path, label: str | None = None, batch_size: int = 512, shuffle: int = 0, seed: int = 0
) -> tf.data.Dataset:
    """Batches of a dict of columns, paired with the `label` column as float32 if one is named.

    The file is streamed, in its own order unless `shuffle` gives the rows of a shuffle buffer. Numbers are float32 or
    int64, times are microseconds since 1970, the rest is text, and a null is 0 or "".
    """
    path = Path(path)
    read = _parquet_batches if path.suffix == ".parquet" else _record_batches
    batches = read(path)
    if label is not None and label not in batches.element_spec:
        raise TiffinError(f"{path} has no column {label}. It has: {', '.join(batches.element_spec)}.")
    batches = batches.unbatch().shuffle(shuffle, seed).batch(batch_size) if shuffle else batches.rebatch(batch_size)
    if label is not None:
        batches = batches.map(lambda columns: _labelled(columns, label))
    return batches.prefetch(2)


def _labelled(columns: dict[str, tf.Tensor], label: str) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
    labels = columns[label]
    if labels.dtype == tf.string:
        # A CSV file's columns pass through as text.
        labels = tf.strings.regex_replace(tf.strings.regex_replace(labels, "(?i)^true$", "1"), "(?i)^(false)?$", "0")
        labels = tf.strings.to_number(labels)
    return {name: values for name, values in columns.items() if name != label}, tf.cast(labels, tf.float32)


def _parquet_batches(path: Path) -> tf.data.Dataset:
    empty = _arrays(pq.read_schema(path).empty_table())

    def batches() -> Iterator[dict[str, Any]]:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield from map(_arrays, file.iter_batches(ROWS_AT_ONCE, columns=list(empty)))

    specs = {
        name: tf.TensorSpec((None, *values.shape[1:]), tf.string if values.dtype == object else values.dtype)
        for name, values in empty.items()
    }
    return tf.data.Dataset.from_generator(batches, output_signature=specs)


def _arrays(rows: pa.Table | pa.RecordBatch) -> dict[str, Any]:
    """Without the nested columns that have no fixed shape."""
    kept = (field.name for field in rows.schema if is_dense(field.type))
    return {name: dense(whole(rows[name])) for name in kept}


def is_dense(kind: pa.DataType) -> bool:
    return not pa.types.is_nested(kind.value_type if pa.types.is_fixed_size_list(kind) else kind)


def dense(column: pa.Array) -> Any:
    """As one of the three types that a tf.train.Example has: (rows,), or (rows, width) for vectors."""
    kind = column.type
    if pa.types.is_fixed_size_list(kind):
        return dense(column.fill_null([None] * kind.list_size).flatten()).reshape(len(column), kind.list_size)
    if pa.types.is_timestamp(kind):
        column = column.cast(pa.timestamp("us", kind.tz), safe=False).cast(pa.int64())
    if pa.types.is_floating(kind):
        return column.cast(pa.float32(), safe=False).fill_null(0).to_numpy()
    if pa.types.is_boolean(kind) or (pa.types.is_integer(column.type) and kind != pa.uint64()):
        return column.cast(pa.int64()).fill_null(0).to_numpy()
    return column.cast(pa.string()).fill_null("").to_numpy(zero_copy_only=False)


def _record_batches(path: Path) -> tf.data.Dataset:
    records = tf.data.TFRecordDataset(str(path))
    if not path.stat().st_size:
        raise TiffinError(f"{path} has no rows.")
    types = {"float_list": tf.float32, "int64_list": tf.int64, "bytes_list": tf.string}
    specs = {}
    for name, feature in sorted(tf.train.Example.FromString(next(iter(records)).numpy()).features.feature.items()):
        kind = feature.WhichOneof("kind")
        width = len(getattr(feature, kind).value)
        specs[name] = tf.io.FixedLenFeature([width] if width > 1 else [], types[kind])
    return records.batch(ROWS_AT_ONCE).map(lambda batch: tf.io.parse_example(batch, specs))
