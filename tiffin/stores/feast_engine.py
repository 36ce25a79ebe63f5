"""A batch engine for `feast materialize` that writes Feast's own bytes in bulk, and never an older row over a newer."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from feast import FeatureView, RepoConfig
from feast.infra.common.materialization_job import MaterializationJobStatus, MaterializationTask
from feast.infra.compute_engines.local.compute import LocalComputeEngine
from feast.infra.compute_engines.local.job import LocalMaterializationJob
from feast.infra.online_stores.helpers import compute_versioned_name
from feast.infra.online_stores.sqlite import SqliteOnlineStore, SqliteOnlineStoreConfig
from feast.repo_config import FeastConfigBaseModel

from tiffin.arrays import Ints
from tiffin.clock import to_micros
from tiffin.stores.asof import micros, newest
from tiffin.stores.encoding import VALUE_TYPES, Encoded, encode
from tiffin.stores.feast_definitions import SPACE_TAG
from tiffin.stores.feast_files import ViewFiles, view_files
from tiffin.stores.online_redis import RedisStore
from tiffin.stores.online_sqlite import SqliteStore
from tiffin.stores.parquet import ROW
from tiffin.stores.spans import Span

BulkStore: TypeAlias = SqliteStore | RedisStore

WRITE_TIMEOUT = 120.0


class BulkEngineConfig(FeastConfigBaseModel):
    type: str = "tiffin.stores.feast_engine.BulkEngine"
    backend: str | None = None


class BulkEngine(LocalComputeEngine):
    """Covers plain views on local Parquet, into SQLite or Redis. All else goes to Feast's local engine."""

    # These leave it to the engine to record a run in the registry. Once a view has a record, Feast refuses to read it
    # online during every later run, and after one that was killed. Tiffin's views need none, and so get none.
    supports_batch = applies_materialization = True

    def _materialize_one(self, registry: Any, task: MaterializationTask, **kwargs: Any) -> LocalMaterializationJob:
        job = self._load(registry, task)
        if job.status() == MaterializationJobStatus.SUCCEEDED and SPACE_TAG not in task.feature_view.tags:
            registry.apply_materialization(task.feature_view, task.project, task.start_time, task.end_time)
        return job

    def _load(self, registry: Any, task: MaterializationTask) -> LocalMaterializationJob:
        view = task.feature_view
        if _is_plain(task) and (store := bulk_store(self.repo_config)):
            with closing(store), view_files(view, self.repo_config) as files:
                if files:
                    name = compute_versioned_name(view, self.repo_config.registry.enable_online_feature_view_versioning)
                    store.write(name, _batches(task, files))
                    return LocalMaterializationJob(job_id=name, status=MaterializationJobStatus.SUCCEEDED)
        return super()._materialize_one(registry, task)


def bulk_store(config: RepoConfig, timeout: float = WRITE_TIMEOUT) -> BulkStore | None:
    """The configured online store, if it is one whose layout Tiffin knows."""
    online = config.online_store
    if config.entity_key_serialization_version != 3:
        return None
    if isinstance(online, SqliteOnlineStoreConfig):
        searched = online.vector_enabled or online.text_search_enabled or online.enable_openai_compatible_store
        return None if searched else SqliteStore(Path(SqliteOnlineStore._get_db_path(config)), config.project, timeout)
    if getattr(online, "type", None) == "redis" and online.redis_type != "redis_cluster":
        return RedisStore(online, config.project, timeout)
    return None


def _is_plain(task: MaterializationTask) -> bool:
    view = task.feature_view
    return (
        type(view) is FeatureView
        and view.online
        and not (view.offline or view.enable_validation or view.source_views or view.online_config)
        and task.only_latest
        and not task.disable_event_timestamp
        and all(feature.dtype.to_value_type() in VALUE_TYPES for feature in view.features)
    )


def _batches(task: MaterializationTask, files: ViewFiles) -> Iterator[Encoded]:
    view, columns = task.feature_view, files.keys | files.features
    keys = {column.name: column.dtype.to_value_type() for column in view.entity_columns}
    features = {feature.name: feature.dtype.to_value_type() for feature in view.features}
    read = list(dict.fromkeys([*columns.values(), *files.order]))
    for span in files.rows.spans(files.sort_key):
        for piece in files.rows.stream(_newest_in_window(task, files, span), read):
            stamps, *created = (micros(piece[name]) for name in files.order)
            named = pa.table({name: piece[column] for name, column in columns.items()})
            yield encode(named, keys, features, stamps, created[0] if created else None)


def _newest_in_window(task: MaterializationTask, files: ViewFiles, span: Span) -> Ints:
    index = files.rows.read([*files.keys.values(), *files.order], span)
    stamps = micros(index[files.order[0]])
    wanted = stamps <= to_micros(task.end_time)
    # An entity of Tiffin's that did not change has its row in an earlier snapshot, so the window has no start.
    if SPACE_TAG not in task.feature_view.tags:
        wanted &= stamps >= to_micros(task.start_time)
    for name in (*files.keys.values(), files.order[0]):
        wanted &= np.asarray(index[name].is_valid())
    return newest(index.filter(wanted), list(files.keys.values()), files.order)[ROW].to_numpy()
