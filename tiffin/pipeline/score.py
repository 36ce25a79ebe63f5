"""`tiffin score`: a release's scores for a file of requests."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from tiffin.data import read_rows, write_rows
from tiffin.errors import TiffinError
from tiffin.features.batch import Batch
from tiffin.progress import track
from tiffin.serving.scorer import Scorer
from tiffin.stores import OfflineSource
from tiffin.workspace import Workspace


@dataclass(frozen=True)
class Scored:
    out: Path
    rows: int
    release: str


def score(workspace: Workspace, requests: Path, out: Path, release: str | None = None) -> Scored:
    """Write the rows of `requests`, in order, with their scores. Each gets the features servable at its time."""
    chosen = workspace.release(release)
    scorer = Scorer(workspace, chosen, OfflineSource(workspace, workspace.space(chosen.space)))

    def scored() -> Iterator[pa.Table]:
        for rows, canonical in track(read_rows(workspace, requests, ["user_id", "item_id"]), "Scoring"):
            if taken := [name for name in scorer.outputs if name in rows.column_names]:
                raise TiffinError(f"{requests} already has a column named {taken[0]}. Rename it or leave it out.")
            for name, values in scorer.score(Batch.of(canonical)).items():
                rows = rows.append_column(name, pa.array(values))
            yield rows

    return Scored(out, write_rows(out, scored()), chosen.name)
