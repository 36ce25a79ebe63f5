"""`tiffin training-set`'s TFRecord files: one tf.train.Example per row, one feature per column."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tiffin.errors import TiffinError
from tiffin.files import staged
from tiffin.ranker_tf.datasets import dense, is_dense
from tiffin.stores.columns import whole

ROWS_AT_ONCE = 10_000


def write_records(path: Path, tables: Iterable[pa.Table]) -> int:
    """Returns the number of rows. Values are converted as `load_training_set` describes."""
    rows = 0
    with staged(path) as draft, tf.io.TFRecordWriter(str(draft)) as writer:
        for table in tables:
            for start in range(0, len(table), ROWS_AT_ONCE):
                for record in _examples(table.slice(start, ROWS_AT_ONCE)).numpy():
                    writer.write(record)
            rows += len(table)
    return rows


def _examples(table: pa.Table) -> tf.Tensor:
    """A column at a time, in TensorFlow's own encoder: building messages row by row in Python is many times slower."""
    names = (tf.fill([len(table), 1], name) for name in table.column_names)
    entries = [
        _encode("Features.FeatureEntry", key=name, value=_feature(field, whole(column)))
        for name, field, column in zip(names, table.schema, table.columns, strict=True)
    ]
    return _encode("Example", features=_encode("Features", feature=tf.concat(entries, 1)))[:, 0]


def _feature(field: pa.Field, column: pa.Array) -> tf.Tensor:
    if not is_dense(field.type):
        raise TiffinError(f"Column {field.name} is a {field.type}, which a TFRecord cannot hold. Write Parquet.")
    values = dense(column).reshape(len(column), -1)
    kind = {"f": "Float", "i": "Int64", "O": "Bytes"}[values.dtype.kind]
    return _encode("Feature", **{f"{kind.lower()}_list": _encode(f"{kind}List", value=tf.constant(values))})


def _encode(message: str, **fields: tf.Tensor) -> tf.Tensor:
    """Fields of (rows, repeats) -> (rows, 1) serialised messages"""
    values = list(fields.values())
    sizes = np.tile(np.array([value.shape[1] for value in values], np.int32), (values[0].shape[0], 1))
    return tf.io.encode_proto(sizes, values, list(fields), f"tensorflow.{message}")[:, None]
