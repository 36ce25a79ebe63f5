"""What a user's own clicks say: repeats, groups, places and neighbouring items. Decays start at their last click."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from tiffin.arrays import Floats, Ints
from tiffin.clock import DAY
from tiffin.features.mbgr_terms import KEY_BITS, REPEAT_HALF_LIVES, soft_log
from tiffin.producers.mbgr.catalogue import Catalogue, numbers_in
from tiffin.producers.mbgr.clicks import Clicks
from tiffin.producers.mbgr.groups import largest, offsets_of, rank_within, unit_rows
from tiffin.producers.mbgr.model import Model
from tiffin.stores import Ragged

PLACES = 32
TASTE_DECAY = 0.65
NEAR_ITEMS = 40
"""Neighbours kept per user and business."""
SOURCES = 50
"""The latest items of a history, whose neighbours are followed."""


@dataclass(frozen=True)
class Reach:
    """The fitted neighbours of a catalogue's items, as (items, offers) graphs. New items have none, and are none."""

    follows: sparse.csr_array
    co_clicked: sparse.csr_array

    @classmethod
    def of(cls, model: Model, catalogue: Catalogue) -> Self:
        known = numbers_in(model.known.item_key, catalogue.item_key)
        item = np.flatnonzero(known >= 0)
        fitted = sparse.csr_array(
            (np.ones(len(item), np.float32), (item, known[item])), (len(catalogue), len(model.known.slot))
        )
        offers = fitted[catalogue.offer_item].T.tocsr()
        return cls(fitted @ model.neighbours.follows @ offers, fitted @ model.neighbours.co_clicked @ offers)


@dataclass(frozen=True)
class Histories:
    """One entry per user and clicked item, ordered by user and item key."""

    users: int
    user: Ints
    item: Ints
    repeat_terms: Floats
    """(entries, terms), as `TERMS["repeat"]` names them."""
    weight: Floats
    """How much the item says about the user: more with more and later clicks, but slowly."""
    recency: Ints
    """0 for the item clicked last."""

    @classmethod
    def of(cls, clicks: Clicks, catalogue: Catalogue) -> Self:
        keys = clicks.user << KEY_BITS | catalogue.item_key[clicks.item]
        _, first, entry, count = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        last = largest(entry, np.arange(len(clicks)), len(first))
        user = clicks.user[first]
        age = (clicks.last_time[clicks.user] - clicks.time) / DAY
        decayed = [np.bincount(entry, np.exp2(-age / days)) for days in REPEAT_HALF_LIVES]
        since = clicks.offsets[user + 1] - 1 - clicks.basket_end[last]
        spans = np.log1p([age[last], age[first] - age[last], since])
        terms = np.column_stack([np.ones(len(first)), np.log(count), *map(soft_log, decayed), *spans])
        recency = rank_within(user, last - clicks.offsets[user])
        return cls(len(clicks.user_id), user, clicks.item[first], terms, np.sqrt(decayed[-1]), recency)

    def repeats(self, catalogue: Catalogue) -> dict[str, Ragged]:
        return _listed("seen", self.user, self.users, catalogue, self.item, self.repeat_terms)

    def groups(self, catalogue: Catalogue) -> dict[str, Ragged]:
        """The weight of the user's items in each category, area and chain."""
        group = np.stack([keys[self.item] for keys in catalogue.group_keys.values()], axis=1)
        entry, _ = given = np.nonzero(group)
        keys, number = np.unique(self.user[entry] << KEY_BITS | group[given], return_inverse=True)
        offsets = offsets_of(keys >> KEY_BITS, self.users)
        return {
            "group_key": Ragged(keys % (1 << KEY_BITS), offsets),
            "group_terms": Ragged(soft_log(np.bincount(number, self.weight[entry])), offsets),
        }

    def tastes(self, meaning: Floats) -> Floats:
        """(users, width): the direction of the latest items' texts."""
        latest = self.recency < SOURCES
        at = self.user[latest], self.item[latest]
        weights = sparse.csr_array((TASTE_DECAY ** self.recency[latest], at), (self.users, len(meaning)), np.float32)
        return unit_rows(weights @ meaning)

    def places(self, catalogue: Catalogue) -> Floats:
        """(users, 4 * PLACES): x, y, z and share of weight of the user's main places."""
        weight = self.weight * catalogue.position[self.item].any(axis=1)
        rank = rank_within(self.user, weight)
        kept = rank < PLACES
        places = np.zeros((self.users, 4, PLACES), np.float32)
        places[self.user[kept], :, rank[kept]] = np.column_stack([catalogue.position[self.item], weight])[kept]
        places[:, 3] *= PLACES / places[:, 3].sum(axis=1, keepdims=True).clip(min=1e-6)
        return places.reshape(self.users, 4 * PLACES)

    def neighbourhoods(self, reach: Reach, catalogue: Catalogue, pairs: Ints) -> dict[str, Ragged]:
        """The strongest unclicked neighbours of each user's items, for `pairs` of user * businesses + business."""
        entry = np.flatnonzero(self.recency < SOURCES)
        at, shape = (self.user[entry], self.item[entry]), (self.users, len(catalogue))
        latest = sparse.csr_array((1 / (1 + self.recency[entry]), at), shape=shape, dtype=np.float32)
        usual = sparse.csr_array((self.weight[entry], at), shape=shape, dtype=np.float32)
        # As real and imaginary parts, the two terms of an entry stay together.
        reached = (latest @ reach.follows + 1j * (usual @ reach.co_clicked)).tocoo()
        user, item = reached.row.astype(np.int64), catalogue.offer_item[reached.col]
        pair = numbers_in(pairs, user * len(catalogue.businesses) + catalogue.offer_business[reached.col])
        unclicked = numbers_in(self.user << 32 | self.item, user << 32 | item) < 0
        kept = np.flatnonzero((pair >= 0) & unclicked)
        kept = kept[rank_within(pair[kept], (reached.data.real + reached.data.imag)[kept]) < NEAR_ITEMS]
        kept = kept[np.argsort(pair[kept] << KEY_BITS | catalogue.item_key[item[kept]])]
        terms = soft_log(np.column_stack([reached.data.real[kept], reached.data.imag[kept]]))
        return _listed("near", pair[kept], len(pairs), catalogue, item[kept], terms)


def _listed(name: str, row: Ints, rows: int, catalogue: Catalogue, item: Ints, terms: Floats) -> dict[str, Ragged]:
    offsets = offsets_of(row, rows)
    return {
        f"{name}_id": Ragged(catalogue.item_id[item], offsets),
        f"{name}_key": Ragged(catalogue.item_key[item], offsets),
        f"{name}_terms": Ragged(terms.ravel(), offsets * terms.shape[1]),
    }
