"""Settings that bound a command's memory, whatever the length of the log."""

from pydantic import Field, PositiveInt

from tiffin.config.section import Section


class MemoryConfig(Section):
    sql_gb: float = Field(default=1.4, ge=0.2)
    """Beyond this DuckDB spills to disk."""
    shard_events: PositiveInt = 250_000
    """Users' features are made a shard at a time: a range of users with about this many events."""
