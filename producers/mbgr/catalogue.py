"""Items as arrays, numbered in the order of their IDs."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiffin.arrays import Flags, Floats, Ints, Texts
from tiffin.data import Past
from tiffin.features.mbgr_terms import GROUPS, KEY_BITS, position_of

TEXT_CHARACTERS = 300
"""The sentence model's time goes with the length of the texts, and their start says what an item is."""


def _key(expression: str) -> str:
    """SQL for a hash that no release of DuckDB will change; 0 for NULL."""
    return f"coalesce(md5_number_lower({expression}) >> {64 - KEY_BITS}, 0)::bigint"


_ITEMS = f"""
    select item_id, business, coalesce(area_id, '') as area, lat, lon,
        left(concat_ws('. ', name, category, description), {TEXT_CHARACTERS}) as text,
        {_key("item_id")} as item_key,
        {_key("concat_ws('|', item_id, text, lat, lon, area_id)")} as content_key,
        {_key("'category ' || category")} as category_key,
        {_key("'area ' || area_id")} as area_key,
        {_key("'name ' || name")} as name_key
    from items where $only is null or item_id in (select unnest($only::varchar[])) order by item_id
"""

_OFFERS = """
    select item_id, business, bool_or(offered and in_catalogue) as open
    from (select item_id, business, true as offered from offers union select item_id, business, false from clicks)
    join (select item_id, in_catalogue from items) using (item_id)
    where $only is null or item_id in (select unnest($only::varchar[])) group by all order by item_id, business
"""


@dataclass(frozen=True)
class Catalogue:
    item_id: Texts
    text: Texts
    area: Texts
    position: Floats
    """(items, 3), zero without coordinates."""
    item_key: Ints
    content_key: Ints
    """Changes when anything that the semantic ID is made from changes."""
    group_keys: dict[str, Ints]
    business: Texts
    """The item's own business, or None if it comes with the events."""
    businesses: Texts
    offer_item: Ints
    offer_business: Ints
    offer_open: Flags
    """Offers are the (item, business) pairs, in that order. Those that have left the catalogue are not open."""

    def __len__(self) -> int:
        return len(self.item_id)

    @classmethod
    def read(cls, past: Past, only: list[str] | None = None) -> Self:
        items = past.db.execute(_ITEMS, {"only": only}).to_arrow_table()
        offers = past.db.execute(_OFFERS, {"only": only}).to_arrow_table()
        column = {name: items[name].to_numpy() for name in items.column_names}
        businesses = np.array(sorted(offers["business"].unique().to_pylist()), object)
        return cls(
            column["item_id"],
            column["text"],
            column["area"],
            position_of(column["lat"], column["lon"]),
            column["item_key"],
            column["content_key"],
            {group: column[f"{group}_key"] for group in GROUPS},
            column["business"],
            businesses,
            numbers_in(column["item_id"], offers["item_id"]),
            numbers_in(businesses, offers["business"]),
            offers["open"].to_numpy(),
        )

    def offers_of(self, item: Ints, business: Ints) -> Ints:
        """The numbers of pairs that are known to be offers, as those of all clicks are."""
        return (self.offer_item << 32 | self.offer_business).searchsorted(item << 32 | business)


def numbers_in(known: Texts | Ints, values: Texts | Ints | pa.ChunkedArray) -> Ints:
    """The position of each value in `known`, or -1."""
    kind = pa.int64() if known.dtype.kind == "i" else pa.string()
    asked = values if isinstance(values, pa.ChunkedArray) else pa.array(values, kind)
    return pc.index_in(asked, pa.array(known, kind)).fill_null(-1).to_numpy().astype(np.int64)
