"""`tiffin train-ranker`"""

from typing import Annotated

from typer import Option

from tiffin.cli.options import HERE, AsJson, Directory, Seed, SpaceName
from tiffin.cli.output import show
from tiffin.workspace import Workspace


def train_ranker(
    space: SpaceName = None,
    resume: Annotated[
        bool, Option("--continue", help="Go on from the space's newest release, on the rows that it has not seen.")
    ] = False,
    seed: Seed = 0,
    directory: Directory = HERE,
    as_json: AsJson = False,
) -> None:
    """Train a ranker on a space's features and export it as a release, which is not yet live."""
    from tiffin.pipeline.train_ranker import latest_release, train_ranker

    workspace = Workspace(directory)
    release = train_ranker(workspace, space, seed, latest_release(workspace, space).name if resume else None)
    show({"release": release.name, "space": release.space, "saved_model": release.model_folder()}, as_json)
