"""How much each offer is clicked. These sums are all that items need of users, and those of several shards add up."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from tiffin.arrays import Floats, Ints, Times
from tiffin.clock import DAY
from tiffin.features.mbgr_terms import POPULAR_HALF_LIVES
from tiffin.producers.mbgr.catalogue import Catalogue
from tiffin.producers.mbgr.clicks import Clicks
from tiffin.producers.mbgr.groups import largest


@dataclass(frozen=True)
class Popularity:
    """A row for each offer with a click, or, after `by`, for each group."""

    offer: Ints
    clicks: Floats
    discoveries: Floats
    last: Times
    trend: Floats
    """(rows, half-lives) in float64: the clicks, decayed up to `last`."""

    @classmethod
    def of(cls, clicks: Clicks, catalogue: Catalogue) -> Self:
        offer, ones = catalogue.offers_of(clicks.item, clicks.business), np.ones(len(clicks))
        trend = np.broadcast_to(ones[:, None], (len(clicks), len(POPULAR_HALF_LIVES)))
        return cls(offer, ones, clicks.is_discovery, clicks.time, trend)._by_offer()

    def __add__(self, other: Self) -> Self:
        rows = map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True))
        return type(self)(*rows)._by_offer()

    def by(self, group: Ints, groups: int) -> Self:
        """Summed over rows of the same `group`."""
        last = largest(group, self.last, groups)
        trend = self.decayed_to(last[group])
        return type(self)(
            np.arange(groups),
            np.bincount(group, self.clicks, groups),
            np.bincount(group, self.discoveries, groups),
            last,
            np.column_stack([np.bincount(group, column, groups) for column in trend.T]),
        )

    def decayed_to(self, times: Times) -> Floats:
        return self.trend * np.exp2(((self.last - times) / DAY)[:, None] / np.array(POPULAR_HALF_LIVES))

    @property
    def activity(self) -> Floats:
        """(rows, 2)"""
        return np.log1p(np.column_stack([self.clicks, self.discoveries]))

    def to_table(self) -> pa.Table:
        *columns, trend = vars(self).values()
        return pa.table({str(number): column for number, column in enumerate([*columns, *trend.T])})

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        offer, clicks, discoveries, last, *trend = (column.to_numpy() for column in table.columns)
        return cls(offer, clicks, discoveries, last, np.column_stack(trend))

    def _by_offer(self) -> Self:
        offers, group = np.unique(self.offer, return_inverse=True)
        _, *sums = vars(self.by(group, len(offers))).values()
        return type(self)(offers, *sums)
