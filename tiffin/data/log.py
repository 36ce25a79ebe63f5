"""The ingested log, and what was known of it before a given time."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from tiffin.clock import to_micros
from tiffin.data.columns import FACTS
from tiffin.data.sql import connect, file_literal
from tiffin.errors import TiffinError
from tiffin.workspace import Workspace

Attributes = dict[str, Literal["text", "number"]]


ITEM_CHANGES = pa.schema(
    dict.fromkeys(("item_id", *FACTS), pa.string())
    | dict.fromkeys(("lat", "lon", "price"), pa.float64())
    | {"closed": pa.bool_()}
)
"""What the stream has said of items since the catalogue was exported: one row per stored key, null where unsaid."""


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


class Log:
    """Canonical Parquet files in `folder`. Equal rows give an equal `fingerprint`, however they were saved."""

    def __init__(self, workspace: Workspace, manifest: Manifest) -> None:
        self.manifest = manifest
        self.fingerprint = manifest.fingerprint
        self.folder = manifest_path(workspace).with_name(manifest.fingerprint)
        self.first, self.last = manifest.first, manifest.last
        self.end = manifest.last.replace(microsecond=0) + timedelta(seconds=1)
        self.has = frozenset(manifest.has)
        self._workspace = workspace

    def before(self, until: datetime) -> Past:
        db = connect(self._workspace.cache)
        db.from_arrow(item_changes(self._workspace)).create("item_changes")
        events, items, users = (
            f"read_parquet({file_literal(self.folder / name)}, hive_partitioning = false)"
            for name in ("events.parquet", "items.parquet", "users.parquet")
        )
        cutoff = _instant(to_micros(until))
        # A window is closed once the log has gone past it. `until` may lie beyond the log's end, so it cannot say.
        [(seen,)] = db.sql(f"select epoch_us(max(timestamp)) from {events} where timestamp < {cutoff}").fetchall()
        attributes = "".join(f"attribute_{number}, " for number in range(len(self.manifest.item_attributes)))
        # Where events carry no business of their own, theirs is only the item's old one.
        moved = "false" if "event_business" in self.has else "business is not null"
        db.execute(f"""
            create view events as
            select * exclude (clicked_at, settled_at, late, unsettled) replace (
                clicked and not late as clicked,
                case when late then {"false" if "conversions" in self.has else "null"}
                     when not unsettled then converted end as converted,
                case when not late and not unsettled then amount end as amount)
            from (select *, coalesce(clicked_at >= {cutoff}, false) as late,
                         coalesce(settled_at > {_instant(seen or 0)}, false) as unsettled
                  from {events} where timestamp < {cutoff});

            create view clicks as from events where clicked and user_id is not null;

            create view catalogue as
            select item_id, {", ".join(f"coalesce(hot.{name}, listed.{name}) as {name}" for name in FACTS)},
                   {attributes} closed is not true as in_catalogue
            from {items} as listed full join item_changes as hot using (item_id);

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

            create view users as from {users};
        """)
        return Past(db, until, self.has, self.manifest.item_attributes, self.manifest.user_attributes)


def _instant(micros: int) -> str:
    return f"make_timestamptz({micros}::bigint)"


def item_changes_path(workspace: Workspace) -> Path:
    return workspace.state / "item_changes.parquet"


def item_changes(workspace: Workspace) -> pa.Table:
    path = item_changes_path(workspace)
    if not path.exists():
        return ITEM_CHANGES.empty_table()
    return pq.ParquetFile(path).read(ITEM_CHANGES.names).select(ITEM_CHANGES.names).cast(ITEM_CHANGES)


def manifest_path(workspace: Workspace) -> Path:
    return workspace.state / "log" / "current.json"


def open_log(workspace: Workspace) -> Log:
    """The last ingested log. The input files need not be there."""
    path = manifest_path(workspace)
    if not path.exists():
        raise TiffinError(f"{workspace.root} has not read its input yet. Run `tiffin run` or `tiffin fit`.")
    return Log(workspace, Manifest.model_validate_json(path.read_bytes()))
