"""A file from `tiffin training-set` as a tf.data pipeline."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

from tiffin.errors import TiffinError
from tiffin.stores.columns import whole

_RECORD_TYPES = {"float_list": tf.float32, "int64_list": tf.int64, "bytes_list": tf.string}


def load_training_set(
    path: str | Path,
    label: str | None = None,
    columns: Collection[str] | None = None,
    batch_size: int = 512,
    shuffle: int = 0,
    seed: int = 0,
) -> tf.data.Dataset:
    """Batches of a dict of `columns`, by default all, paired with the `label` column as float32 if one is named.

    The file is streamed in its own order, or shuffled within windows of `shuffle` rows. Numbers are float32 or int64,
    times are microseconds since 1970, the rest is text, and a null is 0 or "".
    """
    path = Path(path)
    parquet = path.suffix == ".parquet"
    specs = _parquet_specs(path) if parquet else _record_specs(path)
    wanted = [*(specs if columns is None else columns), *([] if label is None else [label])]
    if absent := [name for name in wanted if name not in specs]:
        raise TiffinError(f"{path} has no column {absent[0]}. It has: {', '.join(specs)}.")
    read = _parquet_batches if parquet else _record_batches
    batches = read(path, {name: specs[name] for name in wanted}, batch_size, shuffle, seed)
    return (batches if label is None else batches.map(lambda batch: _labelled(batch, label))).prefetch(2)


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


def _labelled(columns: dict[str, tf.Tensor], label: str) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
    labels = columns[label]
    if labels.dtype == tf.string:
        # A CSV file's columns pass through as text.
        labels = tf.strings.regex_replace(tf.strings.regex_replace(labels, "(?i)^true$", "1"), "(?i)^(false)?$", "0")
        labels = tf.strings.to_number(labels)
    return {name: values for name, values in columns.items() if name != label}, tf.cast(labels, tf.float32)


def _parquet_specs(path: Path) -> dict[str, tf.TensorSpec]:
    """Without the nested columns that have no fixed shape."""
    empty = {field.name: dense(pa.array([], field.type)) for field in pq.read_schema(path) if is_dense(field.type)}
    return {
        name: tf.TensorSpec((None, *values.shape[1:]), tf.string if values.dtype == object else values.dtype)
        for name, values in empty.items()
    }


def _parquet_batches(
    path: Path, specs: dict[str, tf.TensorSpec], batch_size: int, shuffle: int, seed: int
) -> tf.data.Dataset:
    random = np.random.default_rng(seed)

    def batches() -> Iterator[dict[str, Any]]:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            for window in file.iter_batches(batch_size * max(shuffle // batch_size, 1), columns=list(specs)):
                rows = window.take(random.permutation(len(window))) if shuffle else window
                arrays = {name: dense(whole(rows[name])) for name in specs}
                for start in range(0, len(rows), batch_size):
                    yield {name: values[start : start + batch_size] for name, values in arrays.items()}

    return tf.data.Dataset.from_generator(batches, output_signature=specs)


def _record_specs(path: Path) -> dict[str, tf.TensorSpec]:
    if not path.stat().st_size:
        raise TiffinError(f"{path} has no rows.")
    first = tf.train.Example.FromString(next(iter(tf.data.TFRecordDataset(str(path)))).numpy())
    specs = {}
    for name, feature in sorted(first.features.feature.items()):
        kind = feature.WhichOneof("kind")
        width = len(getattr(feature, kind).value)
        specs[name] = tf.TensorSpec((None, width) if width > 1 else (None,), _RECORD_TYPES[kind])
    return specs


def _record_batches(
    path: Path, specs: dict[str, tf.TensorSpec], batch_size: int, shuffle: int, seed: int
) -> tf.data.Dataset:
    records = tf.data.TFRecordDataset(str(path))
    records = records.shuffle(shuffle, seed) if shuffle else records
    features = {name: tf.io.FixedLenFeature(spec.shape[1:], spec.dtype) for name, spec in specs.items()}
    return records.batch(batch_size).map(lambda batch: tf.io.parse_example(batch, features))
