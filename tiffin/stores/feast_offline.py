"""Feast's DuckDB offline store, with a point-in-time join that keeps every row and its order."""

import copy
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ibis
import numpy as np
import pandas as pd
import pyarrow as pa
from feast import FeatureView, OnDemandFeatureView, RepoConfig
from feast.data_source import DataSource
from feast.infra.offline_stores.duckdb import DuckDBOfflineStore, DuckDBOfflineStoreConfig, _write_data_source
from feast.infra.offline_stores.ibis import IbisRetrievalJob
from feast.infra.offline_stores.offline_store import RetrievalJob, RetrievalMetadata
from feast.infra.offline_stores.offline_utils import infer_event_timestamp_from_entity_df

from tiffin.arrays import Ints, Times
from tiffin.clock import SECOND
from tiffin.stores.asof import as_of, micros
from tiffin.stores.feast_files import ViewFiles, downloaded, view_files
from tiffin.stores.parquet import ROW
from tiffin.stores.spans import Among


class AsOfOfflineStoreConfig(DuckDBOfflineStoreConfig):
    type: str = "tiffin.stores.feast_offline.AsOfOfflineStore"


class AsOfOfflineStore(DuckDBOfflineStore):
    """Joins on keys and times alone, then copies each vector once. What it does not cover goes to Feast's code."""

    @staticmethod
    def get_historical_features(
        config: RepoConfig,
        feature_views: list[FeatureView],
        feature_refs: list[str],
        entity_df: Any,
        registry: Any,
        project: str,
        full_feature_names: bool = False,
        **options: Any,
    ) -> RetrievalJob:
        on_demand = OnDemandFeatureView.get_requested_odfvs(feature_refs, project, registry)
        with ExitStack() as stack:
            sources = [stack.enter_context(view_files(view, config)) for view in feature_views]
            covered = [(view, files) for view, files in zip(feature_views, sources, strict=True) if files]
            plain = isinstance(entity_df, pd.DataFrame) and not options and len(covered) == len(sources)
            if plain and all(view.mode != "substrait" for view in on_demand):
                table, metadata = _join(entity_df, covered, feature_refs, full_feature_names)
                return _JoinedJob(table, on_demand, full_feature_names, metadata, config)

        def join(*sources: DataSource) -> RetrievalJob:
            views = [copy.copy(view) for view in feature_views]
            for view, source in zip(views, sources, strict=True):
                view.batch_source = source
            return DuckDBOfflineStore.get_historical_features(
                config, views, feature_refs, entity_df, registry, project, full_feature_names, **options
            )

        return _by_feast(join, config, *(view.batch_source for view in feature_views))

    @staticmethod
    def pull_latest_from_table_or_query(
        config: RepoConfig, data_source: Any, *args: Any, **kwargs: Any
    ) -> RetrievalJob:
        pull = DuckDBOfflineStore.pull_latest_from_table_or_query
        return _by_feast(lambda source: pull(config, source, *args, **kwargs), config, data_source)

    @staticmethod
    def pull_all_from_table_or_query(config: RepoConfig, data_source: Any, *args: Any, **kwargs: Any) -> RetrievalJob:
        pull = DuckDBOfflineStore.pull_all_from_table_or_query
        return _by_feast(lambda source: pull(config, source, *args, **kwargs), config, data_source)


def _by_feast(query: Callable[..., RetrievalJob], config: RepoConfig, *sources: DataSource) -> RetrievalJob:
    """Feast's job reads its sources when it is asked for rows, so copies of them last as long as it does."""
    scratch = TemporaryDirectory(prefix="tiffin-")
    job = query(*(downloaded(source, config, Path(scratch.name)) for source in sources))
    weakref.finalize(job, scratch.cleanup)
    return job


class _JoinedJob(IbisRetrievalJob):
    def __init__(
        self, joined: pa.Table, on_demand: list[Any], full_names: bool, metadata: Any, config: RepoConfig
    ) -> None:
        self._joined = joined
        staging = config.offline_store.staging_location, config.offline_store.staging_location_endpoint_override
        table = ibis.memtable(joined)
        super().__init__(table, on_demand, full_names, metadata, _write_data_source, *staging, str(config.repo_path))

    def _to_arrow_internal(self, timeout: int | None = None) -> pa.Table:
        return self._joined


def _join(
    entity_df: pd.DataFrame, views: list[tuple[FeatureView, ViewFiles]], references: list[str], full_names: bool
) -> tuple[pa.Table, RetrievalMetadata]:
    clock = infer_event_timestamp_from_entity_df(dict(entity_df.dtypes))
    instants = pd.to_datetime(entity_df[clock], utc=True, cache=False)
    table = pa.Table.from_pandas(entity_df.assign(**{clock: instants}), preserve_index=False).replace_schema_metadata()
    times = np.where(instants.isna(), np.iinfo(np.int64).min, micros(table[clock]))

    def features(view: FeatureView, files: ViewFiles) -> dict[str, pa.ChunkedArray]:
        prefix, alias = view.projection.name_to_use(), view.projection.name_alias or view.name
        wanted = [reference.split(":")[1] for reference in references if reference.startswith(f"{prefix}:")]
        asked = table.select([view.projection.join_key_map.get(name, name) for name in files.keys])
        found = files.rows.take(_rows_at(view, files, asked, times), [files.features[name] for name in wanted])
        return dict(zip((f"{alias}__{name}" if full_names else name for name in wanted), found.columns, strict=True))

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        joined = list(pool.map(lambda pair: features(*pair), views))
    for name, column in chain.from_iterable(columns.items() for columns in joined):
        table = table.append_column(name, column)
    keys = [name for name in entity_df.columns if name != clock]
    return table, RetrievalMetadata(references, keys, instants.min().to_pydatetime(), instants.max().to_pydatetime())


def _rows_at(view: FeatureView, files: ViewFiles, asked: pa.Table, times: Times) -> Ints:
    keys = list(files.keys.values())
    index = files.rows.read([*keys, *files.order], Among(files.sort_key, asked[keys.index(files.sort_key)]))
    index = index.filter(index[files.order[0]].is_valid())
    found = as_of(index, keys, files.order, asked, times)
    rows = np.append(index[ROW].to_numpy(), -1)[found]
    if view.ttl:
        # In whole seconds, as Feast counts it.
        expiry = (np.append(micros(index[files.order[0]]), 0) // SECOND + int(view.ttl.total_seconds())) * SECOND
        rows[expiry[found] < times] = -1
    return rows
