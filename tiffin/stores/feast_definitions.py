"""A workspace's views as Feast objects."""

import os
from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
from feast import Entity, FeatureService, FeatureView, Field, FileSource, ValueType
from feast.types import Array, Float32, Int64, String

from tiffin.stores.columns import TIMESTAMP
from tiffin.stores.history import CREATED, History, histories
from tiffin.workspace import Space, Workspace

SPACE_TAG = "tiffin_space"

# Snapshots do not expire. Feast's own way to say so, zero, makes its `materialize-incremental` start only a year ago.
_FOREVER = timedelta(days=36_500)
_TYPES = {pa.float32(): Float32, pa.int64(): Int64, pa.string(): String}


def definitions(directory: str | Path, *, relative: bool = False) -> dict[str, Any]:
    """The entities, views and feature services of the workspace at `directory`, by name.

    Paths are absolute, which all of Feast's engines read alike, or `relative` to the workspace's own repository.
    """
    workspace = Workspace(directory)
    return definitions_of(workspace.spaces(), workspace.feature_repo if relative else None)


def definitions_of(spaces: Iterable[Space], repo: Path | None) -> dict[str, Any]:
    objects: dict[str, Any] = {}
    for space in spaces:
        published = [history for history in histories(space) if history.parts()]
        entities = [_entity(key) for history in published for key in history.keys]
        views = [feature_view(space, history, repo) for history in published]
        services = (
            [FeatureService(name=f"tiffin_{space.name}", features=views, tags={SPACE_TAG: space.name})] if views else []
        )
        objects |= {definition.name: definition for definition in (*entities, *views, *services)}
    return objects


def feature_view(space: Space, history: History, repo: Path | None) -> FeatureView:
    path = os.path.relpath(history.folder, repo) if repo else str(history.folder)
    return FeatureView(
        name=history.name,
        entities=[_entity(key) for key in history.keys],
        schema=[feast_field(field) for field in history.schema],
        source=FileSource(name=history.name, path=path, timestamp_field=TIMESTAMP, created_timestamp_column=CREATED),
        ttl=_FOREVER,
        tags={SPACE_TAG: space.name},
    )


def _entity(key: str) -> Entity:
    # Prefixed, so that it cannot replace an entity of the repository that it joins.
    return Entity(name=f"tiffin_{key}", join_keys=[key], value_type=ValueType.STRING)


def feast_field(field: pa.Field) -> Field:
    nested = pa.types.is_nested(field.type)
    return Field(name=field.name, dtype=Array(_TYPES[field.type.value_type]) if nested else _TYPES[field.type])
