"""`tiffin training-set`: a team's own rows, with the features that were servable at each row's time."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from tiffin.data import read_rows, write_rows
from tiffin.errors import TiffinError
from tiffin.features.assemble import SPACE, assemble
from tiffin.features.batch import Batch, Features
from tiffin.features.counts_history import HISTORY, TARGET
from tiffin.features.examples import resized
from tiffin.progress import say, track
from tiffin.stores import OfflineSource
from tiffin.workspace import Workspace

FORMATS = (".parquet", ".tfrecord")


@dataclass
class TrainingSet:
    out: Path
    space: str
    rows: int = 0
    rows_without_features: int = 0
    """Those from before the space's first snapshot."""


def training_set(
    workspace: Workspace,
    rows: Path,
    out: Path,
    space: str | None = None,
    only: Collection[str] | None = None,
    history: bool = False,
) -> TrainingSet:
    """Keep every row and column, in order, and add a column per feature. `history` adds the click sequences."""
    if out.suffix not in FORMATS:
        raise TiffinError(f"{out}: a training set holds vectors, so its name must end in {' or '.join(FORMATS)}.")
    chosen = workspace.space(space)
    for family in only or ():
        if family not in chosen.families:
            raise TiffinError(f'Space {chosen.name} has no family "{family}". It has {", ".join(chosen.families)}.')
    source, result = OfflineSource(workspace, chosen), TrainingSet(out, chosen.name)

    def pieces() -> Iterator[pa.Table]:
        for table, canonical in track(read_rows(workspace, rows, ["user_id", "item_id", "timestamp"]), "Joining"):
            batch = Batch.of(canonical)
            result.rows_without_features += int((source.data_until(batch.timestamp) < 0).sum())
            features = assemble(batch, source, only or chosen.families)
            columns = _columns(batch, features, chosen.config.counts.history if history else 0)
            for name, column in (columns | {SPACE: pa.repeat(chosen.name, len(table))}).items():
                if name in table.column_names:
                    raise TiffinError(f"{rows} already has a column named {name}. Rename it or leave it out.")
                table = table.append_column(name, column)
            yield table

    if out.suffix == ".parquet":
        result.rows = write_rows(out, pieces())
    else:
        from tiffin.ranker_tf.records import write_records

        result.rows = write_records(out, pieces())
    if result.rows_without_features:
        say(
            f"{result.rows_without_features:,} rows are older than the first snapshot of space {chosen.name}, whose "
            "encoders learned from that time. They have missing flags in place of features."
        )
    return result


def _columns(batch: Batch, features: Features, history: int) -> dict[str, pa.Array]:
    """A value per row. A sequence is flattened, at `history` events."""
    columns = {}
    for name, values in (features.request | features.candidate).items():
        if name in (*HISTORY, *TARGET) and not history:
            continue
        values = resized(values, history) if name in HISTORY else values
        values = values[batch.request] if name in features.request else values
        flat, width = pa.array(values.ravel()), int(np.prod(values.shape[1:]))
        columns[name] = flat if width == 1 else pa.FixedSizeListArray.from_arrays(flat, width)
    return columns
