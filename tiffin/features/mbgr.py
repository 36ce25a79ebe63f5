"""MBGR's inputs to the ranker."""

import numpy as np

from tiffin.arrays import Ints, Texts
from tiffin.features.batch import Batch, Features
from tiffin.features.mbgr_score import score_candidates
from tiffin.features.mbgr_terms import ITEMS, TERM_NAMES, TERMS, Askers
from tiffin.stores import Source

_PASSED_ON = {
    kind: np.array([TERM_NAMES.index(name) for name in TERMS[kind]])
    for kind in ("dense", "neighbour", "group", "place")
}
"""The terms that the counts family does not give the ranker already."""


def mbgr_features(batch: Batch, source: Source) -> Features:
    """The user-item score and its terms, the item's BID vector and the user's general vector."""
    requests = batch.requests
    request, business, query = _queries(batch)
    askers = Askers.look_up(source, requests.user_id[request], business, requests.timestamp[request])
    items = source.lookup(ITEMS, batch.timestamp, item_id=batch.item_id)
    scored = score_candidates(askers, query, items)
    unscored = (items.missing | askers.business.missing[query]).astype(np.float32)

    query_of_request = np.zeros(len(requests.user_id), np.int64)
    query_of_request[request] = np.arange(len(request))
    return Features(
        request={
            "mbgr_user": askers.user.take("vector")[query_of_request],
            "mbgr_user_missing": askers.user.missing[query_of_request].astype(np.float32),
        },
        candidate={
            "mbgr_score": scored.score,
            **{f"mbgr_{kind}": scored.terms.take(columns, axis=1) for kind, columns in _PASSED_ON.items()},
            "mbgr_score_missing": unscored,
            "mbgr_item": items.take("bid"),
            "mbgr_item_missing": items.missing.astype(np.float32),
        },
    )


def _queries(batch: Batch) -> tuple[Ints, Texts, Ints]:
    """The distinct pairs of a request and a business, and for each candidate its pair."""
    businesses = batch.business.tolist()
    if businesses and businesses.count(businesses[0]) == len(businesses):
        request = np.arange(len(batch.requests.user_id))
        return request, batch.business[:1].repeat(len(request)), batch.request
    numbers = {business: number for number, business in enumerate(dict.fromkeys(businesses))}
    pairs = batch.request * len(numbers) + np.fromiter(map(numbers.__getitem__, businesses), np.int64)
    _, first, query = np.unique(pairs, return_index=True, return_inverse=True)
    return batch.request[first], batch.business[first], query
