"""Feast repositories on generated vectors, alike but for their engines."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from tiffin.stores import vectors

START = datetime(2026, 1, 1, tzinfo=UTC)

ENGINES: dict[str, dict[str, Any]] = {
    "stock": {"offline_store": {"type": "duckdb"}},
    "tiffin": {
        "offline_store": {"type": "tiffin.stores.feast_offline.AsOfOfflineStore"},
        "batch_engine": {"type": "tiffin.stores.feast_engine.BulkEngine"},
    },
}


def ids(numbers: Any) -> pa.Array:
    return pa.array(numbers).cast(pa.string())


def write_vectors(path: Path, key: str, entities: int, width: int, days: int = 1) -> None:
    """A vector per entity and day, with the entities in no order."""
    rng = np.random.default_rng(0)
    schema = pa.schema(
        {key: pa.string(), "event_timestamp": pa.timestamp("us", "UTC"), "vector": pa.list_(pa.float32())}
    )
    with pq.ParquetWriter(path, schema) as writer:
        for day in range(days):
            for piece in np.array_split(rng.permutation(entities), -(-entities // 100_000)):
                stamps = pa.repeat(START + timedelta(days=day), len(piece))
                matrix = vectors(rng.standard_normal((len(piece), width), np.float32))
                writer.write_table(pa.table([ids(piece), stamps, matrix], schema.names).cast(schema))


def make_repo(folder: Path, engines: str, sources: dict[str, Path], online_store: dict[str, Any] | None = None) -> Any:
    """A repository with a view of each file, named after its key. Returns its FeatureStore."""
    from feast import Entity, FeatureStore, FeatureView, Field, FileSource, ValueType
    from feast.types import Array, Float32, String

    folder.mkdir()
    settings = {"project": "bench", "provider": "local", "registry": "registry.db", **ENGINES[engines]}
    settings["online_store"] = online_store or {"type": "sqlite", "path": "online.db"}
    (folder / "feature_store.yaml").write_text(yaml.safe_dump(settings))
    store = FeatureStore(str(folder))
    for key, path in sources.items():
        entity = Entity(name=key, join_keys=[key], value_type=ValueType.STRING)
        fields = [Field(name=key, dtype=String), Field(name="vector", dtype=Array(Float32))]
        source = FileSource(name=key, path=str(path), timestamp_field="event_timestamp")
        store.apply([entity, FeatureView(name=key, entities=[entity], schema=fields, source=source)])
    return store
