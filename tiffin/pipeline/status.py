"""`tiffin status`: what a workspace holds. Reads only the records, so it is quick."""

from dataclasses import dataclass
from datetime import datetime

from tiffin.workspace import Family, Space, Workspace


@dataclass(frozen=True)
class SpaceStatus:
    name: str
    families: tuple[Family, ...]
    trained_until: datetime
    snapshots: int
    data_until: datetime
    """Of the newest snapshot, like `servable_at` and `rows`."""
    servable_at: datetime
    rows: dict[str, int]


@dataclass(frozen=True)
class ReleaseStatus:
    name: str
    space: str
    created: datetime


@dataclass(frozen=True)
class Status:
    format: int
    simulated: bool
    live: str | None
    previous: str | None
    """Where a rollback would go."""
    spaces: list[SpaceStatus]
    releases: list[ReleaseStatus]


def status(workspace: Workspace) -> Status:
    previous, live = [None, None, *workspace.promotions()][-2:]
    releases = [ReleaseStatus(release.name, release.space, release.created) for release in workspace.releases()]
    spaces = [_describe(space) for space in workspace.spaces()]
    return Status(workspace.config.format, workspace.config.simulated, live, previous, spaces, releases)


def _describe(space: Space) -> SpaceStatus:
    snapshots = space.snapshots()
    last = snapshots[-1]
    return SpaceStatus(
        space.name, space.families, space.trained_until, len(snapshots), last.data_until, last.servable_at, last.rows
    )
