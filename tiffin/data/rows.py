"""A user's requests, rows or queries in; answers out."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from tiffin.data.contexts import Contexts
from tiffin.data.ingest import EVENTS, load, typed
from tiffin.data.sql import connect, literal
from tiffin.errors import TiffinError
from tiffin.files import staged
from tiffin.workspace import Workspace


def read_rows(workspace: Workspace, path: Path, required: Iterable[str]) -> Iterator[tuple[pa.Table, pa.Table]]:
    db = connect(workspace.cache)
    db.execute(f"set TimeZone = {literal(workspace.config.timezone)}")
    raw = load(db, Path(path))
    for name in set(required) - set(raw.columns):
        raise TiffinError(f"{path} has no {name} column.")
    yield raw.to_arrow_table(), Contexts(workspace).describe(raw.select(typed(raw, EVENTS)).to_arrow_table())


def write_rows(path: Path, tables: Iterable[pa.Table]) -> int:
    import duckdb

    table = pa.concat_tables(list(tables))
    kind = {".csv": "csv", ".parquet": "parquet", ".jsonl": "json"}[Path(path).suffix]
    with staged(Path(path)) as draft:
        db = duckdb.connect()
        db.register("answers", table)
        db.execute(f"copy answers to {literal(draft)} (format {kind})")
    return len(table)
