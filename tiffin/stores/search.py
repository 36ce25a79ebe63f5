"""Nearest neighbours among a view's current rows."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiffin.arrays import Flags, Floats, Texts
from tiffin.errors import TiffinError
from tiffin.stores.columns import to_matrix, whole
from tiffin.stores.history import History, Part, histories
from tiffin.stores.milvus import Filters, Milvus, expression, filter_columns, metric, unescape
from tiffin.workspace import Space, Workspace

MAX_K = 16_384
"""Milvus's own limit."""

# Lite spends 75 microseconds on each hit. From this many queries on, one matrix product over the same rows is quicker.
_BATCH_FROM = 32
_QUERIES_PER_CALL = 512
_ROWS_AT_ONCE = 16_384
_SCORES_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Hits:
    """Each is (queries, k), best first. Where there are fewer than k, keys are None and scores -inf."""

    keys: dict[str, Texts]
    scores: Floats


class VectorIndex(AbstractContextManager["VectorIndex"]):
    """Thread-safe. Sees snapshots once they are activated, and hot updates at once."""

    def __init__(self, workspace: Workspace, space: Space) -> None:
        self._milvus = Milvus(workspace)
        self._histories = {history.view: history for history in histories(space)}

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._milvus.close()

    def search(self, view: str, column: str, queries: Floats, k: int, filters: Mapping[str, Any] | None = None) -> Hits:
        """`filters` gives columns a value, a list of values, or `slice(low, high)` with both ends included.

        A list column must contain one of the values.
        """
        history, queries = self._histories[view], np.asarray(queries, np.float32)
        wanted = {
            name: v if isinstance(v, slice) else list(np.array(v, object).flat) for name, v in (filters or {}).items()
        }
        if not 0 < k <= MAX_K:
            raise TiffinError(f"A search can return from 1 to {MAX_K:,} neighbours, not {k:,}.")
        if queries.shape[1:] != (history.schema.field(column).type.list_size,) or not np.isfinite(queries).all():
            raise TiffinError(f"Queries for {view}.{column} must be finite and as wide as its vectors.")
        if unknown := set(wanted) - set(filter_columns(history)):
            raise TiffinError(f"View {view} cannot be filtered on {', '.join(sorted(unknown))}.")
        keys = {name: np.full((len(queries), k), None) for name in history.keys}
        hits = Hits(keys, np.full((len(queries), k), -np.inf, np.float32))
        if len(queries) and all(wanted.values()):
            exhaustive = len(queries) >= _BATCH_FROM and not self._milvus.config.uri
            (_scan if exhaustive else self._ask)(history, column, queries, wanted, hits)
        return hits

    def _ask(self, history: History, column: str, queries: Floats, filters: Filters, hits: Hits) -> None:
        name, k = self._milvus.open(history, column), hits.scores.shape[1]
        options = {
            "anns_field": column,
            "limit": k,
            "filter": expression(history.schema, filters),
            "search_params": {"metric_type": metric(history, column), "params": {"ef": max(2 * k, 256)}},
        }
        for start in range(0, len(queries), _QUERIES_PER_CALL):
            replies = self._milvus.call("search", name, queries[start : start + _QUERIES_PER_CALL], **options)
            for row, reply in enumerate(replies, start):
                hits.scores[row, : len(reply.ids)] = reply.distances
                for keys, values in zip(
                    hits.keys.values(), zip(*(id.split("/") for id in reply.ids), strict=True), strict=False
                ):
                    keys[row, : len(values)] = list(map(unescape, values))


def _scan(history: History, column: str, queries: Floats, filters: Filters, hits: Hits) -> None:
    """Exact search, a piece of the view at a time."""
    cosine, k = metric(history, column) == "COSINE", hits.scores.shape[1]
    queries = _unit(queries) if cosine else queries
    best = np.full(hits.scores.shape, -1)
    pieces, seen = [history.schema.empty_table().select(history.keys)], 0
    with history.reading() as parts:
        for piece in _matching(history, parts, column, filters):
            vectors = to_matrix(piece[column].cast(history.schema.field(column).type))
            vectors = _unit(vectors) if cosine else vectors
            step = max(_SCORES_AT_ONCE // (k + len(piece)), 1)
            for start in range(0, len(queries), step):
                some = slice(start, start + step)
                scores = np.hstack([hits.scores[some], queries[some] @ vectors.T])
                top = np.argpartition(scores, -k, axis=1)[:, -k:]
                earlier = np.take_along_axis(best[some], np.minimum(top, k - 1), axis=1)
                best[some] = np.where(top < k, earlier, seen + top - k)
                hits.scores[some] = np.take_along_axis(scores, top, axis=1)
            pieces.append(piece.select(history.keys))
            seen += len(piece)
    order = np.lexsort([best, -hits.scores], axis=1)
    hits.scores[:] = np.take_along_axis(hits.scores, order, axis=1)
    entities, best = pa.concat_tables(pieces), np.take_along_axis(best, order, axis=1)
    for name, keys in hits.keys.items():
        keys[:] = np.append(entities[name].to_numpy(), np.full(1, None))[best]


def _matching(history: History, parts: list[Part], column: str, filters: Filters) -> Iterator[pa.Table]:
    """The current rows that pass the filters. Short pieces are joined, as each costs every query a merge."""
    held: list[pa.Table] = []
    for rows in history.changes(parts):
        for piece in rows.present().stream([*filter_columns(history), column]):
            for name, values in filters.items():
                piece = piece.filter(_matches(whole(piece[name]), values))
            held.append(piece.select([*history.keys, column]))
            if sum(map(len, held)) >= _ROWS_AT_ONCE:
                yield pa.concat_tables(held)
                held = []
    if held:
        yield pa.concat_tables(held)


def _matches(column: pa.Array, values: list[Any] | slice) -> Flags:
    if isinstance(values, slice):
        numbers = column.to_numpy().astype(np.float64)
        return (values.start <= numbers) & (numbers <= values.stop)
    if not pa.types.is_list(column.type):
        return np.asarray(pc.is_in(column, pa.array(values, column.type)))
    rows = pc.list_parent_indices(column).to_numpy()[_matches(column.flatten(), values)]
    return np.bincount(rows, minlength=len(column)) > 0


def _unit(vectors: Floats) -> Floats:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
