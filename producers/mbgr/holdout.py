"""The validation slice: each user's next clicks per business, after a cut that the network is trained before."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import sparse

from tiffin.arrays import Flags, Ints
from tiffin.producers.mbgr.catalogue import Catalogue, numbers_in
from tiffin.producers.mbgr.clicks import Clicks
from tiffin.producers.mbgr.groups import offsets_of
from tiffin.producers.mbgr.network import Items, Network
from tiffin.producers.mbgr.user_views import user_states

QUERIES = 6000
"""The most queries of each kind, which bounds the time and memory of validation."""
TARGETS = 4
REPORTED_SHARE = 0.3
JUDGED_SCORES = 20_000_000


@dataclass(frozen=True)
class Holdout:
    """Queries come from users who clicked after the cut, and from idle users, whose last basket is held out.

    The second kind keeps the mix right for people who have not been seen for long. Figures are reported on users of
    the first kind that neither early stopping nor the mix has used.
    """

    cut: int
    early: Clicks
    readers: Clicks
    """The early clicks of the users who are asked about."""
    user: Ints
    """Per query, numbered as in `readers`."""
    business: Ints
    reported: Flags
    target_query: Ints
    target_item: Ints
    target_order: Ints
    """0 for the query's next click, 1 for the one after."""
    target_is_new: Flags

    @classmethod
    def of(cls, clicks: Clicks, catalogue: Catalogue, share: float, seed: int) -> Self:
        random = np.random.default_rng(seed)
        cut = int(np.quantile(clicks.time, 1 - share, method="higher"))
        users, businesses = len(clicks.user_id), len(catalogue.businesses)
        first_time = clicks.time[clicks.offsets[:-1]]
        active = (first_time < cut) & (clicks.last_time >= cut)
        idle = (first_time < clicks.last_time) & (clicks.last_time < cut)
        later = clicks.time >= np.minimum(clicks.last_time, cut)[clicks.user]
        pair = clicks.user * businesses + clicks.business
        queries = np.bincount(np.unique(pair[later]) // businesses, minlength=users)
        order = random.permutation(users)
        asked = np.zeros(users, bool)
        for kind in (active, idle):
            asked[order] |= kind[order] & ((queries * kind)[order].cumsum() <= QUERIES)
        early = (clicks.time < cut) & ~(later & asked[clicks.user])

        # Shuffled within baskets, so that no item comes first by its ID.
        target = np.flatnonzero(later & asked[clicks.user])
        target = target[catalogue.offer_open[catalogue.offers_of(clicks.item[target], clicks.business[target])]]
        target = target[np.lexsort((random.random(len(target)), clicks.time[target], pair[target]))]
        pairs, query = np.unique(pair[target], return_inverse=True)
        rank = np.arange(len(target)) - offsets_of(query, len(pairs))[query]
        target, query, rank = (values[rank < TARGETS] for values in (target, query, rank))
        user, business = np.divmod(pairs, businesses)
        owned = clicks.user << 32 | clicks.item
        return cls(
            cut,
            clicks.where(early),
            clicks.where(early & asked[clicks.user]),
            (asked.cumsum() - 1)[user],
            business,
            (active & (random.random(users) < REPORTED_SHARE))[user],
            query,
            clicks.item[target],
            rank,
            numbers_in(owned[early], owned[target]) < 0,
        )


class Judge:
    """The network's NDCG, uncut, on held-out clicks. With the additions: on new items, among unclicked ones."""

    def __init__(self, holdout: Holdout, catalogue: Catalogue, items: Items, new_only: bool) -> None:
        self.holdout, self.catalogue, self.items = holdout, catalogue, items
        usable = np.flatnonzero(~holdout.reported[holdout.target_query] & (holdout.target_is_new | (not new_only)))
        scores = np.bincount(catalogue.offer_business)[holdout.business[holdout.target_query[usable]]].sum()
        self.targets = usable[:: max(1, round(scores / JUDGED_SCORES))]
        readers = holdout.readers
        self.clicked = sparse.csr_array(
            (np.full(len(readers), new_only), (readers.user, readers.item)), (len(readers.user_id), len(catalogue))
        )

    @torch.no_grad()
    def __call__(self, network: Network) -> float:
        holdout, catalogue = self.holdout, self.catalogue
        numbers = torch.arange(len(catalogue.businesses), device=network.tokens.device) + 1
        query = holdout.target_query[self.targets]
        user, business = holdout.user[query], holdout.business[query]
        states = user_states(network, self.items, holdout.readers, numbers)
        queries = np.pad(network.predict(states[user], numbers[business]).cpu(), ((0, 0), (0, 1)), constant_values=1)
        vectors = network.item_vectors(self.items).cpu().numpy()
        ranks = np.empty(len(query))
        for number in np.unique(business):
            rows, offered = business == number, catalogue.offer_item[catalogue.offer_business == number]
            scores = queries[rows] @ vectors[offered].T
            own = scores[np.arange(len(scores)), offered.searchsorted(holdout.target_item[self.targets[rows]])]
            scores[self.clicked[user[rows]][:, offered].nonzero()] = -np.inf
            ranks[rows] = (scores >= own[:, None]).sum(axis=1)
        return float(np.mean(1 / np.log2(ranks + 1)))
