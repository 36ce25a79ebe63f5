"""The user's tables to the canonical log."""

import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tiffin.clock import from_micros
from tiffin.config.inputs import InputConfig
from tiffin.data.columns import REQUEST
from tiffin.data.contexts import CANONICAL, INSTANT, Contexts
from tiffin.data.inputs import Inputs, configured_tables, read_inputs, set_aside_path
from tiffin.data.log import Log, manifest_path, open_log
from tiffin.data.past import Manifest
from tiffin.data.shards import EVENTS, FOLDERS, USERS
from tiffin.data.sources import list_files
from tiffin.data.sql import connect, parquet
from tiffin.files import write_text
from tiffin.progress import say
from tiffin.workspace import Workspace

PIECE_ROWS = 250_000

LABEL_TIMES = ("clicked_at", "settled_at")
STORED = pa.schema([*CANONICAL, *(pa.field(name, INSTANT) for name in LABEL_TIMES)])


def ingest(workspace: Workspace) -> Log:
    """Read the input, unless its files, its settings and the erased users are as they were the last time."""
    stamp = _stamp(workspace)
    pointer = manifest_path(workspace)
    if pointer.exists() and (log := open_log(workspace)).manifest.inputs == stamp and log.folder.is_dir():
        return log
    with workspace.writing():
        with read_inputs(workspace) as inputs:
            draft = _new_draft(workspace)
            for name, table in {"items": inputs.items, "weather": inputs.weather}.items():
                pq.write_table(table.combine_chunks(), draft / f"{name}.parquet")
            _write_users(inputs, draft / USERS)
            _write_events(inputs, Contexts(workspace, draft), draft / EVENTS)
        facts = {"item_attributes": inputs.item_attributes, "user_attributes": inputs.user_attributes}
        log = _publish(workspace, draft, stamp, facts | {"has": sorted(inputs.has)})
    if inputs.set_aside:
        say(f"{inputs.set_aside:,} unusable rows were set aside in {set_aside_path(workspace)}.")
    return log


def forget_erased(workspace: Workspace) -> None:
    """Take erased users out of the ingested log and of what reading left behind. The input need not be there."""
    erased = sorted(workspace.erased())
    if not erased:
        return
    with workspace.writing():
        set_aside_path(workspace).unlink(missing_ok=True)
        if not manifest_path(workspace).exists():
            return
        log, draft = open_log(workspace), _new_draft(workspace)
        shutil.copytree(log.folder, draft, ignore=shutil.ignore_patterns(FOLDERS, ".*"), dirs_exist_ok=True)
        with connect(workspace.cache) as db:
            for name in (EVENTS, USERS):
                with pq.ParquetFile(log.folder / name) as old, pq.ParquetWriter(draft / name, old.schema_arrow) as new:
                    for batch in old.iter_batches(PIECE_ROWS):
                        db.register("users", pa.table({"id": batch["user_id"]}))
                        query = "select list(distinct id) from users where sha256(id) in (select unnest(?))"
                        gone = pa.array(db.execute(query, [erased]).fetchall()[0][0] or [], pa.string())
                        new.write_batch(batch.filter(pc.invert(pc.is_in(batch["user_id"], gone))))
        facts = log.manifest.model_dump(include={"item_attributes", "user_attributes", "has"})
        _publish(workspace, draft, log.manifest.inputs, facts)


def _new_draft(workspace: Workspace) -> Path:
    """Always the same folder, so that what a killed run left in it goes."""
    draft = manifest_path(workspace).with_name("draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    return draft


def _publish(workspace: Workspace, draft: Path, stamp: str, facts: dict[str, Any]) -> Log:
    """Make `draft` the log, and remove all others."""
    with connect(workspace.cache) as db:
        events = db.sql(f"from {parquet(draft / EVENTS)}")
        [span] = events.aggregate("epoch_us(min(timestamp)), epoch_us(max(timestamp))").fetchall()
    first, last = (from_micros(micros or 0) for micros in span)
    manifest = Manifest(fingerprint=_fingerprint(draft, facts), inputs=stamp, first=first, last=last, **facts)
    log = Log(workspace, manifest)
    if not log.folder.exists():
        draft.rename(log.folder)
    write_text(manifest_path(workspace), manifest.model_dump_json())
    for other in draft.parent.iterdir():
        if other.is_dir() and other != log.folder:
            shutil.rmtree(other)
    return log


def _write_users(inputs: Inputs, path: Path) -> None:
    batches = inputs.db.sql("from users order by user_id").to_arrow_reader(PIECE_ROWS)
    with pq.ParquetWriter(path, batches.schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _write_events(inputs: Inputs, contexts: Contexts, path: Path) -> None:
    # Labels break ties last, so that a row's position within its request says nothing about them.
    order = f"timestamp, user_id, request_id, item_id, {', '.join(REQUEST[1:])}, clicked_at, clicked, converted, amount"
    with pq.ParquetWriter(path, STORED) as writer:
        for batch in inputs.db.sql(f"from events order by {order}").to_arrow_reader(PIECE_ROWS):
            rows = pa.Table.from_batches([batch])
            label_times = [rows[name].cast(INSTANT) for name in LABEL_TIMES]
            writer.write_table(pa.Table.from_arrays(contexts.describe(rows).columns + label_times, schema=STORED))


def _stamp(workspace: Workspace) -> str:
    """Changes when the result of reading may have. It holds no path of the workspace, which may be moved."""
    files = [
        (path.name, partition, path.stat().st_size, path.stat().st_mtime_ns)
        for table in configured_tables(workspace.config).values()
        for path, partition in list_files(workspace.root / table.path).items()
    ]
    settings = workspace.config.model_dump(mode="json", include=set(InputConfig.model_fields))
    return hashlib.sha256(json.dumps([files, settings, sorted(workspace.erased())]).encode()).hexdigest()


def _fingerprint(folder: Path, facts: object) -> str:
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
    for path in sorted(folder.iterdir()):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]
