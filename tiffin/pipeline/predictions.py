"""The test scores of a release's ranker, and of the variants to compare it with."""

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
from tiffin.data import Log, open_log
from tiffin.errors import TiffinError
from tiffin.features.examples import Examples
from tiffin.files import staged
from tiffin.pipeline.periods import Periods
from tiffin.progress import stage
from tiffin.ranker_tf.variants import Variant, variants_of
from tiffin.workspace import BASE, EMBEDDING_FAMILIES, Release, Space, Workspace

TEST_COLUMNS = ["user_id", "item_id", "timestamp", "business", "clicked", "converted", "baseline_score", "repeat"]


def predictions(
    workspace: Workspace, release: Release, variants: Sequence[str], rows: Periods | None = None
) -> dict[str, Path]:
    """Per variant, a Parquet file of the same test rows with its scores. Those not yet there are trained.

    `rows` are the release's periods, if the caller has assembled them already.
    """
    space, log = workspace.space(release.space), open_log(workspace)
    known = variants_of(space.families)
    if unknown := [name for name in variants if name not in known]:
        raise TiffinError(f"Space {space.name} has no variant {unknown[0]}. There are: {', '.join(known)}.")
    # Late events change the test rows, and scores of different rows must never be compared.
    folder = release.folder / "predictions" / inputs_digest(log, space, release.test_until)
    for outdated in set(folder.parent.glob("*")) - {folder}:
        shutil.rmtree(outdated)
    paths = {name: folder / f"{name}.parquet" for name in variants}
    rows = rows or Periods(workspace, log, release)
    for name, path in paths.items():
        if not path.exists():
            table = _described(rows.test_rows, rows.test)
            for column, scores in _scores(release, name, known[name], rows).items():
                table = table.append_column(column, pa.array(scores))
            with staged(path) as draft:
                pq.write_table(table, draft)
    return paths


def _scores(release: Release, name: str, variant: Variant, rows: Periods) -> dict[str, Floats]:
    # Here, so that a report whose scores are all on disk does not wait for TensorFlow.
    from tiffin.ranker_tf.export import export, load
    from tiffin.ranker_tf.serving import Predictor
    from tiffin.ranker_tf.training import new_ranker, train

    folder, config, seed = release.model_folder(name), release.config.ranker, release.seed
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


def inputs_digest(log: Log, space: Space, until: datetime) -> str:
    """Changes when the rows before `until`, or the features that served them, may have."""
    served = [(s.data_until, s.servable_at, s.log) for s in space.snapshots() if s.servable_at < until]
    return digest(log.fingerprint, served)


def digest(*parts: object) -> str:
    return hashlib.sha256(to_json(parts)).hexdigest()[:10]
