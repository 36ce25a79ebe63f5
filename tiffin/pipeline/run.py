"""`tiffin run`: the main job, from logs to a measured ranker."""

from collections.abc import Collection

from tiffin.data import ingest
from tiffin.evaluation.report import Report
from tiffin.pipeline.fit import choose_families, fit_space
from tiffin.pipeline.report import report
from tiffin.pipeline.schedule import encoder_cutoff
from tiffin.pipeline.train_ranker import train_ranker
from tiffin.progress import say, stage
from tiffin.workspace import Workspace


def run(workspace: Workspace, only: Collection[str] | None = None, seed: int = 0) -> Report:
    """Fit on the early events, snapshot through the rest, train the ranker and measure its lift on the last.

    Each step finds its own earlier result, so a second call goes on where the first stopped.
    """
    families = choose_families(only)
    with workspace.writing():
        with stage("Reading the input"):
            log = ingest(workspace)
        space = fit_space(workspace, log, families, encoder_cutoff(workspace, log), seed, live=False)
        release = train_ranker(workspace, space.name, seed, twin=True)
        live = workspace.live()
        if live is None:
            workspace.set_promotions([release.name])
        elif live.name != release.name:
            say(f"Release {live.name} stays live. To replace it: tiffin promote {release.name}")
        return report(workspace, release.name)
