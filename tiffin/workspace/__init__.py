"""A workspace and the spaces, snapshots and releases in it."""

from tiffin.workspace.folder import CONFIG_NAME, Workspace, user_digest
from tiffin.workspace.records import BASE, EMBEDDING_FAMILIES, FULL, Family, Release, Snapshot, Space

__all__ = [
    "BASE",
    "CONFIG_NAME",
    "EMBEDDING_FAMILIES",
    "FULL",
    "Family",
    "Release",
    "Snapshot",
    "Space",
    "Workspace",
    "user_digest",
]
