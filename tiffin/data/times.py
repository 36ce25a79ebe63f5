"""SQL that reads a time however it is spelled, and gives NULL sooner than guess."""

from tiffin.data.sql import literal

DAY_AND_MONTH = r"^(\d\d?)[./-](\d\d?)[./-](\d{4})"

OFFSET = r"(?i)^(.*(?:T\d{4,6}|:\d\d(?:[.,]\d+)?(?: ?[AP]M)?)) ?(?:Z|UTC|GMT|(?:UTC|GMT)?([+-])(\d\d?):?(\d\d)?)$"
NUMBER = r"\d+(\.\d+)?([eE]\+?\d+)?"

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
        instant = value
    elif kind.startswith(("timestamp", "date")):
        instant = f"timezone({zone}, try_cast({value} as timestamp))"
    elif kind != "varchar" and time_format is None:
        instant = _from_number(f"try_cast({value} as {'bigint' if kind.endswith('int') else 'double'})", zone)
    else:
        instant = _from_text(f"{value}::varchar", zone, day_first)
        if time_format:
            given = f"try_strptime({value}::varchar, {literal(time_format)})"
            given = given if "%z" in time_format.lower() else f"timezone({zone}, {given}::timestamp)"
            instant = f"coalesce({given}, {instant})"
    return instant


def in_range(instant: str) -> str:
    return f"({instant} >= timestamptz '{FIRST_YEAR}-01-01 00:00:00Z' and {instant} < timestamptz '{LAST_YEAR + 1}-01-01 00:00:00Z')"


def _from_number(number: str, zone: str) -> str:
    """Within the allowed years, epoch units and the compact 20260302[1205[00]] have different numbers of digits."""
    return f"""case
        when {number} between 3e8 and 8e9 then make_timestamptz(({number} * 1000000)::bigint)
        when {number} between 3e11 and 8e12 then make_timestamptz(({number} * 1000)::bigint)
        when {number} between 3e14 and 8e15 then make_timestamptz({number}::bigint)
        when {number} between 3e17 and 8e18 then make_timestamptz({number}::bigint // 1000)
        when length(try_cast({number} as bigint)::varchar) in (8, 12, 14)
        then timezone({zone}, try_strptime(rpad({number}::bigint::varchar, 14, '0'), '%Y%m%d%H%M%S')) end"""


def _from_text(text: str, zone: str, day_first: bool | None) -> str:
    """The first two branches are shortcuts for what warehouses write."""
    sign, hours, minutes = (f"regexp_extract({text}, '{OFFSET}', {group})" for group in (2, 3, 4))
    offset = f"to_minutes(({sign} || '1')::int * (('0' || {hours})::int * 60 + ('0' || {minutes})::int))"
    clock = _wall_clock(f"regexp_replace({text}, '{OFFSET}', '\\1')", day_first)
    return f"""case
        when {text} like '____-__-_____:__:__' then timezone({zone}, try_cast({text} as timestamp))
        when regexp_full_match({text}, '\\d{{4}}-\\d\\d-\\d\\d[ T]\\d\\d:\\d\\d:\\d\\d(\\.\\d+)?(Z|[+-]\\d\\d(:?\\d\\d)?)')
        then try_cast({text} as timestamptz)
        when regexp_full_match({text}, '\\d+') then {_from_number(f"try_cast({text} as bigint)", zone)}
        when regexp_full_match({text}, '{NUMBER}') then {_from_number(f"try_cast({text} as double)", zone)}
        when regexp_matches({text}, '{OFFSET}') then timezone('UTC', {clock} - {offset})
        else timezone({zone}, {_wall_clock(text, day_first)}) end"""


def _wall_clock(text: str, day_first: bool | None) -> str:
    """Bring a date of numbers into the order 2026-03-02, then read it with its time of day."""
    text = f"regexp_replace(replace({text}, '\u202f', ' '), '^(\\d{{4}})[./年](\\d\\d?)[./月](\\d\\d?)(?:日 ?| |$)', '\\1-\\2-\\3 ')"
    if day_first is None:
        same = f"try_cast(regexp_extract({text}, '{DAY_AND_MONTH}', 1) as int) = try_cast(regexp_extract({text}, '{DAY_AND_MONTH}', 2) as int)"
        order = f"if({same}, '\\3-\\2-\\1', '?')"
    else:
        order = "'\\3-\\2-\\1'" if day_first else "'\\3-\\1-\\2'"
    text = f"rtrim(regexp_replace({text}, '{DAY_AND_MONTH}', {order}))"
    return f"""case when regexp_full_match({text}, '\\d{{4}}-\\d\\d?-\\d\\d?([ T]\\d\\d?:[\\d:.,]+)?')
        then try_cast(replace({text}, ',', '.') as timestamp) else try_strptime({text}, {FORMATS}) end"""


def why_unreadable(text: str, section: str) -> str:
    """SQL for the rest of a sentence that begins with the column and its value."""
    return f"""case
        when regexp_matches({text}, '^(0?[1-9]|1[0-2])[./-](0?[1-9]|1[0-2])[./-]\\d{{4}}')
        then 'may have the day or the month first. Set {section}.time_format in tiffin.toml, such as "%d/%m/%Y %H:%M:%S"'
        when regexp_full_match({text}, '\\d{{5}}(\\.\\d+)?')
        then 'looks like a spreadsheet''s serial number. Format the cells as dates and save the file again'
        else 'is not a time from {FIRST_YEAR} to {LAST_YEAR} that Tiffin can read. Correct it, or set {section}.time_format in tiffin.toml'
        end"""
