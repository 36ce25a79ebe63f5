from typing import Annotated

from typer import Option

from tiffin.cli.options import HERE, AsJson, Directory
from tiffin.cli.output import show
from tiffin.workspace import Workspace


def prune(
    keep: Annotated[int, Option(min=0, help="Earlier live releases to keep for rollbacks.")] = 1,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list what would go.")] = False,
    directory: Directory = HERE,
    as_json: AsJson = False,
) -> None:
    """Delete old releases, and the spaces that no kept release uses."""
    from tiffin.pipeline.prune import prune

    show(prune(Workspace(directory), keep, dry_run), as_json)
