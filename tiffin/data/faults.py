"""SQL that says what is wrong with a row, from each column's cell `raw_<name>` and its typed value `<name>`."""

from tiffin.config.inputs import InputConfig
from tiffin.data import times, values
from tiffin.data.columns import COLUMNS, Layout
from tiffin.data.sql import literal, literals

BLANK = "blank"
"""The `fault` of a row with nothing in it, which is left out without being wrong."""

SHORT_TEXTS = ("business", "city", "weather")
"""They become parts of keys, so they have the limit of IDs."""

LARGEST_NUMBER = 1e18

Causes = dict[str, str]
"""Conditions on an unusable cell, in the order to try them, and what to say of it."""


def column_faults(config: InputConfig, layout: Layout, name: str, header: str, kind: str) -> str:
    """`when ... then` clauses for the column that the file calls `header`, whose DuckDB type id is `kind`."""
    text = f"raw_{name}::varchar"
    wrong, causes = _causes(config, layout.section, name, kind)
    why = " ".join(f"when {condition} then {literal(cause)}" for condition, cause in causes.items())
    clauses = f"when {wrong} then {literal(header)} || ' ' || to_json(left({text}, 60)) || ' ' || case {why} end"
    if name in ("clicked", "event_type") or (name in ("item_id", "timestamp") and name in layout.required):
        clauses += f" when {name} is null then {literal(f'{header} is empty')}"
    return clauses


def _causes(config: InputConfig, section: str, name: str, kind: str) -> tuple[str, Causes]:
    """When the cell is unusable, and why."""
    cell, text = f"raw_{name}", f"raw_{name}::varchar"
    unread = f"{name} is null and {cell} is not null"
    match COLUMNS[name][0]:
        case "id":
            return unread, {
                values.lost_digits(cell, kind): (
                    "is a floating-point number, which has lost digits of the ID. Export the column as text or integers"
                ),
                f"strlen({text}) > {values.MAX_ID_BYTES}": f"is longer than the limit of {values.MAX_ID_BYTES} bytes",
                "true": "contains the control character U+0000 or U+001F",
            }
        case "time":
            setting = f"{section}.time_format in tiffin.toml"
            return f"{cell} is not null and not coalesce({times.in_range(name)}, false)", {
                f"regexp_matches({text}, '{times.EITHER_ORDER}')": (
                    f'may have the day or the month first. Set {setting}, such as "%d/%m/%Y %H:%M:%S"'
                ),
                f"regexp_full_match({text}, '\\d{{5}}(\\.\\d+)?')": (
                    "looks like a spreadsheet's serial number. Format the cells as dates and save the file again"
                ),
                "true": f"is not a time from {times.FIRST_YEAR} to {times.LAST_YEAR}. Correct it, or set {setting}",
            }
        case "label":
            return f"if({unread}, not {values.is_missing(cell)}, false)", {"true": "is not 1, 0, true or false"}
        case "number":
            spelled = f"regexp_full_match({values.bare_number(text)}, '{values.POINT}|{values.COMMA}')"
            return f"if({unread}, not {values.is_missing(cell)}, abs({name}) > {LARGEST_NUMBER})", {
                f"{name} is null and {spelled}": (
                    f"may have a decimal point or a decimal comma. Set {section}.decimal in tiffin.toml"
                ),
                f"{name} is null": "is not a number",
                "true": f"is beyond the limit of {LARGEST_NUMBER:g}",
            }
    if name == "event_type":
        known = literals(value.lower() for _, names in config.event_types for value in names)
        cause = "is not an impression, a click or an order. List it under [event_types] in tiffin.toml"
        return f"not list_contains({known}, {name})", {"true": cause}
    limit = values.MAX_ID_BYTES if name in SHORT_TEXTS else values.MAX_TEXT_BYTES
    return f"strlen({name}) > {limit}", {"true": f"is longer than the limit of {limit:,} bytes"}
