"""A user's requests, rows or queries in; answers out."""

import csv
import io
import itertools
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from tiffin.clock import now, to_micros
from tiffin.data.columns import KEYS, REQUEST, Layout, available, propose
from tiffin.data.contexts import Contexts
from tiffin.data.inputs import reject_unplaced_items
from tiffin.data.sources import FORMATS, Source, ending
from tiffin.data.sql import connect, literal
from tiffin.data.staging import open_sources, staging
from tiffin.data.text import COMPRESSED
from tiffin.errors import TiffinError
from tiffin.files import staged
from tiffin.workspace import Workspace

PIECE_ROWS = 100_000

DELIMITERS = {".csv": ",", ".tsv": "\t"}


def read_rows(
    workspace: Workspace, path: str | Path, required: Iterable[str], piece_rows: int = PIECE_ROWS
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Pieces of a file, folder or glob, in order: the rows as the user wrote them, and in canonical form.

    The file is read with the events' settings, and is checked to its end before the first piece. An unusable row
    always stops it, as leaving one out would change the count. Labels are not read. No rows give one empty piece.
    """
    required = tuple(required)
    layout = Layout("events", required, tuple(name for name in KEYS + REQUEST if name not in required))
    config = workspace.config.model_copy(update={"bad_rows": "stop"})
    contexts = Contexts(workspace)
    with staging(config, workspace.cache) as stager:
        stager.advice = ""
        table = config.events.model_copy(update={"path": str(path)})
        sources = open_sources(Path.cwd(), table, layout, stager.scratch)
        header = sources[0].header
        table = table.model_copy(update={"columns": propose(layout, header, available(header, table.columns))})
        rows = stager.stage(sources, table, layout)
        stager.db.register("shared", pa.table({"item_id": pa.array(contexts.shared_ids, pa.string())}))
        reject_unplaced_items(stager, rows)

        given = "timestamp" if "timestamp" in rows.columns else "null"
        columns = [name for name in rows.columns if name != "timestamp"]
        columns.append(f"coalesce({given}, make_timestamptz({to_micros(now())})) as timestamp")
        query = f"select rowid, {', '.join(columns)} from {rows.name} where rowid >= ? and rowid < ? order by rowid"
        start = 0
        for number, original in enumerate(_all_originals(stager.db.cursor(), sources, piece_rows)):
            typed = stager.db.execute(query, [start, start + len(original)]).to_arrow_table()
            # Blank rows are in neither.
            kept = original if len(typed) == len(original) else original.take(typed["rowid"].to_numpy() - start)
            if len(kept) or not (rows.rows or number):
                yield kept, contexts.describe(typed)
            start += len(original)


def _all_originals(db: duckdb.DuckDBPyConnection, sources: list[Source], piece_rows: int) -> Iterator[pa.Table]:
    schema = None
    for source in sources:
        for piece in _originals(db, source, piece_rows):
            schema = schema or piece.schema
            if not piece.schema.equals(schema):
                raise TiffinError(f"{source.path}: its columns or their types differ from those of {sources[0].path}.")
            yield piece


def _originals(db: duckdb.DuckDBPyConnection, source: Source, piece_rows: int) -> Iterator[pa.Table]:
    """At least one piece. Parquet is read by Arrow, which keeps types that DuckDB would widen."""
    if source.format == "parquet":
        file = pq.ParquetFile(source.path)
        schema, batches = file.schema_arrow, file.iter_batches(piece_rows)
    else:
        batches = db.sql(source.open()).to_arrow_reader(piece_rows)
        schema = batches.schema
    pieces = (pa.Table.from_batches([batch]) for batch in batches)
    piece = next(pieces, schema.empty_table())
    while piece is not None:
        constants = [pa.repeat(pa.scalar(value, pa.string()), len(piece)) for value in source.partition.values()]
        yield pa.table(piece.columns[: source.width] + constants, names=source.header)
        piece = next(pieces, None)


def write_rows(path: str | Path, tables: Iterable[pa.Table]) -> int:
    """Write tables of one schema in the format of the file's ending, all or nothing. Returns the number of rows."""
    path = Path(path)
    kind = "csv" if ending(path) in DELIMITERS else FORMATS.get(ending(path))
    if kind is None or path.suffix.lower() in (COMPRESSED.keys() - {".gz"} if kind != "parquet" else COMPRESSED):
        raise TiffinError(f"{path}: the name must end in .csv, .tsv, .jsonl (each also with .gz) or .parquet.")
    if path.is_dir():
        raise TiffinError(f"{path} is a folder. Name a file to write.")
    with staged(path) as draft:
        return _write_parquet(draft, tables) if kind == "parquet" else _write_text(draft, tables, path)


def _write_parquet(draft: Path, tables: Iterable[pa.Table]) -> int:
    pieces = iter(tables)
    first = next(pieces)
    count = 0
    with pq.ParquetWriter(draft, first.schema) as writer:
        for table in itertools.chain([first], pieces):
            writer.write_table(table)
            count += len(table)
    return count


def _write_text(draft: Path, tables: Iterable[pa.Table], target: Path) -> int:
    """A piece at a time, so that the code which makes the pieces never runs inside DuckDB."""
    delimiter = DELIMITERS.get(ending(target))
    options = f"format csv, header false, delimiter {literal(delimiter)}" if delimiter else "format json"
    compression = "gzip" if target.suffix.lower() == ".gz" else None
    count = 0
    with (
        tempfile.TemporaryDirectory() as scratch,
        connect(Path(scratch)) as db,
        pa.output_stream(draft, compression) as out,
    ):
        part = Path(scratch) / "part"
        for number, table in enumerate(tables):
            if delimiter and not number:
                header = io.StringIO()
                csv.writer(header, delimiter=delimiter, lineterminator="\n").writerow(table.column_names)
                out.write(header.getvalue().encode())
            # DuckDB would rename a column that is nameless or named twice.
            numbered = [f"c{place}" for place in range(table.num_columns)]
            db.register("piece", table.rename_columns(numbered) if delimiter else table)
            db.execute(f"copy piece to {literal(part)} ({options})")
            out.write(part.read_bytes())
            count += len(table)
    return count
