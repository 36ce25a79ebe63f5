"""Which row of a history answers for an entity, now or at a given time."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiffin.arrays import Ints, Times
from tiffin.stores.columns import whole


def micros(column: pa.Array | pa.ChunkedArray) -> Times:
    """Instants of any unit. One without a zone is UTC, as in Feast; a null is 1970."""
    return column.cast(pa.timestamp("us", "UTC"), safe=False).cast(pa.int64()).fill_null(0).to_numpy()


def newest(rows: pa.Table, keys: Sequence[str], order: Sequence[str]) -> pa.Table:
    """For each key, the row that is last by `order`, or by position in a tie. Rows keep their relative order."""
    ranked = np.lexsort(_sort_keys(rows, order))
    ranks = rows.select(keys).append_column("tiffin_rank", [np.argsort(ranked, kind="stable")])
    last = ranks.group_by(list(keys), use_threads=False).aggregate([("tiffin_rank", "max")])["tiffin_rank_max"]
    return rows.take(np.sort(ranked[last.to_numpy()]))


def as_of(rows: pa.Table, keys: Sequence[str], order: Sequence[str], asked: pa.Table, times: Times) -> Ints:
    """For each key in `asked`, the position in `rows` of its newest row at or before its time, or -1.

    `order` starts with the rows' timestamp; the rest of it breaks ties. A null key matches nothing. This is DuckDB's
    ASOF JOIN as one binary search among plain integers, which takes a fraction of the time.
    """
    entities = whole(entity_ids(rows, keys)).dictionary_encode()
    owners = entities.indices.fill_null(-2).to_numpy().astype(np.int64)
    askers = _positions(entity_ids(asked, asked.column_names), entities.dictionary)
    ranked, stride = np.lexsort(_sort_keys(rows, order)), len(rows) + 1
    # By entity and then by rank, after one that no search falls before.
    slots = np.sort(np.append(owners[ranked] * stride + np.arange(len(rows)), -3 * stride))
    ends = askers * stride + np.searchsorted(micros(rows[order[0]])[ranked], times, side="right")
    # Searches in ascending order stay in the processor's cache.
    ascending, last = np.argsort(ends), np.empty_like(ends)
    last[ascending] = slots[np.searchsorted(slots, ends[ascending]) - 1]
    ranks = last - askers * stride
    return np.append(ranked, -1)[np.maximum(ranks, -1)]


def positions_in(rows: pa.Table, among: pa.Table, keys: Sequence[str]) -> Ints:
    """For each of `rows`, the position of its key in `among`, whose keys are distinct, or -1."""
    return _positions(entity_ids(rows, keys), entity_ids(among, keys))


def entity_ids(rows: pa.Table, keys: Sequence[str]) -> pa.ChunkedArray:
    """One text per row that differs whenever the keys do; null if any is."""
    columns = [rows[name].cast(pa.string()) for name in keys]
    lengths = [pc.binary_length(column).cast(pa.string()) for column in columns[1:]]
    return pc.binary_join_element_wise(*lengths, *columns, ":") if lengths else columns[0]


def _positions(ids: pa.ChunkedArray, among: pa.Array | pa.ChunkedArray) -> Ints:
    return pc.index_in(ids, among, skip_nulls=True).fill_null(-1).to_numpy().astype(np.int64)


def _sort_keys(rows: pa.Table, order: Sequence[str]) -> list[Ints]:
    return [rows[name].cast(pa.int64()).fill_null(0).to_numpy() for name in reversed(order)]
