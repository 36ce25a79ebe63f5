"""MBGR's retrieval channel: Milvus candidates, joined with the user's own and nearby items and rescored exactly."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tiffin import clock
from tiffin.arrays import Flags, Ints, Texts
from tiffin.errors import TiffinError
from tiffin.features.mbgr_candidates import best_of, gather_candidates
from tiffin.features.mbgr_nearby import Nearby
from tiffin.features.mbgr_score import score_candidates
from tiffin.features.mbgr_terms import ITEMS, TERM_NAMES, Askers, item_positions, position_of
from tiffin.stores import Found, Source, VectorIndex
from tiffin.workspace import Space

MAX_K = 1000
QUERIES_AT_ONCE = 1024
HITS_AT_ONCE = 2_000_000
"""A search has a fixed cost that grows with the catalogue, so it takes more queries than are scored at once."""

ANSWERS = pa.schema(
    {"query": pa.int64(), "item_id": pa.string(), "rank": pa.int64(), "score": pa.float32(), "fallback": pa.bool_()}
)


@dataclass(frozen=True)
class Scope:
    """The items that some queries may be answered with."""

    business: str
    area: str | None = None
    centre: tuple[float, ...] | None = None
    within_km: float = 0.0

    def filters(self) -> dict[str, Any]:
        """For Milvus, which is given the cube around the circle."""
        filters: dict[str, Any] = {"businesses": self.business}
        if self.area is not None:
            filters["area"] = self.area
        for axis, along in zip("xyz", self.centre or (), strict=False):
            filters[axis] = slice(along - self.within_km, along + self.within_km)
        return filters

    def holds(self, items: Found) -> Flags:
        inside = np.ones(len(items.index), bool)
        if self.area is not None:
            inside &= items.take("area") == self.area
        if self.centre is not None:
            inside &= np.linalg.norm(item_positions(items) - self.centre, axis=1) <= self.within_km
        return inside


class Retriever:
    """Answers (user, business) queries from one space. Needs no PyTorch."""

    def __init__(self, space: Space, source: Source, index: VectorIndex, nearby: Nearby | None = None) -> None:
        if "mbgr" not in space.families:
            raise TiffinError(f"Space {space.name} was fitted without MBGR. Run `tiffin fit --only mbgr`.")
        self._source, self._index, self._nearby = source, index, nearby or Nearby.read(space)
        self._depth = space.config.mbgr.candidates

    def recommend(
        self, queries: pa.Table, k: int = 10, *, within_km: float | None = None, same_area: bool = False
    ) -> pa.Table:
        """The best `k` items for each canonical row, by the newest features, as `ANSWERS` in order of query and rank.

        `query` is the row's number and `item_id` the stored key. `fallback` marks a user without clicks, who gets the
        business's popular items. A query has fewer rows only if its scope holds fewer open items.
        """
        if not 1 <= k <= MAX_K:
            raise TiffinError(f"k is {k}; it must be from 1 to {MAX_K}.")
        if within_km is not None and not 0 < within_km <= 1000:
            raise TiffinError(f"The distance is {within_km} km; it must be above 0 and at most 1000.")
        user_id, now = queries["user_id"].to_numpy(), clock.to_micros(clock.now())
        answers, depth = [ANSWERS.empty_table()], self._depth + k
        for scope, rows in _scopes(queries, within_km, same_area, max(HITS_AT_ONCE // depth, QUERIES_AT_ONCE)):
            pieces = [slice(start, start + QUERIES_AT_ONCE) for start in range(0, len(rows), QUERIES_AT_ONCE)]
            business, times = np.full(len(rows), scope.business, object), np.full(len(rows), now)
            askers = [Askers.look_up(self._source, user_id[rows[at]], business[at], times[at]) for at in pieces]
            vectors = np.concatenate([some.search_vectors() for some in askers])
            hits = self._index.search(ITEMS, "vector", vectors, depth, scope.filters()).keys["item_id"]
            answers += [
                self._answer(some, hits[at], rows[at], scope, k) for some, at in zip(askers, pieces, strict=True)
            ]
        return pa.concat_tables(answers).sort_by([("query", "ascending"), ("rank", "ascending")])

    def _answer(self, askers: Askers, hits: Texts, rows: Ints, scope: Scope, k: int) -> pa.Table:
        local = self._nearby.around(askers.user, scope.business)
        candidates = gather_candidates(self._source, askers, scope.business, hits, local)
        candidates = candidates.where(scope.holds(candidates.items))
        scored = score_candidates(askers, candidates.query, candidates.items)
        fallback = askers.user.missing[candidates.query]
        score = np.where(fallback, scored.terms[:, TERM_NAMES.index("popular_30d")], scored.score)
        best, rank = best_of(candidates.query, score, k)
        columns = [rows[candidates.query[best]], candidates.item_id[best], rank, score[best], fallback[best]]
        return pa.table(columns, schema=ANSWERS)


def _scopes(queries: pa.Table, within_km: float | None, same_area: bool, most: int) -> Iterator[tuple[Scope, Ints]]:
    """The rows that share a scope, `most` at a time."""
    columns = ["business", *(["area_id"] if same_area else []), *(["lat", "lon"] if within_km else [])]
    for name in columns:
        if queries[name].null_count:
            raise TiffinError(f"{queries[name].null_count} of the queries have no {name}, which this search needs.")
    frame: pd.DataFrame = queries.select(columns).to_pandas()
    for rows in frame.groupby(columns, sort=False).indices.values():
        first = queries.select(columns).slice(rows[0], 1).to_pylist()[0]
        centre = tuple(position_of(first["lat"], first["lon"]).tolist()) if within_km else None
        scope = Scope(first["business"], first.get("area_id"), centre, within_km or 0.0)
        for start in range(0, len(rows), most):
            yield scope, rows[start : start + most]
