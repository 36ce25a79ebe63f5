"""`tiffin score`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from tiffin.cli.options import HERE, AsJson, Directory, Out, ReleaseName
from tiffin.cli.output import show
from tiffin.workspace import Workspace


def score(
    requests: Annotated[Path, Option(help="Event rows without labels.")],
    out: Out,
    release: ReleaseName = None,
    directory: Directory = HERE,
    as_json: AsJson = False,
) -> None:
    """Add ctr to each row, and cvr and ctcvr where the log has conversions."""
    from tiffin.pipeline.score import score

    show(score(Workspace(directory), requests, out, release), as_json)
