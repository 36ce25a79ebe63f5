"""What a long-lived process keeps between calls."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from tiffin.features.job import Job

T = TypeVar("T")


def per_cutoff(build: Callable[[Job], T]) -> Callable[[Job], T]:
    """`build`, run again only when the space or the cutoff is not the last call's."""
    latest: dict[tuple[Path, datetime], T] = {}

    def built(job: Job) -> T:
        key = job.folder, job.past.until
        if key not in latest:
            latest.clear()
            latest[key] = build(job)
        return latest[key]

    return built
