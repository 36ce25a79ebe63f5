"""The workspace's Feast repository."""

from importlib.resources import files

from tiffin.files import write_text
from tiffin.workspace import Workspace


def copy_feature_repo(workspace: Workspace) -> None:
    """Give a workspace its Feast repository. Files that it already has are the user's, and stay."""
    for name in ("feature_store.yaml", "definitions.py"):
        if not (target := workspace.feature_repo / name).exists():
            write_text(target, files("tiffin.feature_repo").joinpath(name).read_text(encoding="utf-8"))
