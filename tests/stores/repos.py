"""A team's own Feast repository, on Feast's engines or on Tiffin's."""

import subprocess
import sys
from datetime import timedelta

import pyarrow.parquet as pq
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, RepoConfig

TIFFIN = {
    "offline_store": {"type": "tiffin.stores.feast_offline.AsOfOfflineStore"},
    "batch_engine": {"type": "tiffin.stores.feast_engine.BulkEngine"},
}
STOCK = {"offline_store": {"type": "duckdb"}}


def feature_store(folder, engines, online_store=None):
    folder.mkdir(exist_ok=True)
    config = RepoConfig(
        project="team",
        provider="local",
        registry="registry.db",
        online_store=online_store or {"type": "sqlite", "path": "online.db"},
        repo_path=folder,
        **engines,
    )
    return FeatureStore(str(folder), config)


def add_view(store, name, path, table, keys, features, ttl=timedelta(0), **source):
    pq.write_table(table, store.repo_path / path, row_group_size=50)
    entities = [Entity(name=key, join_keys=[key], value_type=kind.to_value_type()) for key, kind in keys.items()]
    view = FeatureView(
        name=name,
        entities=entities,
        schema=[Field(name=column, dtype=kind) for column, kind in (keys | features).items()],
        source=FileSource(name=name, path=str(path), timestamp_field="at", **source),
        ttl=ttl,
    )
    store.apply([*entities, view])
    return view


def feast(shop, *commands):
    """Feast's own command line, in one process that has not imported PyTorch."""
    script = f"""
import sys, tiffin.stores
from feast.cli.cli import cli
for command in {commands}:
    sys.modules.pop("definitions", None)
    cli(command.split(), standalone_mode=False)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=shop.workspace.feature_repo, check=True, capture_output=True)
