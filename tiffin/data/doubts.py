"""Input that can be used, but may not be what its owner thinks it is."""

from collections.abc import Iterator
from zoneinfo import ZoneInfo

from tiffin.clock import DAY, HOUR, from_micros
from tiffin.config.inputs import InputConfig
from tiffin.data.columns import plain_name
from tiffin.data.inputs import Inputs
from tiffin.data.sql import literals

STAND_IN_USERS = ("0", "-1", "null", "none", "nan", "anonymous", "guest", "unknown", "undefined")
TOTALS = ("total", "totals", "grand total", "sum", "合計", "合计", "总计")

HALF_HOUR = HOUR // 2


def doubts(inputs: Inputs, config: InputConfig) -> list[str]:
    """One sentence each. Needs the tables `pairs` and `people` that `examine` makes."""
    for name in ("items", "weather"):
        inputs.db.register(name, getattr(inputs, name))
    return [*inputs.notes, *_about_users(inputs, config), *_about_names(inputs), *_about_times(inputs, config)]


def _about_users(inputs: Inputs, config: InputConfig) -> Iterator[str]:
    db = inputs.db
    if not db.sql("from people limit 1").fetchall():
        yield "No event has a user."
    elif config.users and not db.sql("from people semi join users using (user_id) limit 1").fetchall():
        yield "No user of the log is in the users table."
    for user_id, events in db.sql(f"""
        from people where list_contains({literals(STAND_IN_USERS)}, lower(user_id))
        and events > 2 * (select median(events) from people) order by all
    """).fetchall():
        yield f'User "{user_id}" has {events:,} events. If that ID stands for nobody, list it in anonymous_ids.'


def _about_names(inputs: Inputs) -> Iterator[str]:
    db = inputs.db
    for table, key in {"items": "item_id", "users": "user_id"}.items():
        totals = db.sql(f"select {key} from {table} where list_contains({literals(TOTALS)}, lower({key}))").fetchall()
        for (total,) in totals:
            yield f'The {table} table has the ID "{total}". If that is a row of totals, remove it.'
    if "impressions" not in inputs.has:
        for name in inputs.tables["events"].extras:
            if "click" in name or "clk" in name:
                yield f"Every row counts as a click. If {name} says which are, set events.columns.clicked."
    spellings: dict[str, list[str]] = {}
    for (name,) in db.sql("select business from pairs union select business from items order by 1").fetchall():
        spellings.setdefault(plain_name(name or ""), []).append(name)
    for plain, names in spellings.items():
        if plain and len(names) > 1:
            yield f'"{names[0]}" and "{names[1]}" are spelled differently, so they are two businesses.'


def _about_times(inputs: Inputs, config: InputConfig) -> Iterator[str]:
    db = inputs.db
    slots = db.sql(f"select epoch_us(timestamp) // {HALF_HOUR} * {HALF_HOUR}, count(*) from events group by all")
    events = dict(slots.fetchall())
    if config.weather:
        days = {day for (day,) in db.sql(f"select distinct epoch_us(timestamp) // {DAY} from weather").fetchall()}
        near = {day + step for day in days for step in (-1, 0, 1)}
        if uncovered := sum(count for slot, count in events.items() if slot // DAY not in near):
            yield f"{uncovered:,} events are on days that the weather table does not cover."
    if config.cities:
        others = f"select min(city) from events where not list_contains({literals(config.cities)}, city)"
        if city := db.sql(others).fetchall()[0][0]:
            yield f'City "{city}" is not under [cities], and is taken to be in {config.timezone}.'
        return
    zone = ZoneInfo(config.events.timezone or config.timezone)
    clocks = [(from_micros(slot).astimezone(zone), count) for slot, count in events.items()]
    # Times that came with an offset would fall in the hour's first pass too.
    if not any(clock.utcoffset() != clock.replace(fold=1).utcoffset() for clock, _ in clocks) and (
        repeated := sum(count for clock, count in clocks if clock.fold)
    ):
        yield f"{repeated:,} events are in an hour that daylight saving repeats. Without an offset, it is the second."
