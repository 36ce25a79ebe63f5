"""The ingested log, and what was known of it before a given time."""

import glob
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

import duckdb
from pydantic import BaseModel

from tiffin.clock import to_micros
from tiffin.data.sql import connect, literal
from tiffin.errors import TiffinError
from tiffin.workspace import Workspace

Attributes = dict[str, Literal["text", "number"]]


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
        self._cache = workspace.cache

    def before(self, until: datetime) -> Past:
        db = connect(self._cache)
        events, items, users = (
            f"read_parquet({literal(glob.escape(str(self.folder / name)))}, hive_partitioning = false)"
            for name in ("events.parquet", "items.parquet", "users.parquet")
        )
        cutoff = _instant(to_micros(until))
        # A window is closed once the log has gone past it. `until` may lie beyond the log's end, so it cannot say.
        [(seen,)] = db.sql(f"select epoch_us(max(timestamp)) from {events} where timestamp < {cutoff}").fetchall()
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

            create view items as
            select *, true as in_catalogue from {items}
            union all by name
            select distinct item_id, false as in_catalogue from events anti join {items} using (item_id)
            order by item_id;

            create view offers as
            select item_id, business from {items} where business is not null
            union select item_id, business from events
            order by all;

            create view users as from {users};
        """)
        return Past(db, until, self.has, self.manifest.item_attributes, self.manifest.user_attributes)


def _instant(micros: int) -> str:
    return f"make_timestamptz({micros}::bigint)"


def manifest_path(workspace: Workspace) -> Path:
    return workspace.state / "log" / "current.json"


def open_log(workspace: Workspace) -> Log:
    """The last ingested log. The input files need not be there."""
    path = manifest_path(workspace)
    if not path.exists():
        raise TiffinError(f"{workspace.root} has not read its input yet. Run `tiffin run` or `tiffin fit`.")
    return Log(workspace, Manifest.model_validate_json(path.read_bytes()))
