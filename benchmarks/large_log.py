"""A marketplace's log of any size, written by DuckDB in bounded memory. Every event is a click, the costliest case."""

from pathlib import Path

import duckdb

from tiffin.examples.city import BUSINESS_SHARES, CATEGORIES, TRAITS

EVENTS_PER_USER, USERS_PER_STORE, STORES_PER_AREA = 10, 20, 50
DAYS = 60
LAST_DAY = "events-last-day.parquet"


def write_marketplace(folder: Path, events: int, seed: int = 0) -> None:
    """`items.parquet`, `users.parquet` and `events/`, and beside them the log's `LAST_DAY`."""
    users = events // EVENTS_PER_USER
    areas = max(users // USERS_PER_STORE // STORES_PER_AREA, 1)
    kinds = [(business, category) for business in BUSINESS_SHARES for category in CATEGORIES[business]]
    (folder / "events").mkdir(parents=True)
    with duckdb.connect(config={"memory_limit": "1GB", "temp_directory": str(folder / "spill")}) as db:
        db.execute("set enable_progress_bar = false")
        db.execute(f"create macro chance(n, what) as hash(n, what || ' {seed}') % 1000003 / 1000003")
        db.execute("create macro pick(list, n, what) as list[1 + floor(chance(n, what) * len(list))::int]")
        db.execute(
            f"""
            create table items as
            select 'store-' || n as item_id, pick($kinds, n, 'kind')[1] as business,
                   pick($kinds, n, 'kind')[2] as category,
                   concat_ws(' ', pick($names, n, 'trait'), category, floor(chance(n, 'chain') * 40)::int) as name,
                   pick($descriptions, n, 'trait') as description, round(10 + chance(n, 'price') * 60, 1) as price,
                   'area-' || n // {STORES_PER_AREA} as area_id,
                   31 + (n // {STORES_PER_AREA} // 32 + chance(n, 'lat')) * 0.02 as lat,
                   121 + (n // {STORES_PER_AREA} % 32 + chance(n, 'lon')) * 0.02 as lon
            from range({areas * STORES_PER_AREA}) as numbers(n)""",
            {"kinds": [list(kind) for kind in kinds], "names": list(TRAITS), "descriptions": list(TRAITS.values())},
        )
        db.table("items").write_parquet(str(folder / "items.parquet"))
        db.sql(f"""
            select 'user-' || n as user_id, pick(['18-24', '25-34', '35-49', '50+'], n, 'age') as age
            from range({users}) as numbers(n)""").write_parquet(str(folder / "users.parquet"))
        # Everyone clicks once, and some far more. Most clicks are near home, and four in ten go to three favourites.
        db.execute(f"""
            create view events as
            with drawn as (
                select n, if(n < {users}, n, floor(chance(n, 'user') ** 1.5 * {users}))::bigint as person,
                       if(chance(n, 'habit') < 0.4, -3 * person - 1 - n % 3, n) as choice,
                       (floor(chance(person, 'home') * {areas}) + floor(chance(choice, 'away') ** 4 * 4))::bigint
                           % {areas} as area
                from range({events}) as numbers(n))
            select 'user-' || person as user_id, 'area-' || area as area_id,
                   'store-' || area * {STORES_PER_AREA} + floor(chance(choice, 'store') ** 2 * {STORES_PER_AREA})::int
                       as item_id,
                   timestamp '2026-01-01' + to_seconds(floor(chance(n, 'time') * {DAYS} * 86400)) as timestamp,
                   chance(n, 'order') < 0.3 as converted
            from drawn""")
        last_day = f"timestamp >= timestamp '2026-01-01' + to_days({DAYS - 1})"
        db.sql(f"from events where not {last_day}").write_parquet(str(folder / "events" / "earlier.parquet"))
        db.sql(f"from events where {last_day}").write_parquet(str(folder / LAST_DAY))
