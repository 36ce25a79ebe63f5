"""Each user's clicks in time order (MBGR, Eq. 1), as flat arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from tiffin.arrays import Flags, Ints, Texts, Times
from tiffin.data import EVERYONE, Past
from tiffin.producers.mbgr.catalogue import Catalogue, numbers_in
from tiffin.producers.mbgr.groups import offsets_of


@dataclass(frozen=True)
class Clicks:
    """Ordered by user and time. Every user has a click; items and businesses are numbered as in the catalogue."""

    user_id: Texts
    user: Ints
    item: Ints
    business: Ints
    time: Times

    def __len__(self) -> int:
        return len(self.user)

    @classmethod
    def read(cls, past: Past, catalogue: Catalogue, users: str = EVERYONE) -> Self:
        """The clicks on the catalogue's items, by the users who meet an SQL condition."""
        wanted = past.db.from_arrow(pa.table({"item_id": pa.array(catalogue.item_id, pa.string())}))
        chosen = past.db.view("clicks").filter(users).join(wanted, "item_id", how="semi")
        rows = chosen.select("user_id, epoch_us(timestamp) as time, item_id, business").order("all").to_arrow_table()
        numbered = rows["user_id"].combine_chunks().dictionary_encode()
        return cls(
            numbered.dictionary.to_numpy(zero_copy_only=False),
            numbered.indices.to_numpy().astype(np.int64),
            numbers_in(catalogue.item_id, rows["item_id"]),
            numbers_in(catalogue.businesses, rows["business"]),
            rows["time"].to_numpy(),
        )

    def where(self, keep: Flags | slice) -> Self:
        users, user = np.unique(self.user[keep], return_inverse=True)
        kept = {name: getattr(self, name)[keep] for name in ("item", "business", "time")}
        return replace(self, user_id=self.user_id[users], user=user, **kept)

    @cached_property
    def offsets(self) -> Ints:
        return offsets_of(self.user, len(self.user_id))

    @cached_property
    def last_time(self) -> Times:
        """Per user."""
        return self.time[self.offsets[1:] - 1]

    @cached_property
    def basket_end(self) -> Ints:
        """For each click, the last one with the same user and timestamp."""
        ends = (np.diff(self.user, append=-1) != 0) | (np.diff(self.time, append=0) != 0)
        return np.flatnonzero(ends)[ends.cumsum() - ends]

    @cached_property
    def is_discovery(self) -> Flags:
        """Whether a click is its user's first on that item."""
        flags = np.zeros(len(self), bool)
        flags[np.unique(self.user << 32 | self.item, return_index=True)[1]] = True
        return flags


def equal_length_batches(starts: Ints, ends: Ints, events: int) -> Iterator[Ints]:
    """Windows `start:end` as (windows, length) click numbers, about `events` at a time. Nothing is ever padded."""
    lengths = ends - starts
    for length in np.unique(lengths):
        chosen = starts[lengths == length]
        for part in np.array_split(chosen, min(len(chosen), -(-len(chosen) * length // events))):
            yield part[:, None] + np.arange(length)
