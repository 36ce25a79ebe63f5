"""Input files as DuckDB relations of untouched values."""

import csv
import glob
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from tiffin.config.inputs import TableConfig
from tiffin.data.sql import connect, file_literal, literal
from tiffin.data.text import COMPRESSED, MAX_LINE_BYTES, copy_as_utf8, find_header, open_text
from tiffin.errors import TiffinError

FORMATS = {".parquet": "parquet", ".pq": "parquet", ".jsonl": "json", ".ndjson": "json", ".json": "json"}
UNREADABLE = (".xlsx", ".xls", ".ods", ".zip", ".tar", ".orc", ".avro", ".feather", ".arrow", ".pkl")

# JSON's own types. DuckDB would also turn strings into times and UUIDs, which changes them.
JSON_TYPES = ("bigint", "ubigint", "double", "boolean", "list", "struct", "map")


def ending(path: Path) -> str:
    """`.csv` for both `a.CSV` and `a.csv.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def list_files(path: Path) -> dict[Path, dict[str, str | None]]:
    """The files of a file, folder or glob, each with the `key=value` folders that it lies in."""
    if path.is_file():
        return {path: {}}
    base = next(folder for folder in (path, *path.parents) if folder.is_dir())
    pattern = "**/*" if base == path else str(path.relative_to(base))
    matches = (base / name for name in glob.glob(pattern, root_dir=base, recursive=True))  # noqa: PTH207
    files = {}
    for file in sorted({file for match in matches for file in ([match] if match.is_file() else match.rglob("*"))}):
        parts = file.relative_to(base).parts
        # Spark and Hive leave markers, checksums and empty parts beside the data.
        if file.is_file() and file.stat().st_size and not any(part.startswith((".", "_", "README")) for part in parts):
            pairs = (unquote(part).split("=", 1) for part in parts[:-1] if "=" in part)
            files[file] = {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}
    if not files:
        raise TiffinError(f"{path}: {'the folder has no data files' if base == path else 'no such file'}.")
    return files


class Source:
    """One file. `header` names its columns and then its partition folders' keys."""

    def __init__(
        self,
        path: Path,
        partition: dict[str, str | None],
        section: str,
        table: TableConfig,
        is_header: Callable[[Sequence[str]], bool],
        scratch: Path,
    ) -> None:
        if ending(path) in UNREADABLE:
            raise TiffinError(f"{path}: Tiffin reads CSV, JSON Lines and Parquet. Save the table as one of them.")
        if not path.stat().st_size:
            raise TiffinError(f"{path}: the file is empty.")
        self.path, self.format = path, FORMATS.get(ending(path), "csv")
        self.delimiter: str | None = None
        self._section, self._encoding, self._copy = section, table.encoding, scratch / "text"
        self._header_lines = 0
        self._json_types: dict[str, str] = {}
        if self.format == "csv":
            own, self.delimiter, self._header_lines = find_header(
                path, section, table, lambda cells: is_header([*cells, *partition])
            )
        else:
            own = self._parquet_header() if self.format == "parquet" else self._json_header()
        self.width = len(own)
        self.partition = {key: value for key, value in partition.items() if key not in own}
        self.header = [*own, *self.partition]

    def _parquet_header(self) -> list[str]:
        try:
            return pq.read_schema(self.path).names
        except (pa.ArrowException, OSError) as error:
            raise TiffinError(f"{self.path}: not a readable Parquet file: {error}") from None

    def _json_header(self) -> list[str]:
        copy_as_utf8(self.path, self._section, self._encoding, self._copy)
        with self.reading(), connect(self._copy.parent) as db:
            # Any row may bring a new key, so all are looked at.
            rows = db.sql(f"""from read_json({file_literal(self._copy)}, {self._dialect()}, sample_size = -1,
                map_inference_threshold = -1, field_appearance_threshold = 0, hive_partitioning = false)""")
            for name, kind in zip(rows.columns, rows.types, strict=True):
                self._json_types[name] = str(kind) if kind.id in JSON_TYPES else "varchar"
        return list(self._json_types)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Report DuckDB's errors as this file's."""
        try:
            yield
        except duckdb.Error as error:
            cause = str(error).splitlines()[0].replace(str(self._copy), self.path.name)
            if "expected records" in cause:
                cause = "its lines are not JSON objects. An array of objects must be in a file that ends in .json."
            raise TiffinError(f"{self.path}: {cause}") from None

    def open(self) -> str:
        """A query for the rows, in order, as columns c0, c1, ... It is valid until another file is opened."""
        names = [f"c{place}" for place in range(self.width)]
        values = list(names)
        if self.format == "parquet":
            reader = f"read_parquet({file_literal(self.path)}"
            for column in pq.ParquetFile(self.path).schema:
                # Spark and Hive write instants in UTC as INT96, which records no zone.
                if column.physical_type == "INT96" and column.path in self.header:
                    place = self.header.index(column.path)
                    values[place] = f"timezone('UTC', c{place}) as c{place}"
        else:
            # DuckDB reads neither other encodings nor mixed line ends, so it is given a plain copy.
            copy_as_utf8(self.path, self._section, self._encoding, self._copy, self._header_lines)
            types = self._json_types or dict.fromkeys(names, "varchar")
            columns = ", ".join(f"{literal(name)}: {literal(kind)}" for name, kind in types.items())
            reader = f"read_{self.format}({file_literal(self._copy)}, columns = {{{columns}}}, {self._dialect()}"
        for place, value in enumerate(self.partition.values(), self.width):
            values.append(f"{'null' if value is None else literal(value)}::varchar as c{place}")
        return f"select {', '.join(values)} from {reader}, hive_partitioning = false) as file({', '.join(names)})"

    def _dialect(self) -> str:
        if ending(self.path) == ".json":
            return "format = 'auto', records = true"
        if self.format == "json":
            return "format = 'newline_delimited', records = true, ignore_errors = true"
        return (
            f"auto_detect = false, header = false, delim = {literal(str(self.delimiter))}, quote = '\"', "
            f"escape = '\"', new_line = '\\n', max_line_size = {MAX_LINE_BYTES}, store_rejects = true"
        )

    def malformed(self, db: duckdb.DuckDBPyConnection, limit: int | None) -> list[tuple[str, str, str]]:
        """Place, cause and text of each CSV line that the last `open` query could not split into columns."""
        if self.format != "csv":
            return []
        rejects = db.execute(
            """
            select line_byte_position, any_value(error_type::varchar), any_value(csv_line) from reject_errors
            where not regexp_full_match(csv_line, '[\\s,;|]*') group by all order by 1 limit ?
        """,
            [limit],
        ).fetchall()
        db.execute("drop table reject_errors; drop table reject_scans")
        causes = {
            "UNQUOTED VALUE": "a quoted field is not closed, or goes on after its closing quote",
            "LINE SIZE OVER MAXIMUM": f"the row is longer than the limit of {MAX_LINE_BYTES:,} bytes",
        }
        faults, line = [], self._header_lines + 1
        with self._copy.open("rb") as copy:
            for position, kind, text in rejects:
                blanks = len(text) - len(text.lstrip("\n"))
                line += copy.read(max(position - 1 + blanks - copy.tell(), 0)).count(b"\n")
                cause = causes.get(kind, f"the row does not have the header's {self.width} fields")
                faults.append((f"line {line}", cause, text.strip("\n")))
        return faults

    def places(self, rows: Sequence[int]) -> list[str]:
        """Where a person finds these rows, given by their ascending positions in the `open` query."""
        if self.format == "parquet" or ending(self.path) == ".json":
            return [f"row {row + 1}" for row in rows]
        wanted = set(rows)
        lines = itertools.islice(self._first_lines(), rows[-1] + 1)
        found = {row: line for row, line in enumerate(lines) if row in wanted}
        return [f"line {found[row]}" if row in found else f"row {row + 1}" for row in rows]

    def _first_lines(self) -> Iterator[int]:
        """The line on which each row begins. DuckDB numbers rows, which blank lines and quoted breaks throw off."""
        with open_text(self.path, self._encoding) as text:
            if self.format == "json":
                yield from (number for number, line in enumerate(text, 1) if line.strip())
                return
            csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
            lines = itertools.islice(text, self._header_lines, None)
            reader = csv.reader(lines, delimiter=str(self.delimiter), skipinitialspace=True, strict=True)
            while True:
                line = self._header_lines + reader.line_num + 1
                try:
                    cells = next(reader) or [""]
                except StopIteration:
                    return
                except csv.Error:
                    continue
                if len(cells) >= self.width and not any(cells[self.width :]):
                    yield line
