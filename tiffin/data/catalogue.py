"""Which merchant and business an item ID stands for."""

from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa

from tiffin.data.distinct import distinct
from tiffin.errors import TiffinError

ONE_BUSINESS = "all"
UNKNOWN_BUSINESS = "unknown"

SEPARATOR = "\x1f"
"""Joins an ID that two businesses share to its business. Input IDs cannot contain it."""


def public_item_id(key: str) -> str:
    """The ID as the user wrote it, from the `item_id` that Tiffin stores."""
    return key.partition(SEPARATOR)[0]


def fallback_business(named: Collection[str]) -> str:
    """The business of a row that names none, of an item that has none, given the catalogue's businesses."""
    return UNKNOWN_BUSINESS if len(named) > 1 else next(iter(named), ONE_BUSINESS)


class Catalogue:
    """Built from the canonical items' `item_id` and `business`. Of two rows for one item, the later counts."""

    def __init__(self, items: pa.Table) -> None:
        self._business = dict(zip(items["item_id"].to_pylist(), items["business"].to_pylist(), strict=True))
        self.shared = {public_item_id(key) for key in self._business if SEPARATOR in key}
        self._fallback = fallback_business(set(self._business.values()) - {None})

    def resolve(self, item_id: pa.Array, business: pa.Array) -> tuple[pa.Array, pa.Array]:
        """Each row's stored item key and its business: the row's own, else the item's."""
        pairs, codes = distinct(item_id, business)
        keys, businesses = self.resolve_pairs(pairs)
        return pa.array(keys, pa.string()).take(codes), pa.array(businesses, pa.string()).take(codes)

    def resolve_pairs(self, pairs: Sequence[tuple[Any, ...]]) -> tuple[list[str | None], list[str]]:
        """`resolve`, for (item ID, business) pairs."""
        keys = [self._key(item, own) if item in self.shared else item for item, own in pairs]
        return keys, [own or self._business.get(item) or self._fallback for item, own in pairs]

    @staticmethod
    def _key(item_id: str, business: str | None) -> str:
        if not business:
            raise TiffinError(f'item "{item_id}" is in two businesses of the catalogue. Give the row a business.')
        return item_id + SEPARATOR + business
