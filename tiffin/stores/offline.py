"""Features as they stood at past times, for training and batch scoring."""

from collections.abc import Callable
from functools import cached_property
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from tiffin.arrays import Ints, Texts, Times
from tiffin.clock import to_micros
from tiffin.stores.asof import as_of
from tiffin.stores.columns import TIMESTAMP, to_found
from tiffin.stores.found import Found
from tiffin.stores.history import EXPIRES, KIND, NEVER, ORDER, REMOVED, History, Kind, Selection, histories
from tiffin.workspace import Space, Workspace


class OfflineSource:
    """Reads through Feast's `get_historical_features`. Needs `publish`, but not `activate`."""

    def __init__(self, workspace: Workspace, space: Space) -> None:
        self.space = space.name
        self._space = space
        self._histories = {history.view: history for history in histories(space)}
        self._cutoffs = Cutoffs(space)

    def has(self, view: str) -> bool:
        return view in self._histories

    def lookup(self, view: str, times: Times, **keys: Texts) -> Found:
        history = self._histories[view]
        rows, index = rows_at(history, times, keys, lambda chosen: self._fetch(history, chosen))
        return to_found(rows, index)

    def data_until(self, times: Times) -> Times:
        return self._cutoffs.at(times)

    def _fetch(self, history: History, chosen: Selection) -> pa.Table:
        entities = chosen.index.select([*history.keys, TIMESTAMP]).to_pandas()
        references = [f"{history.name}:{name}" for name in history.features]
        return self._store.get_historical_features(entities, references).to_arrow()

    @cached_property
    def _store(self) -> Any:
        """With a registry of its own, so that training neither waits for a writer nor needs the online store."""
        from feast import FeatureStore, RepoConfig

        from tiffin.stores.feast_definitions import definitions_of
        from tiffin.stores.feast_offline import AsOfOfflineStoreConfig

        self._scratch = TemporaryDirectory(prefix="tiffin-")
        config = RepoConfig(
            project="tiffin",
            provider="local",
            registry=f"{self._scratch.name}/registry.db",
            online_store={"type": "sqlite", "path": f"{self._scratch.name}/online.db"},
            offline_store={"type": AsOfOfflineStoreConfig().type},
        )
        store = FeatureStore(config=config)
        store.apply(list(definitions_of([self._space], None).values()))
        return store


class Cutoffs:
    """The cutoff of the snapshot in force at any time."""

    def __init__(self, space: Space) -> None:
        snapshots = space.snapshots()
        self._stamps = np.array([to_micros(snapshot.servable_at) for snapshot in snapshots], np.int64)
        self._cutoffs = np.array([-1, *(to_micros(snapshot.data_until) for snapshot in snapshots)])

    def at(self, times: Times) -> Times:
        return self._cutoffs[np.searchsorted(self._stamps, times, side="right")]


def rows_at(
    history: History, times: Times, keys: dict[str, Texts], fetch: Callable[[Selection], pa.Table]
) -> tuple[pa.Table, Ints]:
    """The rows in force for `keys` at `times`, each once, and for each key its row or -1."""
    asked = pa.table({name: pa.array(keys[name], pa.string(), from_pandas=True) for name in history.keys})
    with history.reading() as parts:
        rows = history.rows((part for part in parts if part.first <= times.max(initial=0)), history.near(asked))
        answers = as_of(rows.index, history.keys, ORDER, asked, times)
        if (expired := np.append(rows.index[EXPIRES], NEVER)[answers] <= times).any():
            lasting = rows.index[KIND].to_numpy() == Kind.SNAPSHOT
            again = as_of(rows.index.filter(lasting), history.keys, ORDER, asked.filter(expired), times[expired])
            answers[expired] = np.append(np.flatnonzero(lasting), -1)[again]
        answers[np.append(rows.index[REMOVED], True)[answers]] = -1
        used = np.bincount(answers + 1, minlength=len(rows.index) + 1)[1:] > 0
        chosen = rows.where(used)
        table = history.published(fetch(chosen)) if used.any() else history.schema.empty_table()
    table = table.select(history.features).append_column(TIMESTAMP, chosen.index[TIMESTAMP])
    return table, np.append(np.cumsum(used) - 1, -1)[answers]
