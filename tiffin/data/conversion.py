"""The query that turns one file's cells into typed columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import duckdb

from tiffin.config.inputs import InputConfig, TableConfig
from tiffin.data import times, values
from tiffin.data.columns import COLUMNS, Layout
from tiffin.data.faults import BLANK, column_faults
from tiffin.data.sources import Source
from tiffin.data.spelling import Spelling, survey
from tiffin.data.sql import literal


def zone_of(config: InputConfig, table: TableConfig, has_city: bool) -> str:
    """SQL for the zone of a row's local times."""
    if table.timezone or not (config.cities and has_city):
        return literal(table.timezone or config.timezone)
    cases = " ".join(f"when {literal(name)} then {literal(city.timezone)}" for name, city in config.cities.items())
    return f"case city {cases} else {literal(config.timezone)} end"


@dataclass(frozen=True)
class Conversion:
    """`found` and `extras` give each wanted column's position in the file, or None where only other files have it."""

    config: InputConfig
    table: TableConfig
    layout: Layout
    source: Source
    found: Mapping[str, int | None]
    extras: Mapping[str, int | None]

    def query(self, db: duckdb.DuckDBPyConnection) -> str:
        """Row for row: the typed columns, then `fault` (NULL for a usable row) and `text` (an unusable row's cells).

        Extra columns become `text_N` and `number_N` where the layout has attributes, else one hash, `others`.
        The query has no join, not even the one that DuckDB makes of a long `in`, so the rows keep their order.
        """
        rows = self.source.open()
        types = [kind.id for kind in db.sql(rows).types]
        attributes = {f"x{n}": place for n, place in enumerate(self.extras.values()) if self.layout.attributes}
        kinds, cells = {}, {}
        for name, place in {**self.found, **attributes}.items():
            column, kind = ("null::varchar", "varchar") if place is None else (f"c{place}", types[place])
            cells[f"raw_{name}"] = values.cell(column, kind, in_csv=self.source.format == "csv")
            kinds[name] = "varchar" if kind == "blob" else kind
        rows = _with_columns(rows, cells)

        def spelled(wanted: str) -> list[str]:
            return [name for name, kind in kinds.items() if kind == "varchar" and _kind(name) == wanted]

        spelling = survey(db, rows, spelled("time"), spelled("number"), spelled("id"))
        # The time comes last, as its zone depends on the city.
        typed = {name: self._read(name, kinds[name], spelling) for name in sorted(self.found, key="timestamp".__eq__)}
        for number, name in enumerate(attributes):
            typed[f"text_{number}"] = values.read_text(f"raw_{name}", kinds[name])
            typed[f"number_{number}"] = self._read_attribute(name, kinds[name], spelling)
        if not self.layout.attributes:
            typed["others"] = self._others()
        rows = _with_columns(_with_columns(rows, typed), {"fault": self._fault(kinds, types)})
        pairs = ", ".join(f"{literal(self.source.header[n])}, c{n}::varchar" for n in range(self.source.width))
        text = f"case when fault <> '{BLANK}' then json_object({pairs})::varchar end"
        return f"select {', '.join(typed)}, fault, {text} as text from ({rows})"

    def _read(self, name: str, kind: str, spelling: Spelling) -> str:
        value = f"raw_{name}"
        match _kind(name):
            case "id":
                return values.read_id(value, kind, floats=name in spelling.float_ids)
            case "label":
                return values.read_label(value, kind)
            case "number":
                return values.read_number(value, kind, self._decimal(name, spelling))
            case "time":
                zone = zone_of(self.config, self.table, "city" in self.found)
                return times.read_time(value, kind, zone, self.table.time_format, spelling.day_first)
        text = values.read_text(value, kind)
        return f"lower({text})" if name == "event_type" else text

    def _read_attribute(self, name: str, kind: str, spelling: Spelling) -> str:
        """An extra column as a number. Only the whole table can say whether it is one."""
        decimal = self._decimal(name, spelling)
        known = [self.table.decimal, *(mark for column, mark in spelling.decimals.items() if column in COLUMNS)]
        # With no other sign of decimal commas, "3,7" is more likely a list.
        if decimal == "," and "," not in known and self.source.delimiter in (",", None):
            decimal = "."
        flag = f"case lower(raw_{name}::varchar) when 'true' then 1 when 'false' then 0 end"
        return f"coalesce({values.read_number(f'raw_{name}', kind, decimal)}, {flag})"

    def _decimal(self, name: str, spelling: Spelling) -> str | None:
        """The setting, else the column's own mark, else the one that the file's other columns agree on."""
        marks = set(spelling.decimals.values())
        if mark := self.table.decimal or spelling.decimals.get(name) or (marks.pop() if len(marks) == 1 else None):
            return mark
        return None if name in spelling.open_commas or self.source.delimiter == ";" else "."

    def _others(self) -> str:
        """What tells rows apart besides Tiffin's columns. A partition does not: a second delivery may be a day late."""
        places = [place for place in self.extras.values() if place is not None and place < self.source.width]
        if not places or "event_id" in self.found:
            return "0::ubigint"
        return f"hash({', '.join(f'c{place}' for place in places)})"

    def _fault(self, kinds: Mapping[str, str], types: Sequence[str]) -> str:
        empty = " and ".join(
            f"coalesce(trim(c{n}), '') = ''" if kind == "varchar" else f"c{n} is null"
            for n, kind in enumerate(types[: self.source.width])
        )
        # A JSON line that cannot be parsed comes as a row of nulls, and blank lines do not come at all.
        blank = "the line is not a JSON object with values" if self.source.format == "json" else BLANK
        clauses = [f"when if(raw_{next(iter(self.found))} is null, {empty}, false) then '{blank}'"]
        for name, place in self.found.items():
            header = name if place is None else self.source.header[place].strip()
            clauses.append(column_faults(self.config, self.layout, name, header, kinds[name]))
        return f"case {' '.join(clauses)} end"


def _kind(name: str) -> str:
    """Extra columns are surveyed as numbers."""
    return COLUMNS[name][0] if name in COLUMNS else "number"


def _with_columns(rows: str, columns: Mapping[str, str]) -> str:
    return f"select *, {', '.join(f'{sql} as {name}' for name, sql in columns.items())} from ({rows})"
