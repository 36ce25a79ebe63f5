"""The user's tables to the canonical log."""

import hashlib
import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tiffin.clock import from_micros
from tiffin.config.inputs import InputConfig
from tiffin.data.columns import REQUEST
from tiffin.data.contexts import CANONICAL, INSTANT, Contexts
from tiffin.data.inputs import Inputs, configured_tables, read_inputs, set_aside_path
from tiffin.data.log import Log, Manifest, manifest_path, open_log
from tiffin.data.sources import list_files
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
    with workspace.writing(), read_inputs(workspace) as inputs:
        draft = pointer.with_name("draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        for name, table in {"items": inputs.items, "users": inputs.users, "weather": inputs.weather}.items():
            pq.write_table(table.combine_chunks(), draft / f"{name}.parquet")
        _write_events(inputs, Contexts(workspace, draft), draft / "events.parquet")
        [span] = inputs.db.sql("select epoch_us(min(timestamp)), epoch_us(max(timestamp)) from events").fetchall()
        manifest = Manifest(
            fingerprint=_fingerprint(draft, [sorted(inputs.has), inputs.item_attributes, inputs.user_attributes]),
            inputs=stamp,
            first=from_micros(span[0]),
            last=from_micros(span[1]),
            has=sorted(inputs.has),
            item_attributes=inputs.item_attributes,
            user_attributes=inputs.user_attributes,
        )
        log = Log(workspace, manifest)
        if not log.folder.exists():
            draft.rename(log.folder)
        write_text(pointer, manifest.model_dump_json())
        for other in pointer.parent.iterdir():
            if other.is_dir() and other != log.folder:
                shutil.rmtree(other)
    if inputs.set_aside:
        say(f"{inputs.set_aside:,} unusable rows were set aside in {set_aside_path(workspace)}.")
    return log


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
    digest = hashlib.sha256(json.dumps(facts).encode())
    for path in sorted(folder.iterdir()):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]
