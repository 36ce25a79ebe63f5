"""The Parquet files behind a Feast view, where Tiffin's engines can read them themselves."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

import pyarrow as pa
from feast import FeatureView, FileSource, RepoConfig
from feast.data_format import ParquetFormat
from feast.data_source import DataSource
from feast.feature_view import DUMMY_ENTITY_ID
from feast.types import Int32, Int64, String

from tiffin.stores.bucket import Link
from tiffin.stores.locks import locked
from tiffin.stores.parquet import ParquetRows
from tiffin.stores.parquet_file import parquet_file

_DOWNLOAD_BYTES = 8 << 20


@dataclass(frozen=True)
class ViewFiles:
    """Column names are the files' own, before the source's field mapping."""

    rows: ParquetRows
    keys: dict[str, str]
    features: dict[str, str]
    order: list[str]
    """The event timestamp, then the created timestamp if there is one."""

    @property
    def sort_key(self) -> str:
        """The one that Tiffin's parts are ordered by. Other files need not be."""
        return self.keys[max(self.keys)]


def _anchored(source: DataSource, config: RepoConfig) -> DataSource:
    """`source`, with a relative path taken from the repository. Feast's DuckDB store takes the working directory."""
    if not isinstance(source, FileSource) or "://" in source.path:
        return source
    source = copy.copy(source)
    source.file_options = copy.copy(source.file_options)
    source.file_options.uri = FileSource.get_uri_for_file_path(config.repo_path, source.path)
    return source


def downloaded(source: DataSource, config: RepoConfig, scratch: Path) -> DataSource:
    """`source` for Feast's own code, which cannot follow links. If it has any, its files are copied into `scratch`."""
    source = _anchored(source, config)
    if type(source) is not FileSource or not (folder := Path(source.path)).is_dir():
        return source
    with locked(folder, shared=True):
        paths = list(folder.glob("*.parquet"))
        if any(Link.at(path) for path in paths if path.is_file()):
            source.file_options.uri = mkdtemp(dir=scratch)
            for path in paths:
                with parquet_file(path).raw() as file:
                    file.download(str(Path(source.path) / path.name), _DOWNLOAD_BYTES)
    return source


@contextmanager
def view_files(view: FeatureView, config: RepoConfig) -> Iterator[ViewFiles | None]:
    """None unless `view` has text or integer keys, and local Parquet files that agree on its columns."""
    source = _anchored(view.batch_source, config)
    keys = [column.name for column in view.entity_columns]
    local = type(source) is FileSource and Path(source.path).exists()
    keyed = (
        keys and DUMMY_ENTITY_ID not in keys and all(key.dtype in (String, Int32, Int64) for key in view.entity_columns)
    )
    if not (local and keyed and isinstance(source.file_format, ParquetFormat | None)):
        yield None
        return
    path = Path(source.path)
    with locked(path, shared=True):
        paths = [path] if path.is_file() else sorted(path.rglob("*.parquet"))
        schemas = [parquet_file(file).schema for file in paths]
        original = {new: old for old, new in source.field_mapping.items()}
        key_columns = {name: original.get(name, name) for name in keys}
        features = {feature.name: original.get(feature.name, feature.name) for feature in view.features}
        order = [original.get(name, name) for name in (source.timestamp_field, source.created_timestamp_column) if name]
        needed = {*key_columns.values(), *features.values(), *order}
        types = [{field.name: field.type for field in schema if field.name in needed} for schema in schemas]
        covered = (
            types
            and types[0].keys() == needed
            and all(kinds == types[0] for kinds in types)
            and all(pa.types.is_timestamp(types[0][name]) for name in order)
        )
        yield ViewFiles(ParquetRows(paths, pa.schema(types[0])), key_columns, features, order) if covered else None
