"""The ingested log."""

from datetime import datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tiffin.clock import to_micros
from tiffin.data.columns import FACTS
from tiffin.data.past import Excerpt, Manifest, Past, instant_sql
from tiffin.data.shards import EVENTS
from tiffin.data.sql import connect, parquet
from tiffin.errors import TiffinError
from tiffin.workspace import Workspace

ITEM_CHANGES = pa.schema(
    dict.fromkeys(("item_id", *FACTS), pa.string())
    | dict.fromkeys(("lat", "lon", "price"), pa.float64())
    | {"closed": pa.bool_()}
)
"""What the stream has said of items since the catalogue was exported: one row per stored key, null where unsaid."""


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
        workspace, folder = self._workspace, self.folder
        with connect(workspace.cache) as db:
            earlier = f"from {parquet(folder / EVENTS)} where timestamp < {instant_sql(to_micros(until))}"
            [(seen,)] = db.sql(f"select coalesce(epoch_us(max(timestamp)), 0) {earlier}").fetchall()
        changes, memory = item_changes(workspace), workspace.config.memory
        return Excerpt(self.manifest, folder, folder, changes, until, seen, workspace.cache, memory).open()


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
