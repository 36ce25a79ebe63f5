from datetime import timedelta
from typing import Annotated

from typer import Option

from tiffin.cli.options import HERE, AsJson, Directory, SpaceName
from tiffin.cli.output import show
from tiffin.workspace import Workspace


def refresh(
    at: Annotated[str | None, Option(metavar="TIME", help="Use events before this, not all.")] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="Backfill snapshots from this time on.")] = None,
    every_hours: Annotated[int, Option(min=1, max=10**6, help="Hours between backfilled snapshots.")] = 24,
    language: Annotated[bool | None, Option(help="Run the language model, or not. By default, when due.")] = None,
    space: SpaceName = None,
    directory: Directory = HERE,
    as_json: AsJson = False,
) -> None:
    """Take in new input and publish a new snapshot of the space."""
    from tiffin.pipeline.refresh import refresh

    show(refresh(Workspace(directory), at, since, timedelta(hours=every_hours), space, language), as_json)
