"""Removing erased users from every space's stores."""

import shutil
from contextlib import closing

import numpy as np
import pyarrow as pa

from tiffin.config.stores import BucketConfig
from tiffin.stores import feast_online
from tiffin.stores.bucket import Link
from tiffin.stores.checks import spared
from tiffin.stores.feast_engine import BulkStore
from tiffin.stores.history import History, histories
from tiffin.stores.milvus import Milvus, searched_columns
from tiffin.stores.online_sqlite import SqliteStore
from tiffin.stores.parquet import ROW
from tiffin.workspace import Workspace


def purge(workspace: Workspace) -> int:
    """Delete every trace of the workspace's erased users, and return the number of rows of history that went.

    A view's history goes last, because it says what the other stores hold. So a purge that is killed can be run again.
    """
    if not (spaces := workspace.spaces()):
        return 0
    erased, deleted = workspace.erased(), 0
    with closing(feast_online.online_store(workspace)) as store, closing(Milvus(workspace)) as milvus:
        for space in spaces:
            shutil.rmtree(space.folder / "staging", ignore_errors=True)
            feast_online.register(workspace, space)
            for history in histories(space):
                if "user_id" in history.keys:
                    deleted += _purge_view(store, milvus, history, erased)
        if isinstance(store, SqliteStore):
            store.scrub()
    return deleted


def _purge_view(store: BulkStore, milvus: Milvus, history: History, erased: frozenset[str]) -> int:
    with history.adding(), history.replacing():
        parts = history.parts()
        indexes = (history.files(parts).read(history.keys, span) for span in history.spans(parts))
        doomed = pa.concat_tables(index.filter(~spared(index, erased).to_numpy()) for index in indexes)
        if not len(doomed):
            return 0
        entities = doomed.group_by(history.keys).aggregate([])
        store.delete(history.name, history.features, feast_online.entity_keys(history, entities))
        _purge_collections(milvus, history, entities)
        _purge_parts(history, entities)
    for column in searched_columns(history):
        milvus.load(history, column)
    return len(doomed)


def _purge_collections(milvus: Milvus, history: History, entities: pa.Table) -> None:
    for column in searched_columns(history):
        name = milvus.collection(history, column)
        if not milvus.config.uri:
            # Lite keeps a deleted vector in its files until it happens to merge them.
            milvus.drop(history, column)
        elif milvus.call("has_collection", name):
            milvus.delete(history, column, entities)


def _purge_parts(history: History, entities: pa.Table) -> None:
    for part in history.parts():
        rows = history.rows([part], history.near(entities)).among(entities)
        if len(rows.index):
            pieces = rows.files.stream(np.delete(np.arange(len(rows.files)), rows.index[ROW]), history.stored.names)
            link = Link.at(history.folder / part.name)
            history.write(part, pieces, link.bucket if link else BucketConfig())
