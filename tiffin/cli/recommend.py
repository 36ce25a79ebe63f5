from pathlib import Path
from typing import Annotated

from typer import Option

from tiffin.cli.options import HERE, AsJson, Directory, Out, SpaceName
from tiffin.cli.output import show
from tiffin.workspace import Workspace


def recommend(
    queries: Annotated[Path, Option(help="Rows of user_id and business.")],
    out: Out,
    k: Annotated[int, Option("-k", help="Items per query.")] = 10,
    within_km: Annotated[float | None, Option(help="Only items this near the query's lat and lon.")] = None,
    same_area: Annotated[bool, Option("--same-area", help="Only items of the query's area.")] = False,
    space: SpaceName = None,
    directory: Directory = HERE,
    as_json: AsJson = False,
) -> None:
    """Retrieve each user's best items in a business."""
    from tiffin.pipeline.recommend import recommend

    workspace = Workspace(directory)
    show(recommend(workspace, queries, out, k, space=space, within_km=within_km, same_area=same_area), as_json)
