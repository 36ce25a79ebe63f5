from pathlib import Path
from typing import Annotated

from typer import Argument

from tiffin.cli.options import AsJson, Seed
from tiffin.cli.output import show
from tiffin.progress import say


def example(
    name: Annotated[str, Argument(help="takeout (a simulated city) or groceries (real purchases).")],
    folder: Annotated[Path, Argument(metavar="DIR")],
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Make a workspace on an example log."""
    from tiffin.pipeline.example import example

    workspace = example(name, folder, seed)
    show({"workspace": workspace.root, "simulated": workspace.config.simulated}, as_json)
    say(f"Next: tiffin run -C {folder}")
