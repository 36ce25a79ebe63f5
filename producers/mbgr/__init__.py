"""MBGR: semantic IDs, the business-aware network, and the views that the ranker and retrieval read."""

from tiffin.producers.mbgr.fitting import fit
from tiffin.producers.mbgr.snapshots import encode_items, snapshot

__all__ = ["encode_items", "fit", "snapshot"]
