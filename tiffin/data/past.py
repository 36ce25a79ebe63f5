"""What was known of the log before a given time."""

from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Literal

import duckdb
import pyarrow as pa
from pydantic import BaseModel

from tiffin.clock import to_micros
from tiffin.config.memory import MemoryConfig
from tiffin.data.columns import FACTS
from tiffin.data.shards import EVENTS, USERS, shard_folders
from tiffin.data.sql import connect, parquet

Attributes = dict[str, Literal["text", "number"]]

EVERYONE = "true"
"""The SQL condition that keeps every user."""

_SAMPLE_STEPS = 2**20


class Manifest(BaseModel):
    """What state/log/current.json says of the ingested log."""

    fingerprint: str
    inputs: str
    first: datetime
    last: datetime
    has: list[str]
    item_attributes: Attributes
    user_attributes: Attributes


@dataclass(frozen=True)
class Past:
    """The views `events`, `clicks`, `items`, `offers` and `users` in `db`, blind to all from `until` on."""

    db: duckdb.DuckDBPyConnection
    until: datetime
    has: frozenset[str]
    item_attributes: Attributes
    user_attributes: Attributes
    excerpt: "Excerpt"

    def shards(self) -> list["Excerpt"]:
        """The same past for each range of users, in the order of their IDs."""
        whole = self.excerpt
        return [replace(whole, shard=folder) for folder in shard_folders(whole.log, whole.cache, whole.memory)]

    def sampled_users(self, view: str, most: int) -> str:
        """An SQL condition on `user_id` that keeps about `most` rows of a view, or all, and never part of a user's."""
        lot = f"hash(user_id) % {_SAMPLE_STEPS}"
        [(rows, lowest)] = self.db.sql(f"select count(*), min({lot}) from {view} where user_id is not null").fetchall()
        # At least one user, even if each has more than `most` rows.
        return EVERYONE if rows <= most else f"{lot} <= {max(_SAMPLE_STEPS * most // rows, lowest)}"


@dataclass(frozen=True)
class Excerpt:
    """All that it takes to open a `Past`, in any process that sees the workspace."""

    manifest: Manifest
    log: Path
    shard: Path
    """The folder of the events and users: `log` itself for everyone's."""
    item_changes: pa.Table
    until: datetime
    last_seen: int
    """The time of anyone's last event before `until`. A label's window is closed once the log has gone past it."""
    cache: Path
    memory: MemoryConfig

    def open(self) -> Past:
        manifest, db = self.manifest, connect(self.cache, self.memory)
        db.from_arrow(self.item_changes).create("item_changes")
        cutoff = instant_sql(to_micros(self.until))
        attributes = "".join(f"attribute_{number}, " for number in range(len(manifest.item_attributes)))
        # Where events carry no business of their own, theirs is only the item's old one.
        moved = "false" if "event_business" in manifest.has else "business is not null"
        db.execute(f"""
            create view events as
            select * exclude (clicked_at, settled_at, late, unsettled) replace (
                clicked and not late as clicked,
                case when late then {"false" if "conversions" in manifest.has else "null"}
                     when not unsettled then converted end as converted,
                case when not late and not unsettled then amount end as amount)
            from (select *, coalesce(clicked_at >= {cutoff}, false) as late,
                         coalesce(settled_at > {instant_sql(self.last_seen)}, false) as unsettled
                  from {parquet(self.shard / EVENTS)} where timestamp < {cutoff});

            create view clicks as from events where clicked and user_id is not null;

            create view catalogue as
            select item_id, {", ".join(f"coalesce(hot.{name}, listed.{name}) as {name}" for name in FACTS)},
                   {attributes} closed is not true as in_catalogue
            from {parquet(self.log / "items.parquet")} as listed full join item_changes as hot using (item_id);

            create view items as
            from catalogue
            union all by name
            select distinct item_id, false as in_catalogue from events anti join catalogue using (item_id)
            order by item_id;

            create view offers as
            select item_id, business from catalogue where business is not null and in_catalogue
            union
            select item_id, business from events
            anti join (select item_id from item_changes where closed or {moved}) using (item_id)
            order by all;

            create view users as from {parquet(self.shard / USERS)};
        """)
        return Past(db, self.until, frozenset(manifest.has), manifest.item_attributes, manifest.user_attributes, self)


def instant_sql(micros: int) -> str:
    return f"make_timestamptz({micros}::bigint)"
