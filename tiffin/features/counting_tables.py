"""The DuckDB tables from which the counts' views are made."""

from typing import Any

from pydantic import BaseModel

from tiffin.clock import DAY, to_micros
from tiffin.data import Past
from tiffin.features.tallies import HARMONICS, KEY_SQL, LASTING_DAYS, RECENT_DAYS, STATISTICS

_DECAYED = {"recent": RECENT_DAYS, "lasting": LASTING_DAYS, "lasting_expected": LASTING_DAYS}
_SUMS = {name: f"sum({name})" for name in STATISTICS} | {"last_click": "max(last_click)"}


class Frozen(BaseModel):
    """What a space fixes, so that its snapshots have the same columns and an idle owner's tallies never change."""

    rates: dict[str, tuple[float, float]]
    """Clicks and conversions per impression, by business."""
    usual: tuple[float, float]
    """The same for a business that came later."""
    items: dict[str, list[float] | None]
    users: dict[str, list[float] | None]
    """Per attribute, the edges of its bands if it is a number."""


def attribute_columns(past: Past, table: str) -> dict[str, tuple[str, bool]]:
    """For each attribute of `items` or `users`, by the user's name for it: its column, and whether it is a number."""
    extras = past.item_attributes if table == "items" else past.user_attributes
    columns = {name: (f"attribute_{i}", kind == "number") for i, (name, kind) in enumerate(extras.items())}
    return ({"price": ("price", True)} if table == "items" and "price" in past.has else {}) | columns


def create_items(past: Past, frozen: Frozen, item_ids: list[str] | None = None) -> list[str]:
    """Make `keyed_items`, of all items or some, with a `key_` for each facet. Returns the facets."""
    past.db.execute(f"create or replace temp macro key(facet, value) as {KEY_SQL}")
    own = {"item": "item_id"}
    own |= {"category": "category"} if "category" in past.has else {}
    own |= {"place": "area_id"} if past.has & {"item_area", "item_coordinates"} else {}
    columns = [f"key('{facet}', {column}) as key_{facet}" for facet, column in own.items()]
    columns += _attributes(past, "items", frozen.items)
    past.db.execute(
        f"""create or replace temp table keyed_items as select item_id, lat, lon, {", ".join(columns)}
            from items where $1::varchar[] is null or item_id in (select unnest($1::varchar[]))""",
        [item_ids],
    )
    return [*own, *(f"attribute{number}" for number in range(len(frozen.items)))]


def users_sql(past: Past, frozen: Frozen) -> str:
    """Everyone in the users table or the log, in order, with their attributes."""
    return f"""
        select {", ".join(["user_id", *_attributes(past, "users", frozen.users)])}
        from (select user_id from users union select user_id from events where user_id is not null)
        left join users using (user_id) order by user_id"""


def create_pairs(past: Past, frozen: Frozen) -> None:
    """A row of `pairs` sums the events of one user and one of `keyed_items`, in one business and area."""
    past.db.execute(_PAIRS, _parameters(past, frozen))


def totals_sql() -> str:
    """`pairs`, summed over users. Those of several shards add up.

    More is expected of a keen user. Otherwise an item would look good for no better reason than that it was shown to
    people who click everything.
    """
    sums = _SUMS | {name: f"sum({name} * keenness)" for name in STATISTICS if "expected" in name}
    columns = ", ".join(f"{value}::double as {name}" for name, value in sums.items())
    return f"select item_id, business, area_id, {columns} from pairs group by all"


def tally_sql(past: Past) -> str:
    """Aggregates pairs or totals into a tally, a column per statistic."""
    today = to_micros(past.until) / DAY
    sums = _SUMS | {
        name: f"case when sum({name}) > 0 then {today!r}::double + {days} * log2(greatest(sum({name}), 1e-305)) end"
        for name, days in _DECAYED.items()
    }
    return ", ".join(f"coalesce({value}, 0)::float as {name}" for name, value in sums.items())


def _attributes(past: Past, table: str, frozen: dict[str, list[float] | None]) -> list[str]:
    """A key for each attribute's value or band, and each number itself. One that the input has lost is null."""
    current, columns = attribute_columns(past, table), []
    prefix = "attribute" if table == "items" else "trait"
    for number, (name, edges) in enumerate(frozen.items()):
        facet, value = f"{prefix}{number}", current.get(name, ("null", False))[0]
        if edges is not None:
            value = f"try_cast({value} as double)"
            columns.append(f"[coalesce(asinh({value}), 0), ({value} is null)::int]::float[2] as number_{facet}")
            value = " + ".join(["0", *(f"({value} > {edge!r}::double)::int" for edge in edges)])
        columns.append(f"key('{facet}', {value}) as key_{facet}")
    return columns


def _parameters(past: Past, frozen: Frozen) -> dict[str, Any]:
    return {
        "until": to_micros(past.until),
        "businesses": list(frozen.rates),
        "click_rates": [rates[0] for rates in frozen.rates.values()],
        "conversion_rates": [rates[1] for rates in frozen.rates.values()],
        "click_rate": frozen.usual[0],
        "conversion_rate": frozen.usual[1],
    }


def _faded(days: int) -> str:
    return f"pow(2, greatest((epoch_us(timestamp) - $until) / {days * DAY}, -1000))"


# Rounded to 1/1024, so that their sums are exact in whatever order threads add them.
_WAVES = ", ".join(
    f"sum(round({wave}(hour * {harmonic} * pi() / 12) * 1024) / 1024) as {wave}{harmonic}"
    for wave in ("cos", "sin")
    for harmonic in HARMONICS
)

_PAIRS = f"""
    create or replace temp table pairs as
    with shown as (
        select user_id, item_id, business, area_id, count(*) as shown, sum({_faded(LASTING_DAYS)}) as lasting_shown
        from events semi join keyed_items using (item_id) group by all
    ), clicked as (
        select user_id, item_id, business, area_id, count(*) as clicks, count_if(converted)::bigint as conversions,
               count_if(day_type = 'weekend')::bigint as weekend, max(epoch_us(timestamp)) / {DAY} as last_click,
               sum({_faded(RECENT_DAYS)}) as recent, sum({_faded(LASTING_DAYS)}) as lasting, {_WAVES},
               min(timestamp) as first_click
        from events semi join keyed_items using (item_id) where clicked group by all
    ), with_firsts as (
        select *, case when user_id is null then clicks else (row_number() over (
            partition by user_id, item_id order by first_click, business, area_id) = 1)::int end as firsts
        from clicked
    ), businesses as (
        select business, key('business', business) as key_business,
               coalesce(click_rate, $click_rate) as click_rate,
               coalesce(conversion_rate, $conversion_rate) as conversion_rate
        from (select distinct business from events) left join (
            select unnest($businesses::varchar[]) as business, unnest($click_rates::double[]) as click_rate,
                   unnest($conversion_rates::double[]) as conversion_rate) using (business)
    ), habits as (
        select user_id, business, clicks, expected, sum(clicks) over (partition by user_id) as all_clicks,
               sum(expected) over (partition by user_id) as all_expected
        from (select user_id, business, count_if(clicked)::double as clicks, sum(click_rate) as expected
              from events semi join shown using (user_id) join businesses using (business) group by all)
    ), areas as (
        select area_id, key('area', area_id) as key_area from (select distinct area_id from shown)
    )
    select s.*, c.* exclude (user_id, item_id, business, area_id, first_click), columns('^key_'),
           shown * click_rate as expected, shown * conversion_rate as expected_conversions,
           lasting_shown * click_rate as lasting_expected,
           -- The user's other clicks over what was expected of them: in all, and from there in this business.
           coalesce(round(256 * (
               u.clicks - coalesce(c.clicks, 0) + 5
               * (all_clicks - coalesce(c.clicks, 0) + 1.5) / (all_expected - shown * click_rate + 1.5)
           ) / (u.expected - shown * click_rate + 5)) / 256, 1) as keenness
    from shown s
    left join with_firsts c on s.item_id = c.item_id and s.business = c.business
        and s.user_id is not distinct from c.user_id and s.area_id is not distinct from c.area_id
    join businesses b on s.business = b.business
    join keyed_items i on s.item_id = i.item_id
    left join habits u on s.user_id = u.user_id and s.business = u.business
    left join areas a on s.area_id = a.area_id
"""
