"""Where features live: Parquet history, Feast and Milvus. Importing this imports neither Feast nor pymilvus."""

from tiffin.stores.columns import ragged, searchable, to_matrix, vectors, view_table
from tiffin.stores.found import Found, Ragged, Source
from tiffin.stores.memory import MemorySource
from tiffin.stores.repo import copy_feature_repo

__all__ = [
    "Found",
    "MemorySource",
    "Ragged",
    "Source",
    "copy_feature_repo",
    "ragged",
    "searchable",
    "to_matrix",
    "vectors",
    "view_table",
]
