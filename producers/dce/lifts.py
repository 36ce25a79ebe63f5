"""How much more each category is clicked in a context, as a product of one factor per facet of the context.

Most exact contexts have a handful of clicks. Rain's effect is therefore learnt from all rainy days and an area's lunch
habits from all its lunches, and each facet explains only what the coarser ones left over.
"""

from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from scipy import sparse

from tiffin.arrays import Floats
from tiffin.data import Past
from tiffin.features.dce_contexts import LEVELS, Context

Fields: TypeAlias = tuple[str, ...]
Group: TypeAlias = tuple[object, ...]

FACETS: list[Fields] = [
    LEVELS["daypart"],
    ("daypart", "day_type"),
    ("weather",),
    ("festive",),
    ("holiday",),
    LEVELS["conditions"],
    ("area_id",),
    LEVELS["area"],
    LEVELS["exact"],
]

MAX_CONTEXTS = 100_000
"""The busiest contexts that are read. Memory is this many rows of one float per category."""

ITEM_PRIOR = 20
"""Impressions' worth of its category's click rate that an item starts with."""

_FIELDS = ", ".join(Context._fields)


@dataclass(frozen=True)
class Lifts:
    contexts: dict[Context, int]
    """Clicks of each context in the log."""
    factors: dict[Fields, dict[Group, Floats]]
    """Log lift per category, for each facet's groups that have enough people."""
    width: int

    @classmethod
    def fit(cls, past: Past, width: int, min_support: int) -> Self:
        """From `dce_events` and `dce_clicks`."""
        past.db.execute(f"""
            create or replace temp table dce_contexts as
            select {_FIELDS}, count(*) filter (clicked) as clicks,
                   row_number() over (order by count(*) filter (clicked) desc, {_FIELDS}) - 1 as place
            from dce_events group by {_FIELDS} qualify place < {MAX_CONTEXTS}
        """)
        rows = past.db.sql(f"select {_FIELDS}, clicks from dce_contexts order by place").fetchall()
        contexts = {Context(*row[:-1]): row[-1] for row in rows}
        clicks, expected, noise = _cells(past, len(contexts), width)
        factors = {}
        for facet in FACETS:
            groups = {group: row for row, group in enumerate(_supported(past, facet, min_support))}
            member = np.array([groups.get(context.values(facet), len(groups)) for context in contexts], np.int64)
            places = np.arange(len(member))
            sums = sparse.csr_array((np.ones(len(member)), (member, places)), (len(groups) + 1, len(member)))[:-1]
            ratios = _shrunk(sums @ clicks, sums @ expected, noise)
            expected *= np.vstack([ratios, np.ones(width)])[member]
            factors[facet] = dict(zip(groups, np.log(ratios).astype(np.float32), strict=True))
        return cls(contexts, factors, width)

    def __call__(self, context: Context, level: str) -> Floats:
        """(categories,), from the facets that the level sees. One without support is backed off from."""
        total = np.zeros(self.width, np.float32)
        for facet, groups in self.factors.items():
            if level == "exact" or set(facet) <= set(LEVELS[level]):
                total += groups.get(context.values(facet), 0)
        return total

    def knows(self, context: Context) -> bool:
        """Whether the log has enough on this wording of the weather and of the holiday."""
        worded = (field for field in ("weather", "holiday") if getattr(context, field) is not None)
        return all(context.values((field,)) in self.factors[field,] for field in worded)


def _cells(past: Past, contexts: int, width: int) -> tuple[Floats, Floats, float]:
    """Clicks per context and category, those expected if context did not matter, and their variance per click."""
    matched = " and ".join(f"e.{field} is not distinct from c.{field}" for field in Context._fields)
    cells = past.db.sql(f"""
        with counted as (
            select item_id, slot, count(*) as shown, count(*) filter (clicked) as clicks from dce_events group by all
        ), rates as (
            -- In whole millionths, which add up the same in any order.
            select item_id, (1e6 * (clicks + {ITEM_PRIOR} * sum(clicks) over kind / sum(shown) over kind)
                             / (shown + {ITEM_PRIOR}))::bigint as rate
            from counted window kind as (partition by slot)
        )
        select place, slot, count(*) filter (clicked) as clicks, sum(rate) / 1e6 as expected, count(*) as shown
        from dce_events e join rates using (item_id) join dce_contexts c on {matched} group by place, slot
    """).fetchnumpy()
    clicks, expected = np.zeros((2, contexts, width))
    clicks[cells["place"], cells["slot"]] = cells["clicks"]
    if "impressions" not in past.has:
        return clicks, np.outer(clicks.sum(1), clicks.sum(0) / max(clicks.sum(), 1)), 1.0
    expected[cells["place"], cells["slot"]] = cells["expected"]
    return clicks, expected, 1 - clicks.sum() / max(cells["shown"].sum(), 1)


def _supported(past: Past, facet: Fields, min_support: int) -> list[Group]:
    fields = ", ".join(facet)
    return past.db.sql(f"""
        select {fields} from dce_clicks group by all having count(distinct person) >= {min_support} order by all
    """).fetchall()


def _shrunk(clicks: Floats, expected: Floats, noise: float) -> Floats:
    """The gamma-Poisson mean of clicks / expected, with the prior's variance by moments: none if nothing varies."""
    weight = (expected + 10) ** -2
    excess = np.sum(weight * ((clicks - expected) ** 2 - noise * expected))
    variance = np.clip(excess / max(np.sum(weight * expected**2), 1.0), 1e-6, 1.0)
    strength = max(noise, 0.05) / variance
    return (clicks + strength) / (expected + strength)
