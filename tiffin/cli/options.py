"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Directory = Annotated[Path, Option("-C", "--directory", metavar="DIR", help="The workspace.")]
AsJson = Annotated[bool, Option("--json", help="Print the result alone, as JSON.")]
Seed = Annotated[int, Option(min=0, max=2**31 - 1, help="Seed of everything random.")]
SpaceName = Annotated[
    str | None, Option("--space", help="The space. By default the live release's, else the newest.", show_default=False)
]
ReleaseName = Annotated[
    str | None, Option("--release", help="The release. By default the live one, else the newest.", show_default=False)
]
Out = Annotated[Path, Option("--out", help="The file to write. Its ending gives the format.")]

HERE = Path()
