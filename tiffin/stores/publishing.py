"""Adding a snapshot to the offline history."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from datetime import datetime
from itertools import chain
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from tiffin.arrays import Flags, Ints
from tiffin.clock import to_micros
from tiffin.errors import TiffinError
from tiffin.stores.asof import positions_in
from tiffin.stores.checks import check_distinct, checked, view_schema, without_users
from tiffin.stores.columns import TIMESTAMP, feature_fields
from tiffin.stores.history import CREATED, DIGEST, REMOVED, History, Kind, Part, Selection
from tiffin.stores.parquet import BATCH_ROWS
from tiffin.workspace import Space, Workspace

# Below this many entities, a view can halve by chance.
_COVERAGE_FROM = 100


def publish(
    workspace: Workspace,
    space: Space,
    tables: Iterable[tuple[str, pa.Table]],
    data_until: datetime,
    servable_at: datetime,
) -> dict[str, int]:
    """Store what changed in each view given, if all are valid, and return their numbers of entities.

    Views that are left out stand as they were. A kill leaves each view wholly old or wholly new.
    """
    stamp = to_micros(servable_at)
    staging = space.folder / "staging"
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        views = _stage(space, tables, staging, workspace.erased())
        for view, table in views.items():
            check_distinct(view, table)
            _check_coverage(History(space, view), len(table), stamp, workspace.config.publish.min_coverage)
        for view, table in views.items():
            history = History(space, view)
            if not history.exists():
                history.create(table.schema)
            with history.adding():
                _add_snapshot(history, table, to_micros(data_until), stamp)
        return {view: len(table) for view, table in views.items()}
    finally:
        shutil.rmtree(staging)


def _stage(
    space: Space, tables: Iterable[tuple[str, pa.Table]], folder: Path, erased: frozenset[str]
) -> dict[str, pa.Table]:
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


def _add_snapshot(history: History, table: pa.Table, data_until: int, stamp: int) -> None:
    keys, parts = history.keys, history.parts()
    snapshots = [part for part in parts if not part.hot]
    before = history.snapshot_state(parts, stamp).present().index
    hot = history.hot_state(parts, stamp)

    digests = _digests(table)
    earlier = positions_in(table, before, keys)
    changed = (earlier < 0) | (np.append(before[DIGEST].to_numpy(), 0)[earlier] != digests)
    # A rebuilt entry supersedes its hot update, even if it is what it was before that.
    changed |= positions_in(table, hot.of_kind(Kind.UPDATE, Kind.LAPSED).index, keys) >= 0
    gone = before.select(keys).filter(positions_in(before, table, keys) < 0)
    touched = pa.concat_tables([table.select(keys).filter(changed).cast(gone.schema), gone])
    if not len(touched) and any((part.data_until, part.last) == (data_until, stamp) for part in snapshots):
        return

    # The next snapshot holds only its differences from the one before this. It is repaired first, in case of a kill.
    if later := [part for part in snapshots if part.last > stamp]:
        _restate(history, parts, min(later, key=lambda part: part.last), touched)
    rows = chain(_changed_rows(table, digests, changed), [history.fill(gone, **{REMOVED: True})])
    _add(history, rows, hot.of_kind(Kind.CLOSURE).among(touched), data_until, stamp)


def _restate(history: History, parts: list[Part], snapshot: Part, entities: pa.Table) -> None:
    """Write down what `entities` are at `snapshot`, so that adding earlier rows for them cannot change it."""
    stamp = snapshot.last
    known = history.snapshot_state(parts, stamp).among(entities)
    absent = history.fill(entities.filter(positions_in(entities, known.index, history.keys) < 0), **{REMOVED: True})
    standing = history.hot_state(parts, stamp).of_kind(Kind.UPDATE, Kind.CLOSURE).among(entities)
    _add(history, chain(known.stream(), [absent]), standing, snapshot.data_until, stamp)


def _add(history: History, rows: Iterable[pa.Table], standing: Selection, data_until: int, stamp: int) -> None:
    """Add a snapshot's part: its rows, and over them the hot rows that must go on standing."""
    created = history.next_created()
    pieces = (
        history.fill(piece, **{TIMESTAMP: stamp, CREATED: created + level})
        for level, layer in enumerate((rows, standing.stream()))
        for piece in layer
    )
    history.write(Part("snapshot", created + 1, stamp, stamp, data_until), pieces)


def _changed_rows(table: pa.Table, digests: Ints, changed: Flags) -> Iterator[pa.Table]:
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
