"""Applying a Python function to a column by its distinct values."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from tiffin.arrays import Ints


def distinct(*columns: pa.Array) -> tuple[list[tuple[Any, ...]], Ints]:
    """The distinct rows of `columns`, and the position of each row among them."""
    if len(columns[0]) == 1:  # A request to the service, for which encoding would take ten times as long.
        return [tuple(column[0].as_py() for column in columns)], np.zeros(1, np.int64)
    first, *others = (column.dictionary_encode(null_encoding="encode") for column in columns)
    codes = first.indices.to_numpy().astype(np.int64)
    values = [first.dictionary]
    for other in others:
        width = max(len(other.dictionary), 1)
        pairs = pa.array(codes * width + other.indices.to_numpy()).dictionary_encode()
        left, right = np.divmod(pairs.dictionary.to_numpy(), width)
        values = [*(column.take(left) for column in values), other.dictionary.take(right)]
        codes = pairs.indices.to_numpy().astype(np.int64)
    return list(zip(*(column.to_pylist() for column in values), strict=True)), codes


def map_text(function: Callable[..., str | None], *columns: pa.Array) -> pa.Array:
    """`function` of each row, called once per distinct row."""
    rows, codes = distinct(*columns)
    return pa.array([function(*row) for row in rows], pa.string()).take(codes)
