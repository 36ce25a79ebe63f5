"""Making what was published servable, and taking a space out of service."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from tiffin.stores.history import histories
from tiffin.stores.milvus import Milvus, searched_columns
from tiffin.workspace import Space, Workspace


def activate(workspace: Workspace, space: Space) -> None:
    """Bring Feast's registry, the online store and Milvus level with the history. Only what is new is written."""
    with closing(Milvus(workspace)) as milvus, ThreadPoolExecutor(1) as pool:
        if any(map(searched_columns, histories(space))):
            milvus.start()
        # Before the thread starts: two that import libraries with a common dependency can deadlock.
        import pymilvus  # noqa: F401

        indexed = pool.submit(_load_collections, milvus, space)
        activate_feast(workspace, space)
        indexed.result()


def activate_feast(workspace: Workspace, space: Space) -> None:
    from tiffin.stores import feast_online

    with closing(feast_online.online_store(workspace)) as store:
        feast_online.register(workspace, space)
        for history in histories(space):
            if history.parts():
                feast_online.load(store, history)


def drop(workspace: Workspace, space: Space) -> None:
    """Remove a space from Feast and Milvus. Its folder, which says what there is to remove, is left to the caller."""
    from tiffin.stores import feast_online

    with closing(Milvus(workspace)) as milvus:
        for history in histories(space):
            for column in searched_columns(history):
                milvus.drop(history, column)
    feast_online.unregister(workspace, space)


def _load_collections(milvus: Milvus, space: Space) -> None:
    for history in histories(space):
        for column in searched_columns(history):
            milvus.load(history, column)
