"""Erasing a user."""

import shutil
from dataclasses import dataclass

from tiffin.data import forget_erased
from tiffin.errors import TiffinError
from tiffin.files import write_text
from tiffin.stores.erasure import purge
from tiffin.stores.uploads import delete_unrecorded_spaces
from tiffin.workspace import Workspace, user_digest


@dataclass(frozen=True)
class Erasure:
    feature_rows: int
    """Rows deleted from the offline history of all spaces."""
    spaces: int
    erased_users: int
    """All that the workspace remembers, this one included."""


def erase(workspace: Workspace, user_id: str) -> Erasure:
    """Remove a user from every store of every space, and keep them out from now on. Safe to run again."""
    if not user_id:
        raise TiffinError("--user needs an ID.")
    with workspace.writing():
        # First, so that nothing can bring the user back while the rest is done, or if it is cut short.
        write_text(workspace.erasures / user_digest(user_id), "")
        forget_erased(workspace)
        spaces = workspace.spaces()
        for copies in (*workspace.state.glob("releases/*/predictions"), *workspace.cache.glob("spill-*")):
            shutil.rmtree(copies)
        delete_unrecorded_spaces(workspace)
        rows = purge(workspace)
    return Erasure(rows, len(spaces), len(workspace.erased()))
