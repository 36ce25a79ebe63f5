"""The held-out queries answered as retrieval would answer them, through the same views and the same terms."""

from dataclasses import dataclass
from itertools import chain
from typing import Self

import faiss
import numpy as np
import pyarrow as pa

from tiffin.arrays import Flags, Floats, Ints
from tiffin.clock import from_micros
from tiffin.features.mbgr_candidates import gather_candidates
from tiffin.features.mbgr_nearby import Nearby
from tiffin.features.mbgr_score import score_candidates
from tiffin.features.mbgr_terms import ITEMS, Askers
from tiffin.producers.mbgr.catalogue import numbers_in
from tiffin.producers.mbgr.holdout import Holdout
from tiffin.producers.mbgr.item_views import catalogue_views
from tiffin.producers.mbgr.model import Encoded, Model
from tiffin.producers.mbgr.popularity import Popularity
from tiffin.producers.mbgr.user_views import UserViews
from tiffin.stores import MemorySource, to_matrix

DEPTH = 100
"""Items found by inner product. Retrieval goes deeper, so figures from trials err on the low side."""
SAMPLED = 32
"""Items drawn at random to stand for the rest of the business in the softmax."""


@dataclass(frozen=True)
class Trials:
    """Candidates, grouped by query: those retrieved, a sample of the rest, and the targets."""

    query: Ints
    terms: Floats
    retrieved: Flags
    stands_for: Floats
    """How many items the candidate counts as."""
    target: Ints
    """The candidate that is each of the holdout's targets."""

    @classmethod
    def run(cls, model: Model, encoded: Encoded, holdout: Holdout, popularity: Popularity, seed: int) -> Self:
        catalogue = encoded.catalogue
        pieces: dict[str, list[pa.Table]] = {}
        shared = catalogue_views(model, encoded, popularity, holdout.cut)
        for view, table in chain(shared, UserViews(model, encoded)(holdout.readers)):
            pieces.setdefault(view, []).append(table)
        source = MemorySource({view: pa.concat_tables(pieces[view]) for view in pieces}, from_micros(holdout.cut))
        vectors, nearby = to_matrix(pieces[ITEMS][0]["vector"]), Nearby(pieces[ITEMS][0])
        random, count = np.random.default_rng(seed), len(catalogue)
        targets = holdout.target_query * count + holdout.target_item

        parts = []
        for number in np.unique(holdout.business):
            asked, business = np.flatnonzero(holdout.business == number), str(catalogue.businesses[number])
            user_id, times = holdout.readers.user_id[holdout.user[asked]], np.full(len(asked), holdout.cut)
            askers = Askers.look_up(source, user_id, np.full(len(asked), business, object), times)
            offered = catalogue.offer_item[(catalogue.offer_business == number) & catalogue.offer_open]
            depth = min(DEPTH, len(offered))
            nearest = faiss.knn(askers.search_vectors(), vectors[offered], depth, faiss.METRIC_INNER_PRODUCT)[1]
            local = nearby.around(askers.user, business)
            found = gather_candidates(source, askers, business, catalogue.item_id[offered[nearest]], local)
            retrieved = asked[found.query] * count + found.items.index
            sampled = (asked[:, None] * count + random.choice(offered, (len(asked), SAMPLED))).ravel()
            own = targets[holdout.business[holdout.target_query] == number]
            pairs, first = np.unique(np.concatenate([retrieved, own, sampled]), return_index=True)
            query, item = np.divmod(pairs, count)
            terms = score_candidates(askers, asked.searchsorted(query), found.items.at(item)).terms
            stands_for = np.where(first < len(retrieved) + len(own), 1, max(len(offered) / SAMPLED, 1))
            parts.append((pairs, terms, first < len(retrieved), stands_for.astype(np.float32)))
        pairs, terms, was_retrieved, stands_for = map(np.concatenate, zip(*parts, strict=True))
        return cls(pairs // count, terms, was_retrieved, stands_for, numbers_in(pairs, targets))
