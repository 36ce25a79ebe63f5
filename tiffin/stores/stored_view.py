"""A view that serving reads from Feast's online store."""

import threading
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from tiffin.arrays import Texts, Times
from tiffin.stores.columns import TIMESTAMP, feature_fields
from tiffin.stores.encoding import Encoded, decoder, key_prefix, text_key
from tiffin.stores.feast_engine import BulkStore
from tiffin.stores.feast_online import encoded_changes, loaded_until
from tiffin.stores.found import Found, Ragged
from tiffin.stores.history import History
from tiffin.stores.watch import Watch


class StoredView:
    """Changes that are published but not yet loaded are held in the process, so that serving never lags the history."""

    def __init__(self, history: History, store: BulkStore) -> None:
        self._history, self._store, self._prefix = history, store, key_prefix(history.keys)
        self._name, self._features = history.name, history.features
        fields = feature_fields(history.schema)
        self._lists = {field.name: decoder(field.type) for field in fields if pa.types.is_list(field.type)}
        self._columns = {field.name: decoder(field.type) for field in fields if field.name not in self._lists}
        self._watch, self._lock = Watch(history.folder), threading.Lock()
        self._loaded_until = 0
        self._unloaded: dict[bytes, tuple[Encoded, int]] = {}

    def lookup(self, times: Times, keys: Mapping[str, Texts]) -> Found | None:
        """None if the current row for some key is newer than the request."""
        asked = list(zip(*(keys[name].tolist() for name in self._history.keys), strict=True))
        distinct = [entity for entity in dict.fromkeys(asked) if None not in entity]
        replies = self._read([self._prefix + b"".join(map(text_key, entity)) for entity in distinct])
        stored = {entity: reply for entity, reply in zip(distinct, replies, strict=True) if reply}
        if any(entity in stored and stored[entity][0] > at for entity, at in zip(asked, times.tolist(), strict=True)):
            return None
        present = {entity: reply for entity, reply in stored.items() if reply[1][0]}
        encoded = {name: [values[at] for _, values in present.values()] for at, name in enumerate(self._features)}
        columns = {name: decode(encoded[name]) for name, decode in self._columns.items()}
        columns[TIMESTAMP] = np.array([stamp for stamp, _ in present.values()], np.int64)
        rows = {entity: row for row, entity in enumerate(present)}
        index = np.array([rows.get(entity, -1) for entity in asked], np.int64)
        return Found(columns, _Lists(self._lists, encoded), index)

    def _read(self, keys: list[bytes]) -> list[tuple[int, list[bytes]] | None]:
        unloaded = self._follow()
        replies = self._store.read(self._name, self._features, keys)
        return [_reply(*unloaded[key]) if key in unloaded else reply for key, reply in zip(keys, replies, strict=True)]

    def _follow(self) -> dict[bytes, tuple[Encoded, int]]:
        with self._lock:
            changed = self._watch.changed()
            if changed or self._unloaded:
                since = loaded_until(self._store, self._history)
                if changed or since != self._loaded_until:
                    self._unloaded, self._loaded_until = self._changes(since), since
                    self._watch.seen()
            return self._unloaded

    def _changes(self, since: int) -> dict[bytes, tuple[Encoded, int]]:
        """None are held for a store that was never filled: they would be the whole view."""
        with self._history.reading() as parts:
            batches = encoded_changes(self._history, parts, since) if since else ()
            return {key: (batch, row) for batch in batches for row, key in enumerate(batch.keys.to_pylist())}


class _Lists(Mapping[str, Ragged]):
    """Each is decoded when first asked for. Ranking never asks for the lists of IDs, which take the longest."""

    def __init__(
        self, decoders: Mapping[str, Callable[[list[bytes]], Ragged]], encoded: Mapping[str, list[bytes]]
    ) -> None:
        self._decoders, self._encoded = decoders, encoded
        self._decoded: dict[str, Ragged] = {}

    def __getitem__(self, name: str) -> Ragged:
        if name not in self._decoded:
            self._decoded[name] = self._decoders[name](self._encoded[name])
        return self._decoded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._decoders)

    def __len__(self) -> int:
        return len(self._decoders)


def _reply(batch: Encoded, row: int) -> tuple[int, list[bytes]]:
    return int(batch.stamps[row]), [values[row].as_py() for values in batch.values.values()]
