"""Removing erased users from a space's stores."""

import shutil
from contextlib import closing

import numpy as np
import pyarrow as pa

from tiffin.stores.asof import positions_in
from tiffin.stores.checks import spared
from tiffin.stores.history import History, histories
from tiffin.stores.milvus import Milvus, searched_columns
from tiffin.workspace import Space, Workspace


def purge(workspace: Workspace, space: Space) -> int:
    """Delete every trace of the workspace's erased users, and return the number of rows of history that went.

    The history goes last, because it says what the other stores hold. So a purge that is killed can be run again.
    """
    from tiffin.stores import feast_online

    shutil.rmtree(space.folder / "staging", ignore_errors=True)
    erased, deleted = workspace.erased(), 0
    with closing(feast_online.online_store(workspace)) as store, closing(Milvus(workspace)) as milvus:
        feast_online.register(workspace, space)
        for history in histories(space):
            if "user_id" not in history.keys:
                continue
            with history.adding(), history.replacing():
                for draft in history.folder.glob(".*.draft"):
                    draft.unlink()
                index = history.rows(history.parts()).index
                doomed = index.filter(~spared(index, erased).to_numpy())
                if not len(doomed):
                    continue
                entities = doomed.group_by(history.keys).aggregate([])
                store.delete(history.name, history.features, feast_online.entity_keys(history, entities))
                _purge_collections(milvus, history, entities)
                _purge_parts(history, entities)
            deleted += len(doomed)
            for column in searched_columns(history):
                milvus.load(history, column)
    return deleted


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
        rows = history.rows([part])
        kept = positions_in(rows.index, entities, history.keys) < 0
        if not np.all(kept):
            history.write(part, rows.where(kept).stream())
