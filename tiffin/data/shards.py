"""A log's users in consecutive ranges of their IDs, so that work on one range reads nothing of the others."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tiffin.config.memory import MemoryConfig
from tiffin.data.sql import connect, parquet
from tiffin.files import staged

EVENTS, USERS = "events.parquet", "users.parquet"
FOLDERS = "shards-*"


def shard_folders(log: Path, cache: Path, memory: MemoryConfig) -> list[Path]:
    """Each holds the `EVENTS` and `USERS` of its range. They are made on first use, and go when the log does."""
    if sum(pq.read_metadata(log / name).num_rows for name in (EVENTS, USERS)) <= memory.shard_events:
        return [log]
    root = log / FOLDERS.replace("*", str(memory.shard_events))
    if not root.exists():
        events, users = (pq.read_schema(log / name).names for name in (EVENTS, USERS))
        with staged(root) as draft, connect(cache, memory) as db:
            both = db.sql(f"from {parquet(log / EVENTS)} union all by name from {parquet(log / USERS)}")
            for number, shard in enumerate(_whole_users(both.order("user_id").to_arrow_reader(memory.shard_events))):
                folder = draft / f"{number:09}"
                folder.mkdir(parents=True)
                pq.write_table(shard.select(events).filter(shard["timestamp"].is_valid()), folder / EVENTS)
                pq.write_table(shard.select(users).filter(shard["timestamp"].is_null()), folder / USERS)
    return sorted(root.iterdir())


def _whole_users(batches: pa.RecordBatchReader) -> Iterator[pa.Table]:
    """Sorted rows, cut between users. Anonymous rows come last, and may be cut anywhere."""
    held = batches.schema.empty_table()
    for batch in batches:
        held = pa.concat_tables([held, pa.table(batch)])
        last = held["user_id"][-1]
        if cut := pc.index(held["user_id"], last).as_py() if last.is_valid else len(held):
            yield held[:cut]
            held = held[cut:]
    if len(held):
        yield held
