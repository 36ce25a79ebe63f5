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
Only = Annotated[str | None, Option(metavar="mbgr,cce,dce", help="Fit these families of embeddings, not all.")]
Out = Annotated[Path, Option("--out", help="The file to write. Its ending gives the format.")]

HERE = Path()


def families(only: str | None) -> list[str] | None:
    return None if only is None else [name.strip().lower() for name in only.split(",")]
