"""A view that serving reads from Feast's online store."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from tiffin.arrays import Ints, Texts, Times
from tiffin.stores.columns import TIMESTAMP, feature_fields
from tiffin.stores.encoding import Encoded, decoder, key_prefix, text_key
from tiffin.stores.feast_engine import BulkStore
from tiffin.stores.feast_online import encoded_changes, entity_keys, loaded_until
from tiffin.stores.found import Found, Ragged, Unreachable
from tiffin.stores.history import History, Part

_HELD_BYTES, _BYTES_PER_ENTRY = 128 << 20, 300
_REMOVED = [b""]

_Decoders: TypeAlias = dict[str, tuple[int, Callable[[list[bytes]], Any]]]
"""For each feature, its place among a row's values and what decodes it."""


@dataclass(frozen=True)
class _Unloaded:
    """Changes that the store has not had."""

    held: dict[bytes, tuple[Encoded, int]]
    hashes: Ints
    """Of all their keys, in order, if some were too many to hold."""

    def lacks(self, keys: list[bytes]) -> bool:
        if not len(self.hashes):
            return False
        asked = np.array([hash(key) for key in keys if key not in self.held], np.int64)
        return bool((self.hashes.take(np.searchsorted(self.hashes, asked), mode="clip") == asked).any())


_NOTHING = _Unloaded({}, np.empty(0, np.int64))


class StoredView:
    """Knows of changes that are published but not yet loaded, so that serving never lags the history."""

    def __init__(self, history: History, store: BulkStore) -> None:
        self._history, self._store, self._prefix = history, store, key_prefix(history.keys)
        self._name, self._features = history.name, history.features
        self._lists: _Decoders = {}
        self._columns: _Decoders = {}
        for at, field in enumerate(feature_fields(history.schema)):
            (self._lists if pa.types.is_list(field.type) else self._columns)[field.name] = at, decoder(field.type)
        self._lock = threading.Lock()
        self._loaded_until: int | None = None
        self._unloaded = _NOTHING
        # The first look-up tries again.
        with suppress(Unreachable):
            self._not_in_store()

    def follow(self, parts: list[Part], since: int) -> None:
        with self._lock:
            self._loaded_until = None

    def lookup(self, times: Times, keys: Mapping[str, Texts]) -> Found | None:
        """None if the current row for some key is newer than the request, or is in the history alone."""
        asked = list(zip(*[keys[name].tolist() for name in self._history.keys], strict=True))
        distinct = [entity for entity in dict.fromkeys(asked) if None not in entity]
        replies = self._read([self._prefix + b"".join(map(text_key, entity)) for entity in distinct])
        if replies is None:
            return None
        stored = dict(zip(distinct, replies, strict=True))
        rows: dict[tuple[str, ...], int] = {}
        index, stamps, present = [], [], list[list[bytes]]()
        for entity, time in zip(asked, times.tolist(), strict=True):
            stamp, values = stored.get(entity) or (time, _REMOVED)
            if stamp > time:
                return None
            if values[0] and rows.setdefault(entity, len(rows)) == len(present):
                stamps.append(stamp)
                present.append(values)
            index.append(rows.get(entity, -1))
        columns = {name: decode([values[at] for values in present]) for name, (at, decode) in self._columns.items()}
        columns[TIMESTAMP] = np.array(stamps, np.int64)
        return Found(columns, _Lists(self._lists, present), np.array(index, np.int64))

    def _read(self, keys: list[bytes]) -> list[tuple[int, list[bytes]] | None] | None:
        unloaded = self._not_in_store()
        if unloaded.lacks(keys):
            return None
        replies, held = self._store.read(self._name, self._features, keys), unloaded.held
        return [_reply(*held[key]) if key in held else reply for key, reply in zip(keys, replies, strict=True)]

    def _not_in_store(self) -> _Unloaded:
        with self._lock:
            if self._loaded_until is None or self._unloaded.held:
                since = loaded_until(self._store, self._history)
                if since != self._loaded_until:
                    # A store that was never filled would lack the whole view.
                    self._unloaded, self._loaded_until = self._changes(since) if since else _NOTHING, since
            return self._unloaded

    def _changes(self, since: int) -> _Unloaded:
        history, size = self._history, 0
        held: dict[bytes, tuple[Encoded, int]] = {}
        with history.reading() as parts:
            for batch in encoded_changes(history, parts, since):
                batch = replace(batch, columns={})
                held |= {key: (batch, row) for row, key in enumerate(batch.keys.to_pylist())}
                size += _BYTES_PER_ENTRY * len(batch.keys) + sum(values.nbytes for values in batch.values.values())
                if size > _HELD_BYTES:
                    keys = (key for rows in history.changes(parts, since) for key in entity_keys(history, rows.index))
                    return _Unloaded(held, np.sort(np.fromiter(map(hash, keys), np.int64)))
        return _Unloaded(held, _NOTHING.hashes)


class _Lists(Mapping[str, Ragged]):
    """Each is decoded when first asked for. Ranking never asks for the lists of IDs, which take the longest."""

    def __init__(self, decoders: _Decoders, rows: list[list[bytes]]) -> None:
        self._decoders, self._rows = decoders, rows
        self._decoded: dict[str, Ragged] = {}

    def __getitem__(self, name: str) -> Ragged:
        if name not in self._decoded:
            at, decode = self._decoders[name]
            self._decoded[name] = decode([values[at] for values in self._rows])
        return self._decoded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._decoders)

    def __len__(self) -> int:
        return len(self._decoders)


def _reply(batch: Encoded, row: int) -> tuple[int, list[bytes]]:
    return int(batch.stamps[row]), [values[row].as_py() for values in batch.values.values()]
