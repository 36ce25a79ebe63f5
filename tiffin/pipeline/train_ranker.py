"""`tiffin train-ranker`: a release, and the test scores of its ranker and of the variants to compare it with."""

import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import to_json

from tiffin.arrays import Floats
from tiffin.data import Log, ingest, open_log
from tiffin.errors import TiffinError
from tiffin.features.examples import Examples
from tiffin.files import staged
from tiffin.pipeline.periods import Periods
from tiffin.pipeline.refresh import backfill
from tiffin.pipeline.schedule import split
from tiffin.progress import say, stage
from tiffin.ranker_tf.export import export, load, restore
from tiffin.ranker_tf.serving import Predictor
from tiffin.ranker_tf.training import new_ranker, train
from tiffin.ranker_tf.variants import BASE, Variant, variants_of
from tiffin.serving.scorer import model_folder
from tiffin.workspace import EMBEDDING_FAMILIES, Release, Space, Workspace

TEST_COLUMNS = ["user_id", "item_id", "timestamp", "business", "clicked", "converted", "baseline_score", "repeat"]


def train_ranker(
    workspace: Workspace, space: str | None = None, seed: int = 0, resume_from: str | None = None
) -> Release:
    """Train on the events after the space's `trained_until`, and export. The release is not promoted.

    `resume_from` names a release to continue from, on the rows that it has not trained on.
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
        name = _digest(_inputs(log, chosen, log.end), chosen.name, periods, config.ranker, seed, resume_from)
        if (path := workspace.release_path(name)).exists():
            return Release.read(path)
        release = Release(
            path=path, name=name, space=chosen.name, seed=seed, config=config,
            validation_from=periods.validation_from, test_from=periods.test_from, test_until=periods.test_until,
        )  # fmt: skip
        if not model_folder(release).exists():
            rows = Periods(workspace, log, release, parent.validation_from if parent else None)
            training = rows.training
            with stage(f"Training the ranker on {len(training.labels):,} rows"):
                ranker = (
                    restore(model_folder(parent)) if parent else new_ranker(training, config.ranker, Variant(), seed)
                )
                train(ranker, training, rows.validation, config.ranker, seed)
                with staged(model_folder(release)) as draft:
                    export(ranker, chosen.name, draft)
        release.save()
    return release


def latest_release(workspace: Workspace, space: str | None = None) -> Release:
    """The space's newest release."""
    name = workspace.space(space).name
    if not (releases := [release for release in workspace.releases() if release.space == name]):
        raise TiffinError(f"Space {name} has no release to continue from. Run `tiffin train-ranker` first.")
    return releases[-1]


def variants(space: Space) -> list[str]:
    return list(variants_of(space.families))


def predictions(workspace: Workspace, release: Release, variants: Sequence[str]) -> dict[str, Path]:
    """Per variant, a Parquet file of the same test rows with its scores. Those not yet there are trained."""
    space, log = workspace.space(release.space), open_log(workspace)
    known = variants_of(space.families)
    if unknown := [name for name in variants if name not in known]:
        raise TiffinError(f"Space {space.name} has no variant {unknown[0]}. There are: {', '.join(known)}.")
    # Late events change the test rows, and scores of different rows must never be compared.
    folder = release.folder / "predictions" / _inputs(log, space, release.test_until)
    for outdated in set(folder.parent.glob("*")) - {folder}:
        shutil.rmtree(outdated)
    paths, rows = {name: folder / f"{name}.parquet" for name in variants}, Periods(workspace, log, release)
    for name, path in paths.items():
        if not path.exists():
            table = _described(rows.test_rows, rows.test)
            for column, scores in _scores(release, name, known[name], rows).items():
                table = table.append_column(column, pa.array(scores))
            with staged(path) as draft:
                pq.write_table(table, draft)
    return paths


def _scores(release: Release, name: str, variant: Variant, rows: Periods) -> dict[str, Floats]:
    folder, config, seed = model_folder(release, name), release.config.ranker, release.seed
    if folder.exists():
        return load(folder, release.space)(rows.test)
    training, validation, test = rows.training, rows.validation, rows.test
    if variant.shuffled:
        training, validation = (
            replace(period, examples=period.examples.shuffled(EMBEDDING_FAMILIES, seed))
            for period in (training, validation)
        )
        test = test.shuffled(EMBEDDING_FAMILIES, seed)
    with stage(f"Training the variant {name}"):
        ranker = new_ranker(training, config, variant, seed)
        train(ranker, training, validation, config, seed)
        if name == BASE:
            with staged(folder) as draft:
                export(ranker, release.space, draft)
        return Predictor.of(ranker)(test)


def _described(rows: pa.Table, examples: Examples) -> pa.Table:
    """Cold means that the snapshot which served the row had no event of the user, or of the item."""
    cold_user = examples.features.request["counts_user_all"][examples.request, 0] == 0
    cold_item = examples.features.candidate["counts_item_all"][:, 0] == 0
    return rows.select(TEST_COLUMNS).append_column("cold_user", [cold_user]).append_column("cold_item", [cold_item])


def _inputs(log: Log, space: Space, until: datetime) -> str:
    """Changes when the rows before `until`, or the features that served them, may have."""
    served = [(s.data_until, s.servable_at, s.log) for s in space.snapshots() if s.servable_at < until]
    return _digest(log.fingerprint, served)


def _digest(*parts: object) -> str:
    return hashlib.sha256(to_json(parts)).hexdigest()[:10]
