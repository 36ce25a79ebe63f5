from typing import Annotated

from typer import Option

from tiffin.cli.options import HERE, AsJson, Directory, ReleaseName
from tiffin.cli.output import show
from tiffin.workspace import Workspace


def report(
    ablate: Annotated[bool, Option("--ablate", help="Also train without each part, and the baselines.")] = False,
    release: ReleaseName = None,
    directory: Directory = HERE,
    as_json: AsJson = False,
) -> None:
    """Measure the embeddings' lift on the test period, and write it up as HTML and JSON."""
    workspace = Workspace(directory)

    from tiffin.evaluation.terminal import summary
    from tiffin.pipeline.report import report

    show(report(workspace, release, ablate), as_json, summary)
