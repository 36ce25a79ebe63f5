"""Snippets s_i (GCRank, 4.1.1): what happened in a context before the cutoff."""

import itertools
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tiffin.arrays import Floats
from tiffin.config.language import DceConfig
from tiffin.data import DAY_TYPES, DAYPARTS, Past, quantile_sql
from tiffin.features.dce_contexts import LEVELS, Context
from tiffin.producers.dce.categories import MERCHANT, Categories
from tiffin.producers.dce.lifts import Group, Lifts
from tiffin.producers.text.phrases import clip, listing, sentences

MERCHANTS = 16
MERCHANT_PEOPLE = 3
"""Fewer people than this at a merchant would be someone's habit and not the context's."""

NOTABLE = np.log(1.2)
COMMON_WEATHERS = 12


@dataclass(frozen=True)
class Snippet:
    """The facts in words for the language model, and in numbers for the ranker."""

    text: str
    lifts: Floats
    merchants: Floats
    merchant_shares: Floats


class Trade(NamedTuple):
    """The merchants and prices of one group of contexts."""

    codes: list[int]
    shares: list[float]
    names: list[str | None]
    price: float | None


class Knowledge:
    """Reads the log once, and then has a snippet for any context, seen or not."""

    def __init__(self, past: Past, categories: Categories, config: DceConfig) -> None:
        past.db.execute(f"""
            create or replace temp table dce_slots as {categories.slots(past)};
            create or replace temp view dce_events as
            select *, holiday is not null as festive from events join dce_slots using (item_id);
            create or replace temp table dce_clicks as
            select {", ".join(LEVELS["exact"])}, festive, item_id, coalesce(amount, price) as price,
                   if(coalesce(user_id, request_id) is null, null, hash(coalesce(user_id, request_id))) as person
            from dce_events join (select item_id, price from items) using (item_id) where clicked;
        """)
        self._words, self._max_entries = categories.words, config.max_entries
        self._holidays = [None, "holiday"] if "holidays" in past.has else [None]
        self._commonness = np.sqrt(categories.shares)
        self.lifts = Lifts.fit(past, len(self._words), config.min_support)
        self._trade = {level: _trade(past, level, config.min_support) for level in LEVELS}
        past.db.execute("drop table dce_clicks")

    def entries(self) -> list[tuple[Context, str]]:
        """The contexts and levels worth the budget: the fallbacks that any request may need, then the most clicked."""
        seen = self.lifts.contexts
        weathers: Counter[str | None] = Counter()
        clicks: Counter[tuple[str, Group]] = Counter()
        examples = {}
        for context, count in seen.items():
            weathers[context.weather] += count
            for level in ("area", "exact") if context.area_id is not None else ("exact",):
                clicks[level, context.values(LEVELS[level])] += count
                examples[level, context.values(LEVELS[level])] = context, level
        common = [weather for weather, _ in weathers.most_common(COMMON_WEATHERS)]
        grid = [Context(None, *values) for values in itertools.product(DAYPARTS, DAY_TYPES, common, self._holidays)]
        plain = [Context(None, daypart, DAY_TYPES[0], None, None) for daypart in DAYPARTS]
        return [
            (plain[0], "any"),
            *((context, "daypart") for context in plain),
            *((context, "conditions") for context in grid),
            *(examples[key] for key, count in clicks.most_common() if count),
        ][: self._max_entries]

    def snippet(self, context: Context, level: str) -> Snippet:
        """Merchants and prices are those of the first level, from this one on, with enough people."""
        lifts = self.lifts(context, level)
        levels = list(LEVELS)[list(LEVELS).index(level) :]
        trades = (self._trade[coarser].get(context.values(LEVELS[coarser])) for coarser in levels)
        trade = next(filter(None, trades), Trade([], [], [], None))
        # A category that doubles from nothing says less about the moment than a common one that grows by a third.
        gains = (lifts * self._commonness)[:-1]
        rising = [slot for slot in np.argsort(-gains, kind="stable")[:3] if lifts[slot] > NOTABLE]
        text = sentences(
            listing("More", (self._words[slot] for slot in rising)),
            listing("Prices", [self._dearness(trade.price)]),
            listing("Popular", (clip(name, 32) for name in trade.names)),
        )
        codes, shares = np.zeros((2, MERCHANTS), np.float32)
        codes[: len(trade.codes)], shares[: len(trade.shares)] = trade.codes, trade.shares
        return Snippet(text, lifts, codes, shares)

    def _dearness(self, price: float | None) -> str:
        usual = self._trade["any"][()].price if price is not None else None
        if price is None or not usual:
            return ""
        return "high" if price > 1.15 * usual else "low" if price < usual / 1.15 else ""


def _trade(past: Past, level: str, min_support: int) -> dict[Group, Trade]:
    fields = LEVELS[level]
    rows = past.db.sql(f"""
        with bought as not materialized (select *, hash({", ".join(["0", *fields])}) as grouped from dce_clicks
        ), crowded as (
            select grouped, {"".join(f"{field}, " for field in fields)} from bought
            group by all having count(distinct person) >= {min_support}
        ), merchants as (
            select grouped, item_id, count(distinct person) as people,
                   people / sum(people) over (partition by grouped) as share
            from bought semi join crowded using (grouped) group by grouped, item_id
            qualify row_number() over (partition by grouped order by people desc, item_id) <= {MERCHANTS}
        ), listed as (
            select grouped, list({MERCHANT} order by people desc, item_id) as codes,
                   list(share order by people desc, item_id) as shares,
                   list(name order by people desc, item_id)[:2] as names
            from merchants join items using (item_id) where people >= {MERCHANT_PEOPLE} group by grouped
        )
        select coalesce(codes, []), coalesce(shares, []), coalesce(names, []), quantile, {", ".join(fields)}
        from crowded left join listed using (grouped)
        left join ({quantile_sql("bought", "price", 0.5, by="grouped")}) using (grouped)
    """).fetchall()
    return {tuple(group): Trade(codes, shares, names, price) for codes, shares, names, price, *group in rows}
