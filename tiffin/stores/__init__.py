"""Where features live: Parquet history, Feast and Milvus. Importing this imports neither Feast nor pymilvus."""

import sys
from importlib import import_module
from types import ModuleType

from tiffin.stores.activation import activate, activate_feast, drop
from tiffin.stores.bucket import require_bucket
from tiffin.stores.columns import ragged, searchable, to_matrix, vectors, view_table
from tiffin.stores.found import Found, Ragged, Source, Unreachable
from tiffin.stores.hot import HotUpdates
from tiffin.stores.memory import MemorySource
from tiffin.stores.offline import OfflineSource
from tiffin.stores.online import OnlineSource
from tiffin.stores.publishing import publish, publishing_live
from tiffin.stores.repo import copy_feature_repo
from tiffin.stores.search import Hits, VectorIndex
from tiffin.stores.whole_views import read_view, views

__all__ = [
    "Found",
    "Hits",
    "HotUpdates",
    "MemorySource",
    "OfflineSource",
    "OnlineSource",
    "Ragged",
    "Source",
    "Unreachable",
    "VectorIndex",
    "activate",
    "activate_feast",
    "copy_feature_repo",
    "drop",
    "publish",
    "publishing_live",
    "ragged",
    "read_view",
    "require_bucket",
    "searchable",
    "to_matrix",
    "vectors",
    "view_table",
    "views",
]

# Feast imports PyTorch wherever it is installed, for the sake of `to_tensor`. This has it wait until that is called.
_lazy_torch = ModuleType("feast.torch_wrapper")
vars(_lazy_torch)["get_torch"] = lambda: import_module("torch")
sys.modules.setdefault(_lazy_torch.__name__, _lazy_torch)
