"""Concat-Format (GCRank, Algorithm 2): one wording for stores, areas and training samples."""

import hashlib
from collections.abc import Mapping
from typing import Any, TypeAlias

from tiffin.config.language import CceConfig
from tiffin.data import Past
from tiffin.producers.cce.crowds import Crowds, Traits
from tiffin.producers.text.phrases import clip, clip_name, leaf, listing, sentences

PREFIX = "Who comes here, and what for?\n"
CUE = "\nProfile:"

MAX_ATTRIBUTES = 3
MAX_VALUES = 64
"""A text column with more distinct values than this is likely a code, which says nothing to a model."""

Store: TypeAlias = Mapping[str, Any]
"""A row of `items`. Only `item_id` is needed."""


def outline(store: Store) -> str:
    """What many stores have in common. It comes first, because prompts share the work on their common start."""
    return leaf(store.get("category")) or clip(store.get("business"), 32)


class Prompts:
    """The descriptions that a log gives."""

    def __init__(self, past: Past, config: CceConfig) -> None:
        self._db, self._config = past.db, config
        self.crowds = Crowds(past, config)
        self._stores, self._areas = self.crowds.stores(), self.crowds.areas()
        self._attributes = _telling_attributes(past)

    def catalogue(self, store: Store) -> str:
        price = store.get("price")
        return sentences(
            outline(store),
            clip_name(store.get("name")),
            clip(store.get("description"), 160),
            *(listing(heading, [clip(store.get(column), 24)]) for column, heading in self._attributes.items()),
            # One digit: a small change of price is no reason to run the model.
            "" if price is None else f"Price {float(f'{price:.1g}'):g}",
        )

    def digest(self, store: Store) -> int:
        return int.from_bytes(hashlib.sha256(self.catalogue(store).encode()).digest()[:7])

    def store(self, store: Store) -> str:
        """A store whose own customers tell nothing yet is given its area's."""
        traits = self._stores.get(store["item_id"]) or self._areas.get(store.get("area_id") or "", {})
        return sentences(self.catalogue(store), self._customers(traits))

    def areas(self) -> dict[str, str]:
        """The busiest areas. One with too few people to describe is known by the stores in it."""
        rows = self._db.execute(
            """
            with busy as (select area_id, count(*) as clicks from cce_area_clicks group by area_id),
            stocked as (
                select area_id, list(kind order by stores desc, kind)[:4] as kinds from (
                    select area_id, coalesce(category, business) as kind, count(*) as stores
                    from items where area_id is not null group by all
                ) group by area_id
            )
            select area_id, kinds from busy full join stocked using (area_id)
            order by clicks desc nulls last, area_id limit ?
            """,
            [self._config.max_areas],
        ).fetchall()
        return {
            area: self.area(self._areas.get(area) or {"favourite": [leaf(kind) for kind in kinds or []]})
            for area, kinds in sorted(rows)
        }

    def area(self, traits: Traits) -> str:
        favourites = dict.fromkeys(clip(name, 40) for name in traits.get("favourite", []))
        return sentences(", ".join(filter(None, favourites)), self._customers(traits))

    def label(self, traits: Traits) -> str:
        people = [self._trait(kind, values[0]) for kind, values in traits.items() if kind in self.crowds.attributes]
        return " " + sentences(
            listing("Taste", map(leaf, traits.get("taste", [])[:2])),
            listing("Spend", traits.get("spend", [])[:1]),
            listing("Hours", traits.get("daypart", [])[:1]),
            listing("People", sorted(people[:3])),
        )

    def _customers(self, traits: Traits) -> str:
        clearest = [self._trait(kind, values[0]) for kind, values in traits.items() if kind != "favourite"]
        return listing("Customers", sorted(clearest[:3]))

    def _trait(self, kind: str, value: str) -> str:
        return f"{self.crowds.attributes.get(kind, '')} {clip(value, 24)}".strip()


def _telling_attributes(past: Past) -> dict[str, str]:
    """Headings of the catalogue's first few other columns that hold words. Numbers reach the ranker as they are."""
    chosen: dict[str, str] = {}
    for number, (name, kind) in enumerate(past.item_attributes.items()):
        [(values,)] = past.db.sql(f"select count(distinct attribute_{number}) from items").fetchall()
        if kind == "text" and 1 < values <= MAX_VALUES and len(chosen) < MAX_ATTRIBUTES:
            chosen[f"attribute_{number}"] = clip(name, 24)
    return chosen
