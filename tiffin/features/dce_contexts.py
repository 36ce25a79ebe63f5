"""Contexts, their keys at each level of detail, and the one resolver that training and serving share."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tiffin.arrays import Ints
from tiffin.features.batch import Requests
from tiffin.stores import Found, Source

CONTEXTS, ITEMS = "dce_context", "dce_item"


class Context(NamedTuple):
    """GCRank's c_i. Weather is normalised as in the log."""

    area_id: str | None
    daypart: str
    day_type: str
    weather: str | None
    holiday: str | None

    @property
    def festive(self) -> bool:
        """A holiday is often new to the log, and is still like other holidays."""
        return self.holiday is not None

    def values(self, fields: tuple[str, ...]) -> tuple[object, ...]:
        return tuple(getattr(self, field) for field in fields)


LEVELS: dict[str, tuple[str, ...]] = {
    "exact": Context._fields,
    "area": ("area_id", "daypart"),
    "conditions": ("daypart", "day_type", "weather", "festive"),
    "daypart": ("daypart",),
    "any": (),
}
"""The fields that an entry of each level matches exactly, in the order in which levels are tried."""


def context_id(context: Context, level: str = "exact") -> str:
    """JSON, so that no area's name or weather's wording can pass for another context."""
    return json.dumps([level, *context.values(LEVELS[level])], ensure_ascii=False, separators=(",", ":"))


def exact_context(key: str) -> Context:
    """The inverse of `context_id`, for the exact level."""
    return Context(*json.loads(key)[1:])


@dataclass(frozen=True)
class Resolved:
    found: Found
    rows: Ints
    """(requests, levels): the entry's row in `found`, or -1."""
    level: Ints
    """(requests,): the first of `LEVELS` with an entry, or their count if none has."""


def resolve(requests: Requests, source: Source) -> Resolved:
    """Each request's entries as they stood at its time, in one look-up. Sources hide expired hot entries."""
    contexts = map(Context, *(getattr(requests, field).tolist() for field in Context._fields))
    keys = np.array(list(map(_keys, contexts)), object).ravel()
    found = source.lookup(CONTEXTS, requests.timestamp.repeat(len(LEVELS)), context_id=keys)
    rows = found.index.reshape(-1, len(LEVELS))
    return Resolved(found, rows, (rows < 0).cumprod(1).sum(1))


@lru_cache(maxsize=1 << 14)
def _keys(context: Context) -> tuple[str, ...]:
    return tuple(context_id(context, level) for level in LEVELS)
