"""Adding a snapshot to the offline history."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import TypeAlias

import duckdb
import numpy as np
import pyarrow as pa

from tiffin.arrays import Flags, Ints
from tiffin.clock import from_micros, to_micros
from tiffin.errors import TiffinError
from tiffin.stores.asof import positions_in
from tiffin.stores.checks import check_distinct, checked, view_schema, without_users
from tiffin.stores.columns import TIMESTAMP, feature_fields
from tiffin.stores.history import CREATED, DIGEST, LEAD, REMOVED, History, Kind, Part, now, wait_until
from tiffin.stores.parquet import BATCH_ROWS
from tiffin.workspace import Space, Workspace

Pieces: TypeAlias = Iterable[tuple[str, pa.Table]]
Rows: TypeAlias = Iterator[pa.Table]

# Below this many entities, a view can halve by chance.
_COVERAGE_FROM = 100
# What a live snapshot is given to write its parts: a multiple of the time for staging, and microseconds for each view.
_WRITING_PER_STAGING, _WRITING_PER_VIEW = 10, 100_000


def publish(
    workspace: Workspace, space: Space, tables: Pieces, data_until: datetime, servable_at: datetime
) -> dict[str, int]:
    """Store what changed in each view given, if all are valid, and return their numbers of entities.

    Views that are left out stand as they were. All parts are written aside, and join the history together.
    """
    with _staging(space) as folder:
        views = _stage(space, tables, folder, workspace.erased())
        return _commit(workspace, space, views, folder, to_micros(data_until), to_micros(servable_at), not_before=0)


def publish_live(
    workspace: Workspace, space: Space, tables: Pieces, data_until: datetime
) -> tuple[dict[str, int], datetime]:
    """`publish`, at the time when serving starts to use the rows, which is also returned.

    The parts hold that time, so it is chosen before they are written, from how long the tables took to check.
    """
    with _staging(space) as folder:
        tables, started = list(tables), now()
        views = _stage(space, tables, folder, workspace.erased())
        due = now() + _WRITING_PER_STAGING * (now() - started) + _WRITING_PER_VIEW * len(views)
        stamp = max(due + LEAD, to_micros(data_until))
        return _commit(workspace, space, views, folder, to_micros(data_until), stamp, due), from_micros(stamp)


@contextmanager
def _staging(space: Space) -> Iterator[Path]:
    folder = space.folder / "staging"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


def _commit(
    workspace: Workspace,
    space: Space,
    views: dict[str, pa.Table],
    folder: Path,
    data_until: int,
    stamp: int,
    not_before: int,
) -> dict[str, int]:
    for view, table in views.items():
        check_distinct(view, table)
        _check_coverage(History(space, view), len(table), stamp, workspace.config.publish.min_coverage)
    moves = {}
    with ExitStack() as stack:
        for view, table in views.items():
            history, aside = History(space, view), folder / f"{view}.parts"
            if not history.exists():
                history.create(table.schema)
            stack.enter_context(history.adding())
            for part, rows in _new_parts(history, table, data_until, stamp):
                history.write(part, rows, aside)
                moves[aside / part.name] = history.folder / part.name
        wait_until(not_before)
        for written, target in moves.items():
            written.replace(target)
    return {view: len(table) for view, table in views.items()}


def _stage(space: Space, tables: Pieces, folder: Path, erased: frozenset[str]) -> dict[str, pa.Table]:
    """Check the pieces and spool them to disk. The tables returned are mapped from there."""
    schemas, writers = {}, {}
    with ExitStack() as stack:
        for view, piece in tables:
            if view not in schemas:
                history = History(space, view)
                schemas[view] = history.schema if history.exists() else view_schema(view, piece)
                writers[view] = stack.enter_context(pa.ipc.new_file(folder / view, schemas[view]))
            writers[view].write_table(without_users(checked(view, piece, schemas[view]), erased), BATCH_ROWS)
    return {view: pa.ipc.open_file(pa.memory_map(str(folder / view))).read_all() for view in schemas}


def _check_coverage(history: History, entities: int, stamp: int, minimum: float) -> None:
    if not history.exists():
        return
    with history.reading() as parts:
        before = len(history.snapshot_state(parts, stamp).present().index)
    if before >= _COVERAGE_FROM and entities < minimum * before:
        raise TiffinError(
            f"View {history.view} would fall from {before:,} to {entities:,} entities, so nothing was published. "
            "Look for missing input files, or lower publish.min_coverage in tiffin.toml."
        )


def _new_parts(history: History, table: pa.Table, data_until: int, stamp: int) -> Iterator[tuple[Part, Rows]]:
    keys, parts, created = history.keys, history.parts(), history.next_created()
    snapshots = [part for part in parts if not part.hot]
    before = history.snapshot_state(parts, stamp).present().index

    digests = _digests(table)
    earlier = positions_in(table, before, keys)
    changed = (earlier < 0) | (np.append(before[DIGEST].to_numpy(), 0)[earlier] != digests)
    # A rebuilt entry supersedes its hot update, even if it is what it was before that.
    changed |= positions_in(table, history.hot_state(parts, stamp).index, keys) >= 0
    gone = before.select(keys).filter(positions_in(before, table, keys) < 0)
    touched = pa.concat_tables([table.select(keys).filter(changed).cast(gone.schema), gone])
    if not len(touched) and any((part.data_until, part.last) == (data_until, stamp) for part in snapshots):
        return

    # The next snapshot holds only its differences from the one before this. It is repaired first, in case of a kill.
    if later := [part for part in snapshots if part.last > stamp]:
        following = replace(min(later, key=lambda part: part.last), created=created + 1)
        yield following, _restated(history, parts, following, touched)
    part = Part("snapshot", created + 2, stamp, stamp, data_until)
    rows = chain(_changed_rows(table, digests, changed), [history.fill(gone, **{REMOVED: True})])
    yield part, _stamped(history, rows, stamp, part.created)


def _restated(history: History, parts: list[Part], snapshot: Part, entities: pa.Table) -> Rows:
    """What `entities` are at `snapshot`, so that adding earlier rows for them cannot change it."""
    stamp = snapshot.last
    known = history.snapshot_state(parts, stamp).among(entities)
    absent = history.fill(entities.filter(positions_in(entities, known.index, history.keys) < 0), **{REMOVED: True})
    yield from _stamped(history, chain(known.stream(), [absent]), stamp, snapshot.created - 1)
    # The hot updates that stood then go on top again.
    standing = history.hot_state(parts, stamp).of_kind(Kind.UPDATE).among(entities)
    yield from _stamped(history, standing.stream(), stamp, snapshot.created)


def _stamped(history: History, rows: Rows, stamp: int, created: int) -> Rows:
    return (history.fill(piece, **{TIMESTAMP: stamp, CREATED: created}) for piece in rows)


def _changed_rows(table: pa.Table, digests: Ints, changed: Flags) -> Rows:
    table = table.append_column(DIGEST, [digests])
    for start in range(0, len(table), BATCH_ROWS):
        yield table.slice(start, BATCH_ROWS).filter(changed[start : start + BATCH_ROWS])


def _digests(table: pa.Table) -> Ints:
    """A 64-bit hash of each row's features, so that finding what changed reads no old vectors."""
    # With the length, because zeros at the start of a list do not change DuckDB's hash of it.
    terms = [
        f'hash("{field.name}")' + f', len("{field.name}")' * pa.types.is_nested(field.type)
        for field in feature_fields(table.schema)
    ]
    with duckdb.connect() as db:
        return db.from_arrow(table).select(f"hash({', '.join(terms)})").to_arrow_table()[0].to_numpy().view(np.int64)
