"""`tiffin rollback`: back to the release that was live before."""

from tiffin.errors import TiffinError
from tiffin.workspace import Release, Workspace


def rollback(workspace: Workspace) -> Release:
    """Move the pointer and nothing else, so that it works while a store is down or a refresh is running."""
    with workspace.promoting():
        earlier = workspace.promotions()[:-1]
        if not earlier:
            raise TiffinError("There is no earlier live release to go back to.")
        release = workspace.release(earlier[-1])
        workspace.set_promotions(earlier)
    return release
