from tiffin.cli.options import HERE, AsJson, Directory
from tiffin.cli.output import show
from tiffin.pipeline.status import Status
from tiffin.pipeline.status import status as read_status
from tiffin.workspace import Workspace


def status(directory: Directory = HERE, as_json: AsJson = False) -> None:
    """List the spaces and releases, and say which is live."""
    show(read_status(Workspace(directory)), as_json, _describe)


def _describe(status: Status) -> str:
    if not status.spaces:
        return "Nothing is fitted yet. Run `tiffin run`."
    marks = {status.previous: " (previous)", status.live: " (live)"}
    lines = ["The data is simulated."] if status.simulated else []
    for space in status.spaces:
        lines += [
            f"space {space.name}: {', '.join(space.families)}, fitted until {space.trained_until:%Y-%m-%d %H:%M} UTC",
            f"  snapshots: {space.snapshots}, the newest with events until {space.data_until:%Y-%m-%d %H:%M} UTC",
        ]
        lines += [
            f"  release {release.name}{marks.get(release.name, '')}, trained {release.created:%Y-%m-%d %H:%M} UTC"
            for release in status.releases
            if release.space == space.name
        ]
    return "\n".join(lines)
