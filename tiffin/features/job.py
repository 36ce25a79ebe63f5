"""What a family of features is given to fit its encoders or make a snapshot."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from tiffin.config import Config
from tiffin.config.cluster import RayConfig
from tiffin.data import Past
from tiffin.spread import Tables


@dataclass(frozen=True)
class Job:
    past: Past
    """The log up to the cutoff. Later events cannot be reached from it."""
    config: Config
    folder: Path
    """The family's own folder in the space. `fit` fills it, and nothing changes it afterwards."""
    cache: Path
    """Shared by all spaces, and safe to delete."""
    seed: int
    previous: Callable[[str], pa.Table | None] = lambda view: None
    """A view as the space's latest snapshot with an earlier cutoff left it."""
    language: bool = True
    """Whether the language model may run. If not, views that need it are left out and their earlier rows stand."""
    ray: RayConfig = field(default_factory=RayConfig)
    """Where the work runs. It is today's setting, unlike `config`, which is the space's."""


class Producer(Protocol):
    """A module that makes one family's views."""

    def fit(self, job: Job) -> dict[str, Any]:
        """Fit into `job.folder`, resuming from what a killed attempt left there. Returns diagnostics, as JSON."""

    def snapshot(self, job: Job) -> Tables:
        """Every entity of each view, by the frozen encoders. Columns named as Feast's entity keys are its keys."""
