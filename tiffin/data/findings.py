"""What the input holds, and what in it looks wrong."""

from datetime import datetime

import pyarrow as pa
from pydantic import BaseModel

from tiffin.clock import from_micros, now, to_micros
from tiffin.config.inputs import InputConfig
from tiffin.data.catalogue import Catalogue
from tiffin.data.doubts import doubts
from tiffin.data.inputs import LOGS, Inputs
from tiffin.data.past import Attributes

NEARBY_DEGREES = 2
"""A point that is this near the items' centre once swapped, and far from it as given, was swapped."""


class Findings(BaseModel):
    rows: int
    """In the log's files. `events` is what is left once rows are counted once, joined, erased or set aside."""
    events: int
    clicks: int
    conversions: int | None
    users: int
    items: int
    first: datetime
    last: datetime
    businesses: dict[str, int]
    repeat_rate: float | None
    """The share of known users' clicks that go to an item they had clicked before."""
    anonymous_events: int
    duplicates: int
    erased: int
    set_aside: int
    catalogue_items: int
    missing_items: int
    impossible_coordinates: int
    swapped_coordinates: int
    future_events: int
    columns: dict[str, dict[str, str]]
    ignored_columns: dict[str, list[str]]
    attributes: dict[str, Attributes]
    has: list[str]
    warnings: list[str]


def examine(inputs: Inputs, config: InputConfig) -> Findings:
    db = inputs.db
    [(events, clicks, conversions, anonymous, first, last, future, unclicked_orders)] = db.execute(
        """select count(*), count_if(clicked), count(*) filter (converted), count_if(user_id is null),
                  epoch_us(min(timestamp)), epoch_us(max(timestamp)), count_if(epoch_us(timestamp) > ?),
                  count(*) filter (converted and not clicked) from events""",
        [to_micros(now())],
    ).fetchall()
    [(users,)] = db.execute("""
        create table people as select user_id, count(*) as events from events where user_id is not null group by all
    """).fetchall()
    [(repeat_rate,)] = db.sql("""
        select 1 - count(distinct hash(user_id, item_id, shared_by)) / nullif(count(*), 0)
        from (select *, if(item_id in (from shared), business, '') as shared_by from events)
        where clicked and user_id is not null
    """).fetchall()
    items, missing, example, businesses = _items(inputs)
    impossible, swapped = _coordinates(inputs)
    logs = {name: table for name, table in inputs.tables.items() if name in LOGS}

    warnings = {
        f'{missing:,} of the log\'s {items:,} items are not in the catalogue, such as "{example}".': missing,
        f"{impossible:,} rows have impossible coordinates, or 0, 0. They are read as having none.": impossible,
        f"{swapped:,} rows seem to have latitude and longitude swapped.": swapped,
        f"{future:,} events are in the future. Check the times' zone and format.": future,
        "No row is a click, so nothing can be learned.": not clicks,
        'Every row is a click. Set clicked = "" under [events.columns] to have negatives sampled.': (
            clicks == events and "clicked" in logs["events"].columns
        ),
        f"{unclicked_orders:,} rows are converted but not clicked.": unclicked_orders,
    }
    return Findings(
        rows=sum(table.rows for table in logs.values()),
        events=events,
        clicks=clicks,
        conversions=conversions if "conversions" in inputs.has else None,
        users=users,
        items=items,
        first=from_micros(first),
        last=from_micros(last),
        businesses=businesses,
        repeat_rate=repeat_rate,
        anonymous_events=anonymous,
        duplicates=inputs.duplicates,
        erased=sum(table.erased for table in logs.values()),
        set_aside=inputs.set_aside,
        catalogue_items=len(inputs.items),
        missing_items=missing,
        impossible_coordinates=impossible,
        swapped_coordinates=swapped,
        future_events=future,
        columns={name: table.columns for name, table in inputs.tables.items()},
        ignored_columns={
            name: ignored
            for name, table in inputs.tables.items()
            if name not in ("items", "users") and (ignored := [extra for extra in table.extras if extra])
        },
        attributes={"items": inputs.item_attributes, "users": inputs.user_attributes},
        has=sorted(inputs.has),
        warnings=[text for text, applies in warnings.items() if applies] + doubts(inputs, config),
    )


def _items(inputs: Inputs) -> tuple[int, int, str | None, dict[str, int]]:
    """The log's items, how many the catalogue lacks and one of those, and the events of each business."""
    pairs = inputs.db.sql("select item_id, business, count(*) as n from events group by all").to_arrow_table()
    catalogue = Catalogue(inputs.items)
    item_id, business = catalogue.resolve(pairs["item_id"].combine_chunks(), pairs["business"].combine_chunks())
    inputs.db.register("pairs", pa.table({"item_id": item_id, "business": business, "n": pairs["n"]}))
    inputs.db.register("catalogue", inputs.items)
    [(items, missing, example)] = inputs.db.sql("""
        select count(*), count_if(in_catalogue is null), min(item_id) filter (in_catalogue is null)
        from (select distinct item_id from pairs)
        left join (select item_id, true as in_catalogue from catalogue) using (item_id)
    """).fetchall()
    businesses = inputs.db.sql("select business, sum(n) from pairs group by all order by 2 desc, 1").fetchall()
    return items, missing, example, dict(businesses)


def _coordinates(inputs: Inputs) -> tuple[int, int]:
    """Rows with impossible coordinates, and rows whose coordinates seem swapped, in all tables."""
    located = [table.name for table in inputs.tables.values() if "lat" in table.columns]
    if not located:
        return 0, 0
    points = " union all ".join(f"select lat, lon from {name}" for name in located)
    [(impossible, swapped)] = inputs.db.sql(f"""
        select count_if(abs(lat) > 90 or abs(lon) > 180 or (lat = 0 and lon = 0)),
               count_if(abs(lat) between 90.001 and 180 and abs(lon) <= 90 or lat between -90 and -60
                        or abs(lat - east) + abs(lon - north) < {NEARBY_DEGREES}
                        and abs(lat - north) > 2 * {NEARBY_DEGREES})
        from ({points}), (select median(lat) as north, median(lon) as east from (from {located[0]} limit 100000))
    """).fetchall()
    return impossible or 0, swapped or 0
