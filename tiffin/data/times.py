"""SQL that reads a time however it is spelled, and gives NULL sooner than guess."""

from tiffin.data.sql import literal

DAY_AND_MONTH = r"^(\d\d?)[./-](\d\d?)[./-](\d{4})"
EITHER_ORDER = r"^(0?[1-9]|1[0-2])[./-](0?[1-9]|1[0-2])[./-]\d{4}"
YEAR_FIRST = r"^(\d{4})[./年](\d\d?)[./月](\d\d?)(?:日 ?| |$)"

ISO_CLOCK = r"\d{4}-\d\d?-\d\d?([ T]\d\d?:[\d:.,]+)?"
ISO_INSTANT = r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)?)"
OFFSET = r"(?i)^(.*(?:T\d{4,6}|:\d\d(?:[.,]\d+)?(?: ?[AP]M)?)) ?(?:Z|UTC|GMT|(?:UTC|GMT)?([+-])(\d\d?):?(\d\d)?)$"
"""Groups: the clock, the sign, hours and minutes. Names such as CST are left out, as several zones share them."""

FLOAT = r"\d+(\.\d+)?([eE]\+?\d+)?"

DATES = ("%Y-%m-%d", "%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%a, %d %b %Y")
CLOCKS = (" %H:%M:%S", " %H:%M", "", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S.%f", ", %H:%M:%S", ", %I:%M:%S %p")
FORMATS = [date + clock for date in DATES for clock in CLOCKS] + ["%Y%m%dT%H%M%S", "%Y%m%d %H:%M:%S"]

# Outside these years a time is a placeholder, or was read in the wrong unit.
FIRST_YEAR, LAST_YEAR = 1980, 2199


def read_time(value: str, kind: str, zone: str, time_format: str | None, day_first: bool | None) -> str:
    """A TIMESTAMPTZ from `value`, whose DuckDB type id is `kind`. `zone` is SQL for the zone of local times.

    An hour that daylight saving skips or repeats is read as the later instant, so no event is seen too early.
    """
    if kind == "timestamp with time zone":
        return value
    if kind.startswith(("timestamp", "date")):
        return f"timezone({zone}, try_cast({value} as timestamp))"
    if time_format:
        given = f"try_strptime({value}::varchar, {literal(time_format)})"
        given = given if "%z" in time_format.lower() else f"timezone({zone}, {given}::timestamp)"
        # ISO 8601 stays readable, for requests files that another program wrote.
        iso = f"case when {value}::varchar like '____-__-__%' then {_from_text(f'{value}::varchar', zone, None)} end"
        return f"coalesce({given}, {iso})"
    if kind == "varchar":
        return _from_text(value, zone, day_first)
    return _from_number(f"try_cast({value} as {'bigint' if kind.endswith('int') else 'double'})", zone)


def in_range(instant: str) -> str:
    first, last = f"{FIRST_YEAR}-01-01 00:00:00Z", f"{LAST_YEAR}-12-31 23:59:59Z"
    return f"{instant} between timestamptz '{first}' and timestamptz '{last}'"


def _from_number(number: str, zone: str) -> str:
    """Within the allowed years, epoch units and the compact 20260302[1205[00]] have different sizes."""
    return f"""case
        when {number} between 3e8 and 8e9 then make_timestamptz(({number} * 1000000)::bigint)
        when {number} between 3e11 and 8e12 then make_timestamptz(({number} * 1000)::bigint)
        when {number} between 3e14 and 8e15 then make_timestamptz({number}::bigint)
        when {number} between 3e17 and 8e18 then make_timestamptz({number}::bigint // 1000)
        when length(try_cast({number} as bigint)::varchar) in (8, 12, 14)
        then timezone({zone}, try_strptime(rpad({number}::bigint::varchar, 14, '0'), '%Y%m%d%H%M%S')) end"""


def _from_text(text: str, zone: str, day_first: bool | None) -> str:
    """The first two branches are shortcuts for what warehouses write."""
    clock, sign, hours, minutes = (f"regexp_extract({text}, '{OFFSET}', {group})" for group in (1, 2, 3, 4))
    offset = f"to_minutes(({sign} || '1')::int * (('0' || {hours})::int * 60 + ('0' || {minutes})::int))"
    return f"""case
        when {text} like '____-__-_____:__:__' then timezone({zone}, try_cast({text} as timestamp))
        when regexp_full_match({text}, '{ISO_INSTANT}') then try_cast({text} as timestamptz)
        when regexp_full_match({text}, '\\d+') then {_from_number(f"try_cast({text} as bigint)", zone)}
        when regexp_full_match({text}, '{FLOAT}') then {_from_number(f"try_cast({text} as double)", zone)}
        when regexp_matches({text}, '{OFFSET}') then timezone('UTC', {_wall_clock(clock, day_first)} - {offset})
        else timezone({zone}, {_wall_clock(text, day_first)}) end"""


def _wall_clock(text: str, day_first: bool | None) -> str:
    """Bring a date of numbers into the order 2026-03-02, then read it with its time of day."""
    left, right = (f"try_cast(regexp_extract({text}, '{DAY_AND_MONTH}', {group}) as int)" for group in (1, 2))
    day_month, month_day = r"'\3-\2-\1'", r"'\3-\1-\2'"
    order = {True: day_month, False: month_day, None: f"if({left} = {right}, {day_month}, '?')"}[day_first]
    # Recent browsers and phones put a narrow no-break space before AM and PM.
    text = f"regexp_replace(replace({text}, chr(8239), ' '), '{YEAR_FIRST}', '\\1-\\2-\\3 ')"
    text = f"rtrim(regexp_replace({text}, '{DAY_AND_MONTH}', {order}))"
    return f"""case when regexp_full_match({text}, '{ISO_CLOCK}') then try_cast(replace({text}, ',', '.') as timestamp)
        else try_strptime({text}, {FORMATS}) end"""
