"""A workspace's Feast registry and online store."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from feast import FeatureService, FeatureStore, FeatureView, FileSource, RepoConfig, ValueType
from feast.errors import FeastError
from feast.repo_config import FeastConfigError, load_repo_config
from redis import RedisError
from yaml import YAMLError

from tiffin.errors import TiffinError
from tiffin.stores.asof import micros
from tiffin.stores.columns import TIMESTAMP
from tiffin.stores.encoding import Encoded, encode, encode_keys, key_prefix, text_key
from tiffin.stores.feast_definitions import SPACE_TAG, definitions_of, feast_field
from tiffin.stores.feast_engine import WRITE_TIMEOUT, BulkStore, bulk_store
from tiffin.stores.found import Unreachable
from tiffin.stores.history import CREATED, History, Part
from tiffin.stores.locks import locked
from tiffin.workspace import Space, Workspace

# How far a view has been loaded is the timestamp of an entity of this name, which has no values. Being in the store
# itself, it goes when the store is emptied or swapped for another, and the next load starts over.
_BOOKMARK = "\0tiffin"


def repo_config(workspace: Workspace) -> RepoConfig:
    path = workspace.feature_repo / "feature_store.yaml"
    try:
        return load_repo_config(workspace.feature_repo, path)
    except (FeastError, FeastConfigError, YAMLError, TypeError) as error:
        raise TiffinError(f"{path}: {error}") from None


def online_store(workspace: Workspace, timeout: float = WRITE_TIMEOUT) -> BulkStore:
    config = repo_config(workspace)
    store = bulk_store(config, timeout)
    if store is None or getattr(config.online_store, "key_ttl_seconds", None):
        raise TiffinError(
            f"{workspace.feature_repo / 'feature_store.yaml'}: Tiffin serves from SQLite without search options, or "
            "from Redis without cluster mode or key_ttl_seconds, with entity_key_serialization_version 3."
        )
    return store


def register(workspace: Workspace, space: Space) -> None:
    """What `feast apply` does, for this space alone. The registry is rewritten only if it lacks something."""
    objects = definitions_of([space], workspace.feature_repo)
    with _feature_store(workspace) as store:
        known = {definition.name for definition in (*store.list_feature_views(), *store.list_feature_services())}
        wanted = [definition for definition in objects.values() if isinstance(definition, FeatureView | FeatureService)]
        if any(definition.name not in known for definition in wanted):
            store.apply(list(objects.values()))
        else:
            views = [definition for definition in wanted if isinstance(definition, FeatureView)]
            store.provider.update_infra(store.project, [], views, [], [], partial=True)


def unregister(workspace: Workspace, space: Space) -> None:
    """Remove the space's definitions and online rows."""
    with _feature_store(workspace) as store:
        views = store.list_feature_views(tags={SPACE_TAG: space.name})
        sources = [FileSource(name=view.name, path=view.batch_source.path) for view in views]
        services = store.list_feature_services(tags={SPACE_TAG: space.name})
        store.apply([], objects_to_delete=[*services, *views, *sources], partial=False)


def load(store: BulkStore, history: History) -> None:
    """Write the rows that the store has not had yet. Any number of processes may do so at once."""
    since = loaded_until(store, history)
    with history.reading() as parts:
        if parts and parts[-1].created > since:
            store.write(history.name, encoded_changes(history, parts, since))
            bookmark = pa.table({name: [_BOOKMARK] for name in history.keys})
            store.write(history.name, [_encoded(history, history.fill(bookmark, **{TIMESTAMP: parts[-1].created}))])


def loaded_until(store: BulkStore, history: History) -> int:
    """When the last part that the store has had was created, or 0."""
    (mark,) = store.read(history.name, [], [key_prefix(history.keys) + text_key(_BOOKMARK) * len(history.keys)])
    return mark[0] if mark else 0


def encoded_changes(history: History, parts: Sequence[Part], since: int) -> Iterator[Encoded]:
    return (_encoded(history, piece) for rows in history.changes(parts, since) for piece in rows.stream())


def entity_keys(history: History, rows: pa.Table) -> Sequence[bytes]:
    return encode_keys(rows, dict.fromkeys(history.keys, ValueType.STRING)).to_pylist()


def _encoded(history: History, rows: pa.Table) -> Encoded:
    features = {name: feast_field(history.schema.field(name)).dtype.to_value_type() for name in history.features}
    keys = dict.fromkeys(history.keys, ValueType.STRING)
    return encode(rows, keys, features, micros(rows[TIMESTAMP]), micros(rows[CREATED]))


@contextmanager
def _feature_store(workspace: Workspace) -> Iterator[Any]:
    """Feast reads and rewrites its registry file with no lock of its own."""
    with locked(workspace.feature_repo):
        store = FeatureStore(str(workspace.feature_repo), repo_config(workspace))
        try:
            yield store
        except RedisError as error:
            raise Unreachable(f"Redis: {error}") from None
