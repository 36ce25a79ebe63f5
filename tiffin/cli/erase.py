"""`tiffin erase`."""

from typing import Annotated

from typer import Option

from tiffin.cli.options import HERE, AsJson, Directory
from tiffin.cli.output import show
from tiffin.workspace import Workspace


def erase(
    user: Annotated[str, Option(metavar="ID", help="The user's ID, exactly as in the events.")],
    directory: Directory = HERE,
    as_json: AsJson = False,
) -> None:
    """Remove a user from the log and from every store, and keep them out."""
    from tiffin.pipeline.erase import erase

    show(erase(Workspace(directory), user), as_json)
