"""The items, users and weather tables in their canonical form."""

import re

import pyarrow as pa

from tiffin.data.catalogue import SEPARATOR, UNKNOWN_BUSINESS, fallback_business
from tiffin.data.columns import FACTS, typed_columns
from tiffin.data.contexts import locate
from tiffin.data.distinct import map_text
from tiffin.data.log import Attributes
from tiffin.data.sql import literal, literals
from tiffin.data.staging import Staged, Stager
from tiffin.data.values import is_missing
from tiffin.data.weather import normalise_weather

CODE_NAME = re.compile(r"(^|_)(id|ids|code|zip|zipcode|postcode|phone)$")
SMALLEST_CODE = 100_000


def _keep_one_each(stager: Stager, staged: Staged, keys: list[str]) -> None:
    """Equal rows count once. Rows that disagree about one thing are unusable, as nothing says which is right."""
    stager.drop_duplicates(staged)
    key = ", ".join(keys)
    name = literal(" and ".join(staged.columns[name] for name in keys) + " ")
    stager.reject(staged, f"""
        select rowid, {name} || to_json(concat_ws(', ', {key})) || ' came before, with other values',
               to_json(struct_pack({", ".join(staged.columns)}))::varchar
        from {staged.name} qualify row_number() over (partition by {key} order by rowid) > 1
    """)  # fmt: skip


def _attributes(stager: Stager, staged: Staged) -> tuple[Attributes, str]:
    """The kind of each named extra column, and SQL for them all. Numbers that are codes stay text."""
    kinds: Attributes = {}
    selected = ""
    for place, name in enumerate(staged.extras):
        # A column without a name is a row counter, or comes from a separator at the end of each line.
        if not name or re.fullmatch(r"unnamed_\d+|index_level_\d+", name):
            continue
        text, number = f"text_{place}", f"number_{place}"
        [(numeric, coded)] = stager.db.sql(f"""
            select bool_and({number} is not null or {is_missing(text)}),
                   bool_or(regexp_matches({text}, '^0\\d'))
                   or bool_and({number} = trunc({number})) and median({number}) >= {SMALLEST_CODE}
            from {staged.name}
        """).fetchall()
        is_number = numeric and not coded and not CODE_NAME.search(name)
        selected += (
            f", {f'case when isfinite({number}) then {number} end' if is_number else text} as attribute_{len(kinds)}"
        )
        kinds[name] = "number" if is_number else "text"
    return kinds, selected


def canonical_items(stager: Stager, staged: Staged, event_business: bool) -> tuple[pa.Table, Attributes]:
    """One row per stored key. Also makes the table `shared`, of the IDs that several businesses use."""
    _keep_one_each(stager, staged, [name for name in ("item_id", "business") if name in staged.columns])
    kinds, attributes = _attributes(stager, staged)
    rows = f"select {typed_columns(('item_id', *FACTS), staged.columns)} {attributes} from {staged.name}"
    stager.db.execute(f"create table shared as select item_id from ({rows}) group by all having count(*) > 1")
    named = [name for (name,) in stager.db.sql(f"select distinct business from ({rows})").fetchall() if name]
    fallback = "null" if event_business else literal(fallback_business(named))
    items = stager.db.sql(f"""
        select * replace (
            if(item_id in (from shared), item_id || '{SEPARATOR}' || coalesce(business, '{UNKNOWN_BUSINESS}'), item_id) as item_id,
            coalesce(business, {fallback}) as business)
        from ({rows}) order by 1
    """).to_arrow_table()
    names = ("area_id", "lat", "lon")
    place = locate(*(items[name].combine_chunks() for name in names), stager.config.area_resolution)
    for name, column in zip(names, place, strict=True):
        items = items.set_column(items.schema.get_field_index(name), name, column)
    return items, kinds


def canonical_users(stager: Stager, staged: Staged | None) -> tuple[pa.Table, Attributes]:
    if staged is None:
        return pa.table({"user_id": pa.array([], pa.string())}), {}
    anonymous = literals(stager.config.anonymous_ids)
    stager.db.execute(f"delete from {staged.name} where user_id is null or list_contains({anonymous}, user_id)")
    _keep_one_each(stager, staged, ["user_id"])
    kinds, attributes = _attributes(stager, staged)
    return stager.db.sql(f"select user_id {attributes} from {staged.name} order by 1").to_arrow_table(), kinds


def canonical_weather(stager: Stager, staged: Staged | None, events: set[str], zone: str) -> pa.Table:
    """Readings by `place`. A table whose times are all midnight is daily, and is kept on the local clock."""
    if staged is None:
        return stager.db.sql("""select null::timestamp as timestamp, true as daily, null::varchar as place,
                                null::varchar as weather, null::double as temperature limit 0""").to_arrow_table()  # fmt: skip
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
