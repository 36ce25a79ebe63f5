"""What a file's own values settle about how the rest are written."""

from dataclasses import dataclass, field

import duckdb

from tiffin.data.times import DAY_AND_MONTH
from tiffin.data.values import COMMA, POINT, WHOLE_FLOAT, bare_number

SAMPLE_ROWS = 5_000


@dataclass
class Spelling:
    """A later row that contradicts it is unusable, never read another way."""

    day_first: bool | None = None
    open_dates: bool = False
    """There are dates like 03/04/2026, and none that shows the order."""
    decimals: dict[str, str] = field(default_factory=dict)
    """The mark of each column that has a number which can be read in one way only."""
    open_commas: set[str] = field(default_factory=set)
    """Columns with a number like `1,234`."""
    float_ids: set[str] = field(default_factory=set)
    """Columns whose every ID is written like `7.0`."""

    @property
    def settled(self) -> bool:
        return not (self.open_dates or self.float_ids or self.open_commas - set(self.decimals))


def survey(db: duckdb.DuckDBPyConnection, rows: str, times: list[str], numbers: list[str], ids: list[str]) -> Spelling:
    """Look at the text columns `raw_<name>` of a query: its first rows, and all of them if those leave a doubt."""
    if not (times or numbers or ids):
        return Spelling()
    first = _survey(db, f"{rows} limit {SAMPLE_ROWS}", times, numbers, ids)
    return first if first.settled else _survey(db, rows, times, numbers, ids)


def _survey(db: duckdb.DuckDBPyConnection, rows: str, times: list[str], numbers: list[str], ids: list[str]) -> Spelling:
    questions = [
        f"max(try_cast(regexp_extract(raw_{name}, '{DAY_AND_MONTH}', {group}) as int))"
        for name in times
        for group in (1, 2)
    ]
    for name in numbers:
        point, comma = (f"regexp_full_match({bare_number(f'raw_{name}')}, '{form}')" for form in (POINT, COMMA))
        questions += [
            f"bool_or({point} and not {comma})",
            f"bool_or({comma} and not {point})",
            f"bool_or({point} and {comma} and contains(raw_{name}, ','))",
        ]
    questions += [f"bool_and(regexp_full_match(raw_{name}, '{WHOLE_FLOAT}'))" for name in ids]
    answers = iter(db.sql(f"select {', '.join(questions)} from ({rows})").fetchall()[0])

    spelling = Spelling()
    for _ in times:
        left, right = next(answers) or 0, next(answers) or 0
        spelling.day_first = left > 12 if (left > 12) != (right > 12) else None
        spelling.open_dates = 0 < max(left, right) <= 12
    for name in numbers:
        has_point, has_comma, has_either = next(answers), next(answers), next(answers)
        if has_point or has_comma:
            spelling.decimals[name] = "." if has_point else ","
        if has_either:
            spelling.open_commas.add(name)
    spelling.float_ids = {name for name in ids if next(answers)}
    return spelling
