from tiffin.cli.options import HERE, AsJson, Directory, Only, Seed, families
from tiffin.cli.output import show
from tiffin.workspace import Workspace


def run(only: Only = None, seed: Seed = 0, directory: Directory = HERE, as_json: AsJson = False) -> None:
    """The main job: fit, publish, train the ranker and report the lift. Resumes where it stopped."""
    workspace = Workspace(directory)

    from tiffin.evaluation.terminal import summary
    from tiffin.pipeline.run import run

    show(run(workspace, families(only), seed), as_json, summary)
