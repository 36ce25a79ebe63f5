"""A view that serving reads from Feast's online store."""

import threading
from collections.abc import Mapping

import numpy as np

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
        self._decoders = {field.name: decoder(field.type) for field in feature_fields(history.schema)}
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
        columns, lists = {TIMESTAMP: np.array([stamp for stamp, _ in present.values()], np.int64)}, {}
        for number, (name, decode) in enumerate(self._decoders.items()):
            column = decode([values[number] for _, values in present.values()])
            if isinstance(column, Ragged):
                lists[name] = column
            else:
                columns[name] = column
        rows = {entity: row for row, entity in enumerate(present)}
        return Found(columns, lists, np.array([rows.get(entity, -1) for entity in asked], np.int64))

    def _read(self, keys: list[bytes]) -> list[tuple[int, list[bytes]] | None]:
        unloaded = self._follow()
        replies = self._store.read(self._history.name, self._history.features, keys)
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


def _reply(batch: Encoded, row: int) -> tuple[int, list[bytes]]:
    return int(batch.stamps[row]), [values[row].as_py() for values in batch.values.values()]
