from typing import Annotated

from typer import Option

from tiffin.cli.options import HERE, AsJson, Directory, Only, Seed, families
from tiffin.cli.output import show
from tiffin.progress import say
from tiffin.workspace import Workspace


def fit(
    only: Only = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Fit on events before this, not on all.")] = None,
    seed: Seed = 0,
    directory: Directory = HERE,
    as_json: AsJson = False,
) -> None:
    """Fit a new space of encoders and publish its first snapshot."""
    from tiffin.pipeline.fit import fit

    workspace = Workspace(directory)
    space = fit(workspace, families(only), until, seed)
    result = {"space": space.name, "trained_until": space.trained_until, "families": space.families}
    details = {"simulated": space.config.simulated, "seconds": space.seconds, "diagnostics": space.diagnostics}
    show(result | details if as_json else result, as_json)
    if (default := workspace.space().name) != space.name:
        say(f"Commands go on using space {default}. To use this one, pass --space {space.name}.")
