"""DuckDB connections, and quoting for the places where DuckDB takes no bound parameter."""

import glob
import uuid
from collections.abc import Iterable
from pathlib import Path

import duckdb
import pyarrow as pa

from tiffin.config.memory import MemoryConfig

_GB_PER_THREAD = 0.175
"""With less, DuckDB runs out of memory where it could have spilled."""


def connect(cache: Path, memory: MemoryConfig | None = None) -> duckdb.DuckDBPyConnection:
    """An in-memory database that works in UTC whatever the host's zone, and spills under `cache`."""
    cache.mkdir(parents=True, exist_ok=True)
    gigabytes = (memory or MemoryConfig()).sql_gb
    db = duckdb.connect(
        config={
            "temp_directory": str(cache / f"spill-{uuid.uuid4().hex}"),
            "memory_limit": f"{gigabytes}GB",
            "threads": min(pa.cpu_count(), int(gigabytes / _GB_PER_THREAD)),
            "autoinstall_known_extensions": False,
        }
    )
    db.execute("set global TimeZone = 'UTC'; set global Calendar = 'gregorian'; set enable_progress_bar = false")
    return db


def literal(text: str | Path) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def literals(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(literal, texts))}]::varchar[]"


def file_literal(path: Path) -> str:
    """For DuckDB's readers, which take `[`, `*` and `?` in any path as a glob."""
    return literal(glob.escape(str(path)))


def parquet(path: Path) -> str:
    """One of Tiffin's own files, as a table."""
    return f"read_parquet({file_literal(path)}, hive_partitioning = false)"


def quantile_sql(rows: str, column: str, share: float, by: str = "true") -> str:
    """A query of `grouped` and `quantile`. DuckDB's own function holds every value in memory; this one can spill."""
    return f"""
        select grouped, min(value) as quantile from (
            select {by} as grouped, {column} as value, count(*) as n from {rows} where value is not null group by 1, 2
            qualify sum(n) over (partition by grouped order by value) >= {share!r} * sum(n) over (partition by grouped)
        ) group by grouped"""
