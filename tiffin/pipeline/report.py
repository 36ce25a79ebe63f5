"""`tiffin report`: the lift of a release's embeddings on its test period."""

import pandas as pd
from pydantic_core import to_json

from tiffin.data import open_log
from tiffin.evaluation.comparison import Comparison
from tiffin.evaluation.page import render
from tiffin.evaluation.report import Cost, Report, compile_report
from tiffin.files import size_of, write_text
from tiffin.pipeline.predictions import predictions
from tiffin.ranker_tf.variants import variants_of
from tiffin.stores.history import histories
from tiffin.workspace import BASE, FULL, Family, Space, Workspace


def report(workspace: Workspace, release: str | None = None, ablate: bool = False) -> Report:
    """Compare the ranker with its twin without embeddings, and write report.html and report.json beside it.

    `ablate` also trains it without each part, the papers' baselines, and a control on shuffled vectors.
    """
    chosen = workspace.release(release)
    space = workspace.space(chosen.space)
    files = predictions(workspace, chosen, list(variants_of(space.families)) if ablate else [FULL, BASE])
    comparison = Comparison({variant: pd.read_parquet(path) for variant, path in files.items()})
    sampled = "impressions" not in open_log(workspace).has
    result = compile_report(
        comparison, chosen, space, {family: _cost(space, family) for family in space.families}, sampled
    )
    write_text(result.html, render(result))
    write_text(
        result.html.with_suffix(".json"), to_json(result, indent=2, exclude={"html"}, inf_nan_mode="null").decode()
    )
    return result


def _cost(space: Space, family: Family) -> Cost:
    views = [history for history in histories(space) if history.view.startswith(f"{family}_")]
    features = sum(history.size(part) for history in views for part in history.parts())
    snapshots = sum(snapshot.seconds[family] for snapshot in space.snapshots())
    return Cost(space.seconds[family], snapshots, size_of(space.folder / family) + features)
