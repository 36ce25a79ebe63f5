"""`tiffin prune`: free the disk and the stores of what no rollback can reach."""

import shutil
from dataclasses import dataclass

from tiffin.stores import drop
from tiffin.stores.history import histories
from tiffin.stores.uploads import delete_unrecorded_spaces
from tiffin.workspace import Workspace


@dataclass(frozen=True)
class Pruned:
    releases: list[str]
    spaces: list[str]
    deleted: bool


def prune(workspace: Workspace, keep: int = 1, dry_run: bool = False) -> Pruned:
    """Keep the live release, the `keep` live before it, the newest release, their spaces and the newest space."""
    with workspace.writing():
        releases, spaces = workspace.releases(), workspace.spaces()
        with workspace.promoting():
            promotions = workspace.promotions()[-keep - 1 :]
            if promotions and not dry_run:
                workspace.set_promotions(promotions)
        old_releases = [release for release in releases[:-1] if release.name not in promotions]
        used = {release.space for release in releases if release not in old_releases}
        old_spaces = [space for space in spaces[:-1] if space.name not in used]
        if not dry_run:
            for release in old_releases:
                release.path.unlink()
            for space in old_spaces:
                drop(workspace, space)
                space.path.unlink()
            _delete_leftovers(workspace)
    return Pruned([release.name for release in old_releases], [space.name for space in old_spaces], not dry_run)


def _delete_leftovers(workspace: Workspace) -> None:
    """What has no record: what was just pruned, and the work of commands that were killed and never run again."""
    for folder in set(workspace.state.glob("releases/*/")) - {release.folder for release in workspace.releases()}:
        shutil.rmtree(folder)
    delete_unrecorded_spaces(workspace)
    for space in workspace.spaces():
        shutil.rmtree(space.folder / "staging", ignore_errors=True)
        for history in histories(space):
            history.tidy()
