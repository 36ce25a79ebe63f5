"""The query that turns one file's cells into typed columns, and says what is wrong with each row."""

from collections.abc import Mapping
from dataclasses import dataclass

import duckdb

from tiffin.config.inputs import InputConfig, TableConfig
from tiffin.data import times, values
from tiffin.data.columns import COLUMNS, Layout
from tiffin.data.sources import Source
from tiffin.data.spelling import Spelling, survey
from tiffin.data.sql import literal, literals

BLANK, ERASED = "blank", "erased"
"""Values of `fault` for rows that are left out without being wrong."""

NEVER_EMPTY = ("item_id", "timestamp", "clicked", "event_type")
KEY_TEXTS = ("business", "city", "weather")


@dataclass(frozen=True)
class Conversion:
    """`found` and `extras` give the position in the file of each wanted column, or None where it lacks one."""

    config: InputConfig
    table: TableConfig
    layout: Layout
    source: Source
    found: Mapping[str, int | None]
    extras: Mapping[str, int | None]

    def query(self, db: duckdb.DuckDBPyConnection, erasing: bool) -> str:
        """Row for row: the typed columns, then `fault` (NULL for a usable row) and `text` (an unusable row's cells).

        Extra columns become `text_N` and `number_N` where the layout has attributes, else one hash, `others`.
        """
        raw = self.source.open()
        types = [kind.id for kind in db.sql(raw).types]
        attributes = {f"x{n}": place for n, place in enumerate(self.extras.values())} if self.layout.attributes else {}
        kinds, cells = {}, []
        for name, place in {**self.found, **attributes}.items():
            kind = "varchar" if place is None else types[place]
            column = "null::varchar" if place is None else f"c{place}"
            cells.append(f"{values.cell(column, kind, self.source.format == 'csv')} as raw_{name}")
            kinds[name] = "varchar" if kind == "blob" else kind
        cleaned = f"select *, {', '.join(cells)} from ({raw})"

        def text_columns(wanted: str) -> list[str]:
            return [f"raw_{name}" for name, kind in kinds.items() if kind == "varchar" and _kind(name) == wanted]

        spelling = survey(db, cleaned, *map(text_columns, ("time", "number", "id")))
        # The time comes last, as its zone depends on the city.
        typed = {name: self._read(name, kinds[name], spelling) for name in sorted(self.found, key="timestamp".__eq__)}
        for number, name in enumerate(attributes):
            typed |= self._attribute(number, kinds[name], spelling)
        if not self.layout.attributes:
            others = [f"c{place}" for place in self.extras.values() if place is not None and place < self.source.width]
            typed["others"] = f"hash({', '.join(others)})" if others and "event_id" not in self.found else "0::ubigint"

        own = [f"c{place}" for place in range(self.source.width)]
        blank = " and ".join(
            f"coalesce(trim({c}), '') = ''" if kind == "varchar" else f"{c} is null"
            for c, kind in zip(own, types, strict=False)
        )
        faults = [f"when if(raw_{next(iter(self.found))} is null, {blank}, false) then '{BLANK}'"]
        if erasing and "user_id" in self.found:
            faults.append(f"when sha256(user_id) in (select digest from erased) then '{ERASED}'")
        faults += [self._fault(name, kinds[name]) for name in self.found]
        pairs = ", ".join(f"{literal(name)}, {c}::varchar" for name, c in zip(self.source.header, own, strict=False))
        return f"""
            select {", ".join(typed)}, fault,
                   case when fault not in ('{BLANK}', '{ERASED}') then json_object({pairs})::varchar end as text
            from (select *, case {" ".join(faults)} end as fault
                  from (select *, {", ".join(f"{sql} as {name}" for name, sql in typed.items())} from ({cleaned})))"""

    def _read(self, name: str, kind: str, spelling: Spelling) -> str:
        value = f"raw_{name}"
        match _kind(name):
            case "id":
                return values.read_id(value, kind, value in spelling.float_ids)
            case "label":
                return values.read_label(value, kind)
            case "number":
                number = values.read_number(value, kind, self._decimal(value, spelling))
                return f"nullif({number}, 'nan'::double)"
            case "time":
                zone = zone_of(self.config, self.table, "city" in self.found)
                return times.read_time(value, kind, zone, self.table.time_format, spelling.day_first)
        text = values.read_text(value, kind)
        return f"lower({text})" if name == "event_type" else text

    def _attribute(self, number: int, kind: str, spelling: Spelling) -> dict[str, str]:
        """Both readings of an extra column. Only the whole table can say which is right."""
        value = f"raw_x{number}"
        decimal = self._decimal(value, spelling)
        # Elsewhere than among decimal commas, "3,7" is more likely a list.
        if decimal == "," and not self.table.decimal and self.source.delimiter in (",", None):
            decimal = (
                ","
                if any(mark == "," and name.removeprefix("raw_") in COLUMNS for name, mark in spelling.decimals.items())
                else "."
            )
        flag = f"case lower({value}::varchar) when 'true' then 1 when 'false' then 0 end"
        return {
            f"text_{number}": values.read_text(value, kind),
            f"number_{number}": f"coalesce({values.read_number(value, kind, decimal)}, {flag})",
        }

    def _decimal(self, value: str, spelling: Spelling) -> str | None:
        """The setting, else the column's own mark, else the one that the file's other columns agree on."""
        marks = set(spelling.decimals.values())
        if mark := self.table.decimal or spelling.decimals.get(value) or (marks.pop() if len(marks) == 1 else None):
            return mark
        return None if value in spelling.open_commas or self.source.delimiter == ";" else "."

    def _fault(self, name: str, kind: str) -> str:
        """The `when ... then` clauses for one column."""
        value, section = f"raw_{name}", self.layout.section
        place = self.found[name]
        shown = literal(name if place is None else self.source.header[place].strip())
        unread = f"{name} is null and {value} is not null"
        match _kind(name):
            case "id":
                wrong, why = unread, values.why_no_id(value, kind)
            case "time":
                wrong = f"{value} is not null and not coalesce({times.in_range(name)}, false)"
                why = times.why_unreadable(f"{value}::varchar", section)
            case "label":
                wrong = f"if({unread}, {'true' if name == 'clicked' else 'not ' + values.is_missing(value)}, false)"
                why = "'is not 1, 0, true or false'"
            case "number":
                wrong = f"if({unread}, not {values.is_missing(value)}, abs({name}) > 1e18)"
                why = f"""if(regexp_full_match({values.bare_number(f"{value}::varchar")}, '{values.POINT}|{values.COMMA}') and {name} is null,
                    'may have a decimal point or a decimal comma. Set {section}.decimal in tiffin.toml',
                    'is not a number of at most 18 digits')"""
            case _ if name == "event_type":
                known = [value.lower() for _, names in self.config.event_types for value in names]
                wrong = f"not list_contains({literals(known)}, event_type)"
                why = "'is not an impression, a click or an order. List it under [event_types] in tiffin.toml'"
            case _:
                limit = values.MAX_ID_BYTES if name in KEY_TEXTS else values.MAX_TEXT_BYTES
                wrong, why = f"strlen({name}) > {limit}", f"'is longer than the limit of {limit:,} bytes'"
        clauses = f"when {wrong} then {shown} || ' ' || to_json(left({value}::varchar, 60)) || ' ' || {why}"
        optional_time = name in self.layout.optional and name in ("timestamp", "item_id")
        if name in NEVER_EMPTY and not optional_time:
            clauses += f" when {name} is null then {shown} || ' is empty'"
        return clauses


def _kind(name: str) -> str:
    """Extra columns are surveyed as numbers."""
    return COLUMNS[name][0] if name in COLUMNS else "number"


def zone_of(config: InputConfig, table: TableConfig, has_city: bool) -> str:
    """SQL for the zone of a row's local times."""
    if table.timezone or not (config.cities and has_city):
        return literal(table.timezone or config.timezone)
    cases = " ".join(f"when {literal(name)} then {literal(city.timezone)}" for name, city in config.cities.items())
    return f"case city {cases} else {literal(config.timezone)} end"
