"""`tiffin train-ranker`: a new release."""

from tiffin.data import ingest
from tiffin.errors import TiffinError
from tiffin.files import staged
from tiffin.pipeline.periods import Periods
from tiffin.pipeline.predictions import digest, inputs_digest, predictions
from tiffin.pipeline.refresh import backfill
from tiffin.pipeline.schedule import split
from tiffin.progress import say, stage
from tiffin.ranker_tf.export import export, restore
from tiffin.ranker_tf.training import new_ranker, train
from tiffin.ranker_tf.variants import Variant
from tiffin.workspace import BASE, FULL, Release, Workspace


def train_ranker(
    workspace: Workspace, space: str | None = None, seed: int = 0, resume_from: str | None = None, *, twin: bool = False
) -> Release:
    """Train on the events after the space's `trained_until`, and export. The release is not promoted.

    `resume_from` names a release to continue from, on the rows that it has not trained on. `twin` also trains
    the ranker without embeddings while the rows are in memory, which saves the report assembling them again.
    """
    with workspace.writing():
        parent = workspace.release(resume_from) if resume_from else None
        chosen = workspace.space(space or (parent.space if parent else None))
        log = ingest(workspace)
        periods = split(workspace, log, chosen)
        if parent and parent.space != chosen.name:
            raise TiffinError(f"Release {parent.name} is of space {parent.space}, so it cannot go on in {chosen.name}.")
        if parent and periods.validation_from <= parent.validation_from:
            say(f"The log has no new rows for release {parent.name} to continue on.")
            return parent
        backfill(workspace, chosen, log)
        config = workspace.config
        name = digest(inputs_digest(log, chosen, log.end), chosen.name, periods, config.ranker, seed, resume_from)
        if (path := workspace.release_path(name)).exists():
            return Release.read(path)
        release = Release(
            path=path, name=name, space=chosen.name, seed=seed, config=config,
            validation_from=periods.validation_from, test_from=periods.test_from, test_until=periods.test_until,
        )  # fmt: skip
        rows = Periods(workspace, log, release, parent.validation_from if parent else None)
        if not release.model_folder().exists():
            training = rows.training
            with stage(f"Training the ranker on {len(training.labels):,} rows"):
                ranker = (
                    restore(parent.model_folder()) if parent else new_ranker(training, config.ranker, Variant(), seed)
                )
                train(ranker, training, rows.validation, config.ranker, seed)
                with staged(release.model_folder()) as draft:
                    export(ranker, chosen.name, draft)
        release.save()
        if twin:
            # A continued ranker has seen its parent's rows too, so its twin needs more than these.
            predictions(workspace, release, [FULL, BASE], None if parent else rows)
    return release


def latest_release(workspace: Workspace, space: str | None = None) -> Release:
    """The space's newest release."""
    name = workspace.space(space).name
    if not (releases := [release for release in workspace.releases() if release.space == name]):
        raise TiffinError(f"Space {name} has no release to continue from. Run `tiffin train-ranker` first.")
    return releases[-1]
