from typing import Annotated

from typer import Argument, Option

from tiffin.cli.options import HERE, AsJson, Directory
from tiffin.cli.output import show
from tiffin.workspace import Workspace


def promote(
    release: Annotated[str | None, Argument(help="By default the newest.")] = None,
    force: Annotated[bool, Option("--force", help="Skip the comparison with the live release.")] = False,
    directory: Directory = HERE,
    as_json: AsJson = False,
) -> None:
    """Make a release live, unless it ranks held-out requests worse than the live one."""
    from tiffin.pipeline.promote import promote

    show(promote(Workspace(directory), release, force), as_json)
