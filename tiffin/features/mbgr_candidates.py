"""The items worth scoring exactly for a query, in retrieval and in validation alike."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from tiffin.arrays import Flags, Floats, Ints, Texts
from tiffin.features.mbgr_terms import ITEMS, Askers
from tiffin.stores import Found, Source


@dataclass(frozen=True)
class Candidates:
    """Distinct (query, item) pairs, ordered by query and then by item ID."""

    query: Ints
    item_id: Texts
    items: Found

    def where(self, keep: Flags | Ints) -> Self:
        items = self.items.at(self.items.index[keep])
        return replace(self, query=self.query[keep], item_id=self.item_id[keep], items=items)


def best_of(query: Ints, score: Floats, k: int) -> tuple[Ints, Ints]:
    """Each query's `k` best entries in order, and their ranks from 1. `query` ascends, and ties go to the earlier."""
    sizes = np.bincount(query)
    table = np.full((len(sizes), sizes.max(initial=k)), -np.inf, score.dtype)
    table[np.arange(table.shape[1]) < sizes[:, None]] = score
    # Sorting is the slow part, so only those that reach their query's k-th score are sorted.
    chosen = np.flatnonzero(score >= np.partition(table, -k, axis=1)[:, -k].repeat(sizes))
    chosen = chosen[np.lexsort((-score[chosen], query[chosen]))]
    query = query[chosen]
    rank = np.arange(len(chosen)) - query.searchsorted(query) + 1
    return chosen[rank <= k], rank[rank <= k]


def gather_candidates(source: Source, askers: Askers, business: str, *found: Texts) -> Candidates:
    """Join `found` with the user's history, its neighbours and the business's popular items; keep what is on offer.

    The queries share one business and one time. Each of `found` is (queries, n), padded with None.
    """
    parts = [
        *((np.arange(len(ids)).repeat(ids.shape[1]), ids.ravel()) for ids in found),
        _unroll(askers.user, "seen_id", askers.user.index),
        _unroll(askers.user_business, "near_id", askers.user_business.index),
        _unroll(askers.business, "popular_id", askers.business.index),
    ]
    query = np.concatenate([query for query, _ in parts])
    number, ids = pd.factorize(np.concatenate([ids for _, ids in parts]), sort=True)
    items = source.lookup(ITEMS, askers.times[:1].repeat(len(ids)), item_id=ids)
    item, offered_in = _unroll(items, "businesses", items.index)
    keep = np.isin(number, item[offered_in == business])
    pairs = np.sort(query[keep] * len(ids) + number[keep])
    query, number = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], max(len(ids), 1))
    return Candidates(query, ids[number], items.at(items.index[number]))


def _unroll(found: Found, name: str, rows: Ints) -> tuple[Ints, Texts]:
    """Every entry of the rows' lists, with the position in `rows` that it belongs to."""
    listed, present = found.lists[name], np.flatnonzero(rows >= 0)
    starts = listed.offsets[rows[present]]
    sizes = listed.offsets[rows[present] + 1] - starts
    return present.repeat(sizes), listed.values[
        (starts - sizes.cumsum() + sizes).repeat(sizes) + np.arange(sizes.sum())
    ]
