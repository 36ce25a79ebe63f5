"""The categories that entries speak of, and the view that tells the ranker each candidate's."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from tiffin.arrays import Floats
from tiffin.data import Past
from tiffin.files import write_text
from tiffin.producers.text.phrases import leaf
from tiffin.stores import view_table

FILE = "categories.json"

MERCHANT = "1 + md5_number_lower(item_id) % 16777215"
"""SQL for an item's code. float32 holds it exactly, so an entry's merchants are one vector, compared at once."""

_KINDS = """
    select item_id, coalesce(category, items.business, offered.business, '') as kind
    from items left join (select item_id, min(business) as business from offers group by item_id) offered
    using (item_id)
"""


@dataclass(frozen=True)
class Categories:
    """Frozen per space. An item without a category has its business; the last slot is for all the rest."""

    names: list[str]
    shares: list[float]
    """Of all clicks, per slot."""

    @classmethod
    def fit(cls, past: Past, most: int) -> Self:
        counted = past.db.sql(f"""
            select kind, count(*) filter (clicked) + 1 as clicks from ({_KINDS}) left join events using (item_id)
            group by kind order by clicks desc, kind
        """).fetchall()
        clicks = [count for _, count in counted[:most]] + [1 + sum(count for _, count in counted[most:])]
        return cls([name for name, _ in counted[:most]], (np.array(clicks) / sum(clicks)).tolist())

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(**json.loads((folder / FILE).read_bytes()))

    def save(self, folder: Path) -> None:
        write_text(folder / FILE, json.dumps(asdict(self)))

    @property
    def words(self) -> list[str]:
        """Each slot, as prompts name it."""
        return [leaf(name) for name in self.names] + ["other"]

    def slots(self, past: Past) -> str:
        """SQL for `item_id` and `slot`."""
        past.db.register("dce_categories", pa.table({"kind": self.names, "slot": range(len(self.names))}))
        return f"""
            select item_id, coalesce(slot, {len(self.names)}) as slot
            from ({_KINDS}) left join dce_categories using (kind)
        """

    def item_view(self, past: Past, vectors: Floats, item_ids: list[str] | None = None) -> pa.Table:
        """`vectors` has a row per slot, in the space of the contexts' vectors."""
        items = past.db.execute(
            f"""
            select item_id, slot, {MERCHANT} as merchant from ({self.slots(past)})
            where $ids::text[] is null or item_id in (select unnest($ids::text[])) order by item_id
            """,
            {"ids": item_ids},
        ).to_arrow_table()
        slot = items["slot"].to_numpy()
        return view_table(
            item_id=items["item_id"],
            slot=slot,
            merchant=items["merchant"].to_numpy().astype(np.float32),
            share=np.array(self.shares)[slot],
            vector=vectors[slot],
        )
