"""A view's offline history: a folder of Parquet parts that Feast's own engines can read as they stand.

Parts are only ever added. An entity's row at a time is the last by (event_timestamp, created_timestamp), and a removal
is a row whose features are null. A snapshot holds its differences from the one before, whatever was pushed between.
"""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import astuple, dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tiffin import clock
from tiffin.config.stores import BucketConfig
from tiffin.files import staged
from tiffin.stores.asof import micros, newest, positions_in
from tiffin.stores.columns import TIMESTAMP, feature_fields, key_names, sort_key
from tiffin.stores.locks import locked
from tiffin.stores.parquet import ROW, ParquetRows
from tiffin.stores.parquet_file import stored_bytes
from tiffin.stores.part_format import write_part
from tiffin.stores.spans import Among, Keys, Span
from tiffin.stores.uploads import delete_unlinked, upload
from tiffin.workspace import Space

CREATED = "created_timestamp"
ORDER = (TIMESTAMP, CREATED)
REMOVED, KIND, EXPIRES, DIGEST = (f"tiffin_{name}" for name in ("removed", "kind", "expires", "digest"))
NEVER = 2**62
LEAD = 30_000
"""Rows join the history this many microseconds before they become servable, so that it shows what was served."""

_INSTANT = pa.timestamp("us", "UTC")
BOOKKEEPING = {
    TIMESTAMP: _INSTANT,
    CREATED: _INSTANT,
    REMOVED: pa.bool_(),
    KIND: pa.int8(),
    EXPIRES: pa.int64(),
    DIGEST: pa.int64(),
}


class Kind(IntEnum):
    SNAPSHOT = 0
    UPDATE = 1
    """A hot update. The next snapshot that has the entity supersedes it."""
    LAPSED = 2
    """The snapshots' row again, after a hot update that has expired or was withdrawn."""


@dataclass(frozen=True)
class Part:
    """All that is needed to choose among parts is in their names. Times are microseconds."""

    layer: str
    created: int
    first: int
    last: int
    """The range of its rows' event timestamps."""
    data_until: int = 0

    @classmethod
    def named(cls, name: str) -> Self:
        layer, *times = name.removesuffix(".parquet").split("_")
        return cls(layer, *map(int, times))

    @property
    def name(self) -> str:
        return "_".join(map(str, astuple(self))) + ".parquet"

    @property
    def hot(self) -> bool:
        return self.layer == "hot"


@dataclass(frozen=True)
class Selection:
    """Chosen rows of a history. Their features stay on disk until asked for."""

    files: ParquetRows
    index: pa.Table
    """Keys, bookkeeping and row numbers."""

    def where(self, mask: Any) -> "Selection":
        return Selection(self.files, self.index.filter(mask))

    def of_kind(self, kind: Kind) -> "Selection":
        return self.where(self.index[KIND].to_numpy() == kind)

    def among(self, entities: pa.Table) -> "Selection":
        return self.where(positions_in(self.index, entities, key_names(self.index.schema)) >= 0)

    def at(self, instant: int = NEVER) -> "Selection":
        """Each entity's last row at `instant`, removals included."""
        earlier = self.index.filter(micros(self.index[TIMESTAMP]) <= instant)
        return Selection(self.files, newest(earlier, key_names(earlier.schema), ORDER))

    def present(self) -> "Selection":
        return self.where(~self.index[REMOVED].to_numpy())

    def table(self, columns: Sequence[str] | None = None) -> pa.Table:
        return self.files.take(self.index[ROW].to_numpy(), columns or self.files.schema.names)

    def stream(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        return self.files.stream(self.index[ROW].to_numpy(), columns or self.files.schema.names)


class History:
    def __init__(self, space: Space, view: str) -> None:
        self.view = view
        self.name = f"{view}_{space.name}"
        self.folder = space.folder / "features" / view
        self.schema_path = self.folder.with_suffix(".schema")

    def exists(self) -> bool:
        return self.schema_path.exists()

    def create(self, schema: pa.Schema) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with staged(self.schema_path) as draft:
            draft.write_bytes(schema.serialize().to_pybytes())

    @cached_property
    def schema(self) -> pa.Schema:
        """The view as it was published."""
        if not self.exists():
            raise KeyError(self.view)
        return pa.ipc.read_schema(pa.py_buffer(self.schema_path.read_bytes()))

    @cached_property
    def keys(self) -> list[str]:
        return key_names(self.schema)

    @cached_property
    def sort_key(self) -> str:
        return sort_key(self.schema)

    @cached_property
    def features(self) -> list[str]:
        return [field.name for field in feature_fields(self.schema)]

    @cached_property
    def stored(self) -> pa.Schema:
        """A part's schema. Vectors are plain lists there, because Parquet cannot hold a null list of fixed size."""
        types = {
            field.name: pa.list_(field.type.value_type) if pa.types.is_nested(field.type) else field.type
            for field in self.schema
        }
        return pa.schema(types | BOOKKEEPING)

    @contextmanager
    def adding(self) -> Iterator[None]:
        """Be the only writer of this view, and clear away what a killed one left."""
        with locked(self.schema_path):
            for draft in self.folder.glob(".*.draft"):
                draft.unlink()
            yield
            delete_unlinked(self.folder)

    def tidy(self) -> None:
        """Clear away what a killed writer left, and add nothing."""
        with self.adding():
            pass

    @contextmanager
    def reading(self) -> Iterator[list[Part]]:
        """The parts, none of which is compacted away or rewritten until the block ends."""
        with locked(self.folder, shared=True):
            yield self.parts()

    def replacing(self, *, wait: bool = True) -> AbstractContextManager[int]:
        """Keep readers out, in order to delete or rewrite parts."""
        return locked(self.folder, wait=wait)

    def parts(self) -> list[Part]:
        """In the order in which they were made."""
        names = [name for name in os.listdir(self.folder) if name.endswith(".parquet")]  # noqa: PTH208
        return sorted(map(Part.named, names), key=lambda part: (part.created, part.name))

    def next_created(self) -> int:
        """Later than every part so far, even if the clock was set back."""
        return max([now(), *(part.created + 1 for part in self.parts())])

    def size(self, part: Part) -> int:
        """In bytes, wherever they lie."""
        return stored_bytes(self.folder / part.name)

    def files(self, parts: Iterable[Part]) -> ParquetRows:
        return ParquetRows([self.folder / part.name for part in parts], self.stored)

    def spans(self, parts: Iterable[Part]) -> list[Span]:
        """Ranges of keys, in order, each with few enough rows to hold their index."""
        return self.files(parts).spans(self.sort_key)

    def near(self, entities: pa.Table) -> Among:
        """The keys to read for `entities`. Where a key has several columns, others come with them."""
        return Among(self.sort_key, entities[self.sort_key])

    def rows(self, parts: Iterable[Part], keys: Keys | None = None) -> Selection:
        files = self.files(parts)
        return Selection(files, files.read([*self.keys, *BOOKKEEPING], keys))

    def snapshot_state(self, parts: Sequence[Part], instant: int = NEVER, keys: Keys | None = None) -> Selection:
        """The state at `instant` if nothing had ever been pushed."""
        rows = self.rows((part for part in parts if not part.hot and part.first <= instant), keys)
        return rows.of_kind(Kind.SNAPSHOT).at(instant)

    def hot_state(self, parts: Sequence[Part], instant: int = NEVER, keys: Keys | None = None) -> Selection:
        """The hot rows that no snapshot has superseded at `instant`."""
        oldest = min((part.first for part in parts if part.hot), default=NEVER)
        pushed = self.near(self.files(part for part in parts if part.hot).read([self.sort_key], keys))
        state = self.rows((part for part in parts if part.last >= oldest), pushed).at(instant)
        return state.where(state.index[KIND].to_numpy() != Kind.SNAPSHOT)

    def changes(self, parts: Sequence[Part], since: int = -1) -> Iterator[Selection]:
        """The current rows that were created after `since`, a span of keys at a time."""
        oldest = min((part.first for part in parts if part.created > since), default=NEVER)
        recent = [part for part in parts if part.last >= oldest]
        for span in self.spans(recent):
            state = self.rows(recent, span).at()
            yield state.where(micros(state.index[CREATED]) > since)

    def fill(self, rows: pa.Table, **values: Any) -> pa.Table:
        """`rows` in a part's schema, with `values` set. Features that it lacks are null."""
        defaults = {REMOVED: False, KIND: Kind.SNAPSHOT, EXPIRES: NEVER, DIGEST: 0}
        given = defaults | dict(zip(rows.column_names, rows.columns, strict=True)) | values
        return pa.table([_repeated(given.get(field.name), field.type, len(rows)) for field in self.stored], self.stored)

    def published(self, rows: pa.Table, columns: Sequence[str] | None = None) -> pa.Table:
        """Rows that are not removals, in the view's own schema or those `columns` of it."""
        schema = pa.schema(map(self.schema.field, columns)) if columns else self.schema
        return rows.select(schema.names).cast(schema)

    def write(self, part: Part, pieces: Iterable[pa.Table], bucket: BucketConfig, folder: Path | None = None) -> None:
        """While `adding`: into the history, or into a `folder` from which the caller moves it there."""
        with (
            staged((folder or self.folder) / part.name) as draft,
            upload(self.folder, self.name, bucket, draft) if bucket.uri else nullcontext(draft) as target,
        ):
            write_part(target, self.schema, self.stored, pieces)


def now() -> int:
    return clock.to_micros(clock.now())


def wait_until(instant: int) -> None:
    time.sleep(max(instant - now(), 0) / clock.SECOND)


def histories(space: Space) -> list[History]:
    return [History(space, path.stem) for path in sorted(space.folder.glob("features/*.schema"))]


def _repeated(value: Any, kind: pa.DataType, count: int) -> pa.Array | pa.ChunkedArray:
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return value.cast(kind)
    if isinstance(value, np.ndarray):
        return pa.array(value, kind)
    return pa.nulls(count, kind) if value is None else pa.repeat(pa.scalar(value, kind), count)
