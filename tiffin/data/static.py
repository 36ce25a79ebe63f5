"""The items, users and weather tables in their canonical form."""

import re

import pyarrow as pa

from tiffin.data.catalogue import SEPARATOR, UNKNOWN_BUSINESS, fallback_business
from tiffin.data.columns import FACTS, typed_columns
from tiffin.data.contexts import locate
from tiffin.data.distinct import map_text
from tiffin.data.faults import LARGEST_NUMBER
from tiffin.data.past import Attributes
from tiffin.data.sql import literal, literals
from tiffin.data.staging import Staged, Stager
from tiffin.data.values import is_missing
from tiffin.data.weather import READINGS, normalise_weather

CODE_NAME = re.compile(r"(^|_)(id|ids|code|zip|zipcode|postcode|phone)$")
SMALLEST_CODE = 100_000

ROW_COUNTER = re.compile(r"|unnamed_\d+|index_level_\d+")
"""What pandas calls its index. A separator at the end of each line also makes a column with no name."""


def _keep_one_each(stager: Stager, staged: Staged, keys: list[str]) -> None:
    """Equal rows count once. Rows that disagree about one thing are unusable, as nothing says which is right."""
    stager.drop_duplicates(staged)
    key = ", ".join(keys)
    name = literal(" and ".join(staged.columns[name] for name in keys) + " ")
    cause = f"{name} || to_json(concat_ws(', ', {key})) || ' came before, with other values'"
    stager.reject(staged, cause, f"qualify row_number() over (partition by {key} order by rowid) > 1")


def _attributes(stager: Stager, staged: Staged) -> tuple[Attributes, str]:
    """The kind of each named extra column, and SQL for them all. Numbers that are codes stay text."""
    kinds: Attributes = {}
    selected = ""
    for place, name in enumerate(staged.extras):
        if ROW_COUNTER.fullmatch(name):
            continue
        text, number = f"text_{place}", f"number_{place}"
        [(numbers, words, word, coded)] = stager.db.sql(f"""
            select count({number}), count(*) filter (is_word), min({text}) filter (is_word),
                   bool_or(regexp_matches({text}, '^0\\d'))
                   or bool_and({number} = trunc({number})) and median({number}) >= {SMALLEST_CODE}
            from (select *, {number} is null and not {is_missing(text)} as is_word from {staged.name})
        """).fetchall()
        coded = coded or CODE_NAME.search(name)
        if 0 < words < numbers and not coded:
            stager.notes.append(f'{staged.section}: {name} is mostly numbers, but is read as text for "{word[:60]}".')
        value = text if words or coded else f"case when abs({number}) <= {LARGEST_NUMBER} then {number} end"
        selected += f", {value} as attribute_{len(kinds)}"
        kinds[name] = "text" if words or coded else "number"
    return kinds, selected


def canonical_items(stager: Stager, staged: Staged, event_business: bool) -> tuple[pa.Table, Attributes]:
    """One row per stored key. Also makes the table `shared`, of the IDs that several businesses use."""
    _keep_one_each(stager, staged, [name for name in ("item_id", "business") if name in staged.columns])
    kinds, attributes = _attributes(stager, staged)
    rows = f"select {typed_columns(('item_id', *FACTS), staged.columns)} {attributes} from {staged.name}"
    stager.db.execute(f"create table shared as select item_id from ({rows}) group by all having count(*) > 1")
    named = [name for (name,) in stager.db.sql(f"select distinct business from ({rows})").fetchall() if name]
    fallback = "null" if event_business else literal(fallback_business(named))
    key = f"item_id || '{SEPARATOR}' || coalesce(business, '{UNKNOWN_BUSINESS}')"
    items = stager.db.sql(f"""
        select * replace (if(item_id in (from shared), {key}, item_id) as item_id,
                          coalesce(business, {fallback}) as business)
        from ({rows}) order by 1
    """).to_arrow_table()
    names = ("area_id", "lat", "lon")
    area_id, lat, lon = (items[name].combine_chunks() for name in names)
    place = locate(area_id, lat, lon, stager.config.area_resolution)
    for name, column in zip(names, place, strict=True):
        items = items.set_column(items.schema.get_field_index(name), name, column)
    return items, kinds


def canonical_users(stager: Stager, staged: Staged | None) -> Attributes:
    """Makes the view `users`."""
    if staged is None:
        stager.db.execute("create view users as select '' as user_id where false")
        return {}
    anonymous = literals(stager.config.anonymous_ids)
    stager.db.execute(f"delete from {staged.name} where user_id is null or list_contains({anonymous}, user_id)")
    _keep_one_each(stager, staged, ["user_id"])
    kinds, attributes = _attributes(stager, staged)
    stager.db.execute(f"create view users as select user_id {attributes} from {staged.name}")
    return kinds


def canonical_weather(stager: Stager, staged: Staged | None, events: set[str], zone: str) -> pa.Table:
    """Readings by `place`. A table whose times are all midnight is daily, and is kept on the local clock."""
    if staged is None:
        return READINGS.empty_table()
    # A place that no event can name would hide the reading from them all.
    usable = {"area_id": events & {"area_id", "lat"}, "city": events & {"city"}}
    places = [name for name in usable if usable[name] and name in staged.columns]
    stager.db.execute(f"alter table {staged.name} drop others")
    _keep_one_each(stager, staged, ["timestamp", *places])
    readings = stager.db.sql(f"""
        select if(daily, local, timezone('UTC', timestamp)) as timestamp, daily,
               coalesce({", ".join([*places, "null::varchar"])}) as place,
               {typed_columns(("weather", "temperature"), staged.columns)}
        from (select *, timezone({zone}, timestamp) as local, bool_and(local::time = '00:00:00') over () as daily
              from {staged.name})
        order by all
    """).to_arrow_table()
    return readings.set_column(3, "weather", map_text(normalise_weather, readings["weather"].combine_chunks()))
