"""A release's training, validation and test rows, with the features that serving would have had for them."""

from datetime import datetime
from functools import cached_property

import numpy as np
import pyarrow as pa

from tiffin.data import Log
from tiffin.errors import TiffinError
from tiffin.features.assemble import assemble
from tiffin.features.batch import Batch
from tiffin.features.examples import Examples, Labelled
from tiffin.pipeline.labelled import labelled_rows
from tiffin.progress import stage, track
from tiffin.stores import OfflineSource
from tiffin.workspace import Release, Workspace

ROWS_AT_ONCE = 50_000
VALIDATION_ROWS = 60_000
TEST_ROWS = 150_000

ANONYMOUS_SHARE = 0.01
"""Training requests that lose their user, so that the ranker knows what to do with a stranger."""


class Periods:
    """Each is assembled on first use. Training starts at `start`, or else with the space's first snapshot."""

    def __init__(self, workspace: Workspace, log: Log, release: Release, start: datetime | None = None) -> None:
        self._workspace, self._log, self._release = workspace, log, release
        self._space = workspace.space(release.space)
        self._source = OfflineSource(workspace, self._space)
        self._start = start or self._space.snapshots()[0].servable_at

    @cached_property
    def validation(self) -> Labelled:
        release = self._release
        return self._labelled(self._rows("validation", release.validation_from, release.test_from, VALIDATION_ROWS))

    @cached_property
    def training(self) -> Labelled:
        """As many rows as fit in `ranker.memory_gb`."""
        sample = self.validation.examples
        limit = int(self._release.config.ranker.memory_gb * 1e9 / sample.nbytes * len(sample.request))
        rows = self._rows("training", self._start, self._release.validation_from, limit)
        return self._labelled(rows, ANONYMOUS_SHARE)

    @cached_property
    def test_rows(self) -> pa.Table:
        return self._rows("test", self._release.test_from, self._release.test_until, TEST_ROWS)

    @cached_property
    def test(self) -> Examples:
        return self._examples(self.test_rows, 0)

    def _rows(self, period: str, start: datetime, end: datetime, limit: int) -> pa.Table:
        release = self._release
        rows = labelled_rows(
            self._workspace, self._log, start, end, release.seed, limit, release.config.ranker.negatives
        )
        if len(rows["clicked"].unique()) < 2:
            raise TiffinError(
                f"The ranker's {period} period, from {start.isoformat()} to {end.isoformat()}, needs both clicked and "
                "unclicked rows. A log of clicks only needs items that are clicked again, at least two per business."
            )
        return rows

    def _labelled(self, rows: pa.Table, anonymous: float = 0) -> Labelled:
        clicked, converted = (rows[name].cast(pa.float32()).to_numpy() for name in ("clicked", "converted"))
        heads = [clicked, np.where(clicked > 0, converted, np.nan)] if "conversions" in self._log.has else [clicked]
        return Labelled(self._examples(rows, anonymous), np.column_stack(heads))

    def _examples(self, rows: pa.Table, anonymous: float) -> Examples:
        random = np.random.default_rng(self._release.seed)

        def piece(start: int) -> Examples:
            batch = Batch.of(rows.slice(start, ROWS_AT_ONCE))
            users = batch.requests.user_id
            users[random.random(len(users)) < anonymous] = None
            features = assemble(batch, self._source, self._space.families)
            # Arrow would keep the memory of the users' long rows, which NumPy cannot reuse.
            pa.default_memory_pool().release_unused()
            return Examples(features, batch.request)

        with stage(f"Reading the features of {len(rows):,} rows"):
            return Examples.joined(map(piece, track(range(0, len(rows), ROWS_AT_ONCE), "Features")))
