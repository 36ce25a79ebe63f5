"""SQL that reads IDs, text, labels and numbers. Each gives NULL for what it cannot read exactly."""

MAX_ID_BYTES = 256
MAX_TEXT_BYTES = 1_000_000

POINT = r"[-+]?(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?([eE][-+]?\d+)?"
COMMA = r"[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][-+]?\d+)?"
"""Numbers with a decimal point, and with a decimal comma. `1,234` and `1.234` match both."""

WHOLE_FLOAT = r"-?\d+\.0+"

NOT_AVAILABLE = ["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-"]

# The bits of a float's significand: whole numbers from 2 to this power on have been rounded.
FLOATS = {"float": 24, "double": 53}


def cell(column: str, kind: str, in_csv: bool) -> str:
    """The value without what the format wraps it in: CSV's padding and `\\N`, Parquet's bytes, pandas' NaN."""
    if in_csv:
        trimmed = f"nullif(nullif(trim({column}, ' '), ''), '\\N')"
        return f"if({column} like ' %' or {column} like '% ' or {column} = '\\N', {trimmed}, {column})"
    if kind in FLOATS:
        return f"case when not isnan({column}) then {column} end"
    if kind == "blob":
        return f"nullif(coalesce(try(decode({column})), hex({column})), '')"
    return f"nullif({column}, '')" if kind == "varchar" else column


def is_missing(value: str) -> str:
    """For numbers and labels only: `NA` is a good ID, and a good name."""
    return f"({value} is null or list_contains({NOT_AVAILABLE}, lower(trim({value}::varchar))))"


def lost_digits(value: str, kind: str) -> str:
    if kind in FLOATS:
        return f"(abs({value}) >= 2 ** {FLOATS[kind]} or {value} <> trunc({value}))"
    if kind != "varchar":
        return "false"
    return f"""case when contains({value}, '.') or contains({value}, '+') then
        regexp_full_match({value}, '-?\\d([.,]\\d+)?[eE]\\+\\d\\d|-?\\d\\.\\d+E\\d\\d?')
        or regexp_full_match({value}, '{WHOLE_FLOAT}') and abs(try_cast({value} as double)) >= 2 ** {FLOATS["double"]}
        else false end"""


def read_id(value: str, kind: str, floats: bool) -> str:
    """`floats`: every ID of this text column is written like `7.0`, as pandas writes integers that have gaps."""
    if kind.endswith(("int", "integer")):
        return f"{value}::varchar"
    if kind == "decimal":
        return f"regexp_replace({value}::varchar, '\\.0+$', '')"
    if kind in FLOATS:
        return f"case when not {lost_digits(value, kind)} then {value}::bigint::varchar end"
    text = f"split_part({value}::varchar, '.', 1)" if floats else f"{value}::varchar"
    return f"""case when not {lost_digits(value, kind)} and strlen({text}) <= {MAX_ID_BYTES}
        and not contains({text}, chr(0)) and not contains({text}, chr(31)) then {text} end"""


def read_text(value: str, kind: str) -> str:
    if kind in FLOATS:
        return f"regexp_replace({value}::varchar, '\\.0$', '')"
    if kind == "list":
        return f"nullif(array_to_string({value}, ', '), '')"
    text = f"{value}::varchar"
    tidy = f"nullif(trim(nfc_normalize(replace(replace({text}, chr(160), ' '), chr(0), ''))), '')"
    return f"case when regexp_full_match({text}, '[!-~]+') then {text} else {tidy} end"


def read_label(value: str, kind: str) -> str:
    if kind == "boolean":
        return value
    number = f"case try_cast({value} as double) when 1 then true when 0 then false end"
    if kind != "varchar":
        return number
    return f"""case when {value} = '0' then false when {value} = '1' then true
        when list_contains(['true', 't', 'yes', 'y', '1,0'], lower({value})) then true
        when list_contains(['false', 'f', 'no', 'n', '0,0'], lower({value})) then false else {number} end"""


def bare_number(text: str) -> str:
    """Without a currency sign or spaces between thousands, and in ASCII."""
    digits = f"regexp_replace({text}, '[\\p{{Sc}}\\p{{Zs}}''’]', '', 'g')"
    return f"translate({digits}, '０１２３４５６７８９．，−－', '0123456789.,--')"


def read_number(value: str, kind: str, decimal: str | None) -> str:
    """`decimal` is the column's decimal mark, or None where `1.234` could be either."""
    if kind != "varchar":
        return f"try_cast({value} as double)"
    bare = bare_number(value)
    point = f"case when regexp_full_match({bare}, '{POINT}') then try_cast(replace({bare}, ',', '') as double) end"
    comma = f"""case when regexp_full_match({bare}, '{COMMA}')
        then try_cast(replace(replace({bare}, '.', ''), ',', '.') as double) end"""
    if decimal is None:
        return f"case when coalesce({point} = {comma}, true) then coalesce({point}, {comma}) end"
    if decimal == ",":
        return comma
    # DuckDB's cast alone would take 2026_03 and NaN for numbers.
    cast = f"try_cast({value} as double)"
    return f"if(not contains({value}, '_') and not isnan({cast}), {cast}, {point})"
