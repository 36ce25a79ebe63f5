"""Adding a snapshot to the offline history."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from datetime import datetime
from itertools import chain, islice
from pathlib import Path
from typing import TypeAlias

import pyarrow as pa

from tiffin.clock import from_micros, to_micros
from tiffin.config.stores import BucketConfig
from tiffin.errors import TiffinError
from tiffin.stores.asof import positions_in
from tiffin.stores.bucket import require_bucket
from tiffin.stores.checks import check_distinct, checked, view_schema, without_users
from tiffin.stores.columns import TIMESTAMP
from tiffin.stores.history import CREATED, LEAD, REMOVED, History, Kind, Part, now, wait_until
from tiffin.stores.spool import SPOOLED, Spool, differs
from tiffin.workspace import Space, Workspace

Pieces: TypeAlias = Iterable[tuple[str, pa.Table]]
Rows: TypeAlias = Iterator[pa.Table]

# Below this many entities, a view can halve by chance.
_COVERAGE_FROM = 100
# A live snapshot is given this many times what writing its parts is expected to take, and microseconds for each view.
_MARGIN, _WRITING_PER_VIEW = 1.3, 100_000
# Servers then get microseconds to notice it, and to load each entity beside their requests.
_NOTICING, _LOADING_PER_ENTITY = 300_000, 10


def publish(
    workspace: Workspace, space: Space, tables: Pieces, data_until: datetime, servable_at: datetime
) -> dict[str, int]:
    """Store what changed in each view given, if all are valid, and return their numbers of entities.

    Views that are left out stand as they were. All parts are written aside, and join the history together.
    """
    stamp = to_micros(servable_at)
    with _staging(space) as folder, ExitStack() as turns:
        spools = _stage(workspace, space, tables, folder, stamp)
        _admit(workspace, spools)
        return _commit(spools, workspace.config.publish, folder, to_micros(data_until), stamp, turns)


@contextmanager
def publishing_live(
    workspace: Workspace, space: Space, tables: Pieces, data_until: datetime
) -> Iterator[tuple[dict[str, int], datetime]]:
    """`publish`, which also yields the time when serving will start to use the rows. Leaving the block waits for it.

    The parts hold that time, so it is chosen once the last table has come, from how long they should take to write
    and running servers to load. Hot updates of these views wait too, or the snapshot would supersede them.
    """
    until, bucket = to_micros(data_until), workspace.config.publish
    with _staging(space) as folder, ExitStack() as turns:
        spools = _stage(workspace, space, tables, folder, max(now(), until))
        started = now()
        _admit(workspace, spools)
        # Writing goes through the keys again, and does about twice as much with them.
        needed = 2 * (now() - started) + sum(_writing_time(spool, bucket, folder) for spool in spools)
        due = now() + int(_MARGIN * needed) + _WRITING_PER_VIEW * len(spools) + _loading_time(spools)
        stamp = max(due + LEAD, until)
        yield _commit(spools, bucket, folder, until, stamp, turns), from_micros(stamp)
        wait_until(due)


@contextmanager
def _staging(space: Space) -> Iterator[Path]:
    folder = space.folder / "staging"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


def _stage(workspace: Workspace, space: Space, tables: Pieces, folder: Path, compared: int) -> list[Spool]:
    require_bucket(workspace.config.publish)
    spools, erased = {}, workspace.erased()
    with ExitStack() as stack:
        for view, piece in tables:
            if view not in spools:
                history = History(space, view)
                if not history.exists():
                    history.schema = view_schema(view, piece)
                spools[view] = stack.enter_context(closing(Spool(history, folder, compared)))
            spools[view].add(without_users(checked(view, piece, spools[view].history.schema), erased))
            # Or it would be held while the next is made.
            del piece
    return list(spools.values())


def _admit(workspace: Workspace, spools: list[Spool]) -> None:
    """Check what no single piece shows, an entity that came twice or too few of them. Then create the new views."""
    for spool in spools:
        history, before = spool.history, 0
        snapshots = [part for part in history.parts() if not part.hot] if history.exists() else []
        for span, keys in spool.keys(snapshots):
            check_distinct(history.view, keys)
            before += len(history.snapshot_state(snapshots, spool.compared, span).present().index)
        if before >= _COVERAGE_FROM and spool.entities < workspace.config.publish.min_coverage * before:
            raise TiffinError(
                f"View {history.view} would fall from {before:,} to {spool.entities:,} entities, so nothing was "
                "published. Look for missing input files, or lower publish.min_coverage in tiffin.toml."
            )
    for spool in spools:
        if not spool.history.exists():
            spool.history.create(spool.history.schema)


def _writing_time(spool: Spool, bucket: BucketConfig, folder: Path) -> int:
    """Microseconds for the changed rows, by a trial on the first of them."""
    if not spool.changed:
        return 0
    with spool.history.adding():
        started, sample = now(), list(islice(spool.rows(), 2))
        spool.history.write(Part("trial", 0, 0, 0), _stamped(spool.history, iter(sample), 0, 0), bucket, folder)
        return (now() - started) * spool.changed // sum(map(len, sample))


def _loading_time(spools: list[Spool]) -> int:
    """Microseconds. A server reads the users who changed, and all of every other view. None has a new view yet."""
    served = [spool for spool in spools if spool.history.parts()]
    entities = sum(spool.changed if "user_id" in spool.history.keys else spool.entities for spool in served)
    return _NOTICING + _LOADING_PER_ENTITY * entities if served else 0


def _commit(
    spools: list[Spool], bucket: BucketConfig, folder: Path, data_until: int, stamp: int, turns: ExitStack
) -> dict[str, int]:
    """Other writers of these views are kept out until `turns` is closed."""
    moves = {}
    for spool in spools:
        history, aside = spool.history, folder / f"{spool.history.view}.parts"
        turns.enter_context(history.adding())
        for part, rows in _new_parts(spool, data_until, stamp):
            history.write(part, rows, bucket, aside)
            moves[aside / part.name] = history.folder / part.name
    for written, target in moves.items():
        written.replace(target)
    return {spool.history.view: spool.entities for spool in spools}


def _new_parts(spool: Spool, data_until: int, stamp: int) -> Iterator[tuple[Part, Rows]]:
    history = spool.history
    parts, created = history.parts(), history.next_created()
    snapshots = [part for part in parts if not part.hot]
    repeated = any((part.data_until, part.last) == (data_until, stamp) for part in snapshots)
    if repeated and not any(map(len, _touched(spool, parts, stamp))):
        return

    # The next snapshot holds only its differences from the one before this. It is repaired first, in case of a kill.
    if later := [part for part in snapshots if part.last > stamp]:
        following = replace(min(later, key=lambda part: part.last), created=created + 1)
        restated = (_restated(history, parts, following, entities) for entities in _touched(spool, parts, stamp))
        yield following, chain.from_iterable(restated)
    part = Part("snapshot", created + 2, stamp, stamp, data_until)
    yield part, _stamped(history, chain(spool.rows(), _unspooled(spool, parts, stamp)), stamp, part.created)


def _differences(spool: Spool, parts: list[Part], stamp: int) -> Iterator[tuple[pa.Table, pa.Table]]:
    """A span at a time, the entities that get a row at `stamp`, and those that are removed."""
    history, names = spool.history, spool.history.keys
    for span, keys in spool.keys(parts):
        before = history.snapshot_state(parts, stamp, span).present().index
        changed = keys[SPOOLED].to_numpy() | differs(keys, before, names)
        # A rebuilt entry supersedes its hot update, even if it is what it was before that.
        if len(pushed := history.hot_state(parts, stamp, span).index):
            changed |= positions_in(keys, pushed, names) >= 0
        yield keys.filter(changed), before.select(names).filter(positions_in(before, keys, names) < 0)


def _touched(spool: Spool, parts: list[Part], stamp: int) -> Rows:
    for changed, gone in _differences(spool, parts, stamp):
        yield pa.concat_tables([changed.select(gone.column_names), gone])


def _unspooled(spool: Spool, parts: list[Part], stamp: int) -> Rows:
    """The removals, and rows that are needed though the snapshots had them when they were spooled."""
    history = spool.history
    for changed, gone in _differences(spool, parts, stamp):
        if len(known := changed.filter(~changed[SPOOLED].to_numpy())):
            yield from history.snapshot_state(parts, spool.compared, history.near(known)).among(known).stream()
        yield history.fill(gone, **{REMOVED: True})


def _restated(history: History, parts: list[Part], snapshot: Part, entities: pa.Table) -> Rows:
    """What `entities` are at `snapshot`, so that adding earlier rows for them cannot change it."""
    stamp, near = snapshot.last, history.near(entities)
    known = history.snapshot_state(parts, stamp, near).among(entities)
    absent = history.fill(entities.filter(positions_in(entities, known.index, history.keys) < 0), **{REMOVED: True})
    yield from _stamped(history, chain(known.stream(), [absent]), stamp, snapshot.created - 1)
    # The hot updates that stood then go on top again.
    standing = history.hot_state(parts, stamp, near).of_kind(Kind.UPDATE).among(entities)
    yield from _stamped(history, standing.stream(), stamp, snapshot.created)


def _stamped(history: History, rows: Rows, stamp: int, created: int) -> Rows:
    return (history.fill(piece, **{TIMESTAMP: stamp, CREATED: created}) for piece in rows)
