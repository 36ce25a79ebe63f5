"""An input table's files, read into one typed DuckDB table with every row accounted for."""

import bisect
import itertools
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tiffin.config import Config
from tiffin.config.inputs import TableConfig
from tiffin.data.columns import Layout, is_header, match, plain_name
from tiffin.data.conversion import Conversion
from tiffin.data.faults import BLANK
from tiffin.data.sources import Source, list_files
from tiffin.data.spelling import SAMPLE_ROWS
from tiffin.data.sql import connect, literals
from tiffin.errors import TiffinError


@dataclass
class Staged:
    """The table `name`. A row's `rowid` is its position among all the rows of `sources`."""

    section: str
    sources: list[Source]
    columns: dict[str, str]
    """Tiffin's name to the user's."""
    extras: list[str]
    """The other columns, by their plain names."""
    starts: list[int] = field(default_factory=list)
    rows: int = 0
    """Rows in the files, usable or not, without blank ones."""
    erased: int = 0

    @property
    def name(self) -> str:
        return f"{self.section}_rows"


def open_sources(root: Path, table: TableConfig, layout: Layout, scratch: Path) -> list[Source]:
    names_columns = partial(is_header, layout, given=table.columns)
    files = list_files(root / table.path)
    return [Source(path, keys, layout.section, table, names_columns, scratch) for path, keys in files.items()]


class Stager:
    """Stops at the first unusable row, or with `bad_rows = "set_aside"` collects them all in `set_aside`."""

    def __init__(self, config: Config, scratch: Path, erased: frozenset[str]) -> None:
        self.config, self.scratch, self._erasing = config, scratch, bool(erased)
        self.set_aside: list[tuple[str, str, str, str | None]] = []
        self._limit = 1 if config.bad_rows == "stop" else None
        self.notes: list[str] = []
        self.advice = 'To go on without unusable rows, set bad_rows = "set_aside" in tiffin.toml.'
        self.db = connect(scratch, config.memory)
        self.db.execute(f"create table erased as select unnest({literals(sorted(erased))}) as digest")

    def stage(self, sources: list[Source], table: TableConfig, layout: Layout) -> Staged:
        matches = [match(layout, source.header, table.columns, str(source.path)) for source in sources]
        extras = [_extras(source, found) for source, found in zip(sources, matches, strict=True)]
        named = {
            name: source.header[at].strip()
            for source, found in zip(sources, matches, strict=True)
            for name, at in found.items()
        }
        columns = {name: named[name] for name in layout.names if name in named}
        staged = Staged(layout.section, sources, columns, sorted(set().union(*extras)))
        total = 0
        for source, found, others in zip(sources, matches, extras, strict=True):
            conversion = Conversion(
                self.config, table, layout, source,
                found={name: found.get(name) for name in staged.columns},
                extras={name: others.get(name) for name in staged.extras},
            )  # fmt: skip
            into = f"insert into {staged.name}" if staged.starts else f"create table {staged.name} as"
            staged.starts.append(total)
            with source.reading():
                query = conversion.query(self.db)
                doomed = source is sources[0] and self._fails_early(query)
                total += self.db.execute(f"{into} {query} {f'limit {SAMPLE_ROWS}' * doomed}").fetchall()[0][0]
            for place, cause, text in source.malformed(self.db, self._limit):
                staged.rows += 1
                # Nothing says whose row this is, and it may be an erased user's.
                self._refuse(source, place, cause, None if self._erasing else text)
            if doomed:
                break

        staged.rows += total - self._delete(staged, f"fault = '{BLANK}'")
        if self._erasing and "user_id" in staged.columns:
            staged.erased = self._delete(staged, "sha256(user_id) in (from erased)")
        self.reject(staged, "fault", "where fault is not null", text="text")
        self.db.execute(f"alter table {staged.name} drop fault; alter table {staged.name} drop text")
        return staged

    def _fails_early(self, query: str) -> bool:
        """Whether the first rows already stop the reading. A wrong setting should not take a long file to show."""
        faults = f"from ({query} limit {SAMPLE_ROWS}) where fault <> '{BLANK}' limit 1"
        return self.config.bad_rows == "stop" and not self._erasing and bool(self.db.sql(faults).fetchall())

    def reject(self, staged: Staged, cause: str, clause: str, text: str | None = None) -> None:
        """Take out the rows that a `where` or `qualify` clause picks. `cause` and `text`, the row shown, are SQL."""
        text = text or f"to_json(struct_pack({', '.join(staged.columns)}))::varchar"
        faults = f"select rowid, {cause}, {text} from {staged.name} {clause}"
        rows = self.db.execute(f"from ({faults}) order by 1 limit ?", [self._limit]).fetchall()
        for number, group in itertools.groupby(rows, lambda row: bisect.bisect_right(staged.starts, row[0]) - 1):
            source, unusable = staged.sources[number], list(group)
            places = source.places([rowid - staged.starts[number] for rowid, _, _ in unusable])
            for place, row in zip(places, unusable, strict=True):
                self._refuse(source, place, *row[1:])
        if rows:
            self._delete(staged, f"rowid in (select #1 from ({faults}))")

    def _refuse(self, source: Source, place: str, cause: str, text: str | None) -> None:
        if self.config.bad_rows == "stop":
            raise TiffinError(f"{source.path}, {place}: {cause}. {self.advice}".strip())
        folders = "".join(f"{key}={value}/" for key, value in source.partition.items())
        self.set_aside.append((folders + source.path.name, place, cause, text))

    def drop_duplicates(self, staged: Staged) -> int:
        """Keep the first of each set of equal rows. Hashes find the few candidates, so that memory stays small."""
        columns = ", ".join(self.db.table(staged.name).columns)
        [(candidates,)] = self.db.execute(f"""
            create or replace table repeated as
            select hash({columns}) from {staged.name} group by all having count(*) > 1
        """).fetchall()
        later = f"""
            select rowid from {staged.name} where hash({columns}) in (from repeated)
            qualify row_number() over (partition by {columns} order by rowid) > 1"""
        return self._delete(staged, f"rowid in ({later})") if candidates else 0

    def _delete(self, staged: Staged, condition: str) -> int:
        return self.db.execute(f"delete from {staged.name} where {condition}").fetchall()[0][0]


def _extras(source: Source, found: dict[str, int]) -> dict[str, int]:
    """The columns that are not Tiffin's, by names that do not depend on how the header was typed."""
    extras: dict[str, int] = {}
    for place, header in enumerate(source.header):
        if place not in found.values():
            name = plain_name(header)
            extras[f"{name}_{place + 1}" if name in extras and name else name] = place
    return extras


@contextmanager
def staging(config: Config, cache: Path, erased: frozenset[str] = frozenset()) -> Iterator[Stager]:
    """A stager whose tables and scratch files end with the block."""
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="spill-", dir=cache) as scratch:
        stager = Stager(config, Path(scratch), erased)
        with stager.db:
            yield stager
