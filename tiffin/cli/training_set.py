"""`tiffin training-set`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from tiffin.cli.options import HERE, AsJson, Directory, Out, SpaceName
from tiffin.cli.output import show
from tiffin.workspace import Workspace


def training_set(
    rows: Annotated[Path, Option(help="Rows with at least user_id, item_id and timestamp.")],
    out: Out,
    space: SpaceName = None,
    only: Annotated[str | None, Option(help="Families to add, among counts,mbgr,cce,dce. By default all.")] = None,
    history: Annotated[bool, Option("--history", help="Add each user's last clicks as a sequence.")] = False,
    directory: Directory = HERE,
    as_json: AsJson = False,
) -> None:
    """Add point-in-time features to your rows, as Parquet (.parquet) or TFRecord (.tfrecord)."""
    from tiffin.pipeline.training_set import training_set

    show(training_set(Workspace(directory), rows, out, space, only.split(",") if only else None, history), as_json)
