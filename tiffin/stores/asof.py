"""Which row of a history answers for an entity, now or at a given time."""

from collections.abc import Sequence
from functools import cache

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiffin.arrays import Ints, Times


def micros(column: pa.Array | pa.ChunkedArray) -> Times:
    """Instants of any unit. One without a zone is UTC, as in Feast; a null is 1970."""
    return column.cast(pa.timestamp("us", "UTC"), safe=False).cast(pa.int64()).fill_null(0).to_numpy()


def newest(rows: pa.Table, keys: Sequence[str], order: Sequence[str]) -> pa.Table:
    """For each key, the row that is last by `order`, or by position in a tie. Rows keep their relative order."""
    return rows.take(_newest(rows, keys, order))


def as_of(rows: pa.Table, keys: Sequence[str], order: Sequence[str], asked: pa.Table, times: Times) -> Ints:
    """For each key in `asked`, the position in `rows` of its newest row at or before its time, or -1.

    `order` starts with the rows' timestamp; the rest of it breaks ties. A null key matches nothing.
    """
    positions = _newest(rows, [*keys, order[0]], order)
    names = [f"key{number}" for number in range(len(keys))]
    history = rows.select(keys).take(positions).rename_columns(names)
    history = history.append_column("stamp", [micros(rows[order[0]])[positions]]).append_column("place", [positions])
    questions = asked.rename_columns(names).append_column("stamp", [times])
    questions = questions.append_column("place", [np.arange(len(times))])
    same_key = " and ".join(f"questions.{name} = history.{name}" for name in names)
    with database() as db:
        db.register("history", history)
        db.register("questions", questions)
        matches = db.execute(f"""
            select questions.place as question, history.place as answer
            from questions asof join history on {same_key} and questions.stamp >= history.stamp
        """).fetchnumpy()
    answers = np.full(len(times), -1)
    answers[matches["question"]] = matches["answer"]
    return answers


def positions_in(rows: pa.Table, among: pa.Table, keys: Sequence[str]) -> Ints:
    """For each of `rows`, the position of its key in `among`, whose keys are distinct, or -1."""
    return pc.index_in(entity_ids(rows, keys), entity_ids(among, keys)).fill_null(-1).to_numpy().astype(np.int64)


def entity_ids(rows: pa.Table, keys: Sequence[str]) -> pa.ChunkedArray:
    """One text per row that differs whenever the text keys do; null if any is."""
    lengths = [pc.binary_length(rows[name]).cast(pa.string()) for name in keys[1:]]
    return pc.binary_join_element_wise(*lengths, *rows.select(keys).columns, ":")


def database() -> duckdb.DuckDBPyConnection:
    """A connection of the caller's own. Opening a database takes 10 ms, so all share one."""
    return _shared_database().cursor()


@cache
def _shared_database() -> duckdb.DuckDBPyConnection:
    db = duckdb.connect()
    # DuckDB cannot count an Arrow table, takes it for tiny, and would join it by nested loops.
    db.execute("set global asof_loop_join_threshold = 0")
    return db


def _newest(rows: pa.Table, keys: Sequence[str], order: Sequence[str]) -> Ints:
    ranked = np.lexsort([rows[name].cast(pa.int64()).fill_null(0).to_numpy() for name in reversed(order)])
    ranks = np.empty_like(ranked)
    ranks[ranked] = np.arange(len(rows))
    last = rows.select(keys).append_column("tiffin_rank", [ranks]).group_by(list(keys), use_threads=False)
    return np.sort(ranked[last.aggregate([("tiffin_rank", "max")])["tiffin_rank_max"].to_numpy()])
