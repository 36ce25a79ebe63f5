"""Progress on standard error, so that standard output holds the result alone."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich import progress
from rich.console import Console

T = TypeVar("T")

console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)


def say(message: str) -> None:
    console.print(message)


@contextmanager
def stage(description: str) -> Iterator[None]:
    """Announce a step of a long job, then the time it took."""
    say(f"{description} ...")
    started = time.perf_counter()
    yield
    say(f"{description}: {time.perf_counter() - started:.1f} s")


def track(steps: Iterable[T], description: str, total: float | None = None) -> Iterable[T]:
    """Iterate under a progress bar, on a terminal."""
    return progress.track(steps, description, total, console=console, transient=True, disable=not console.is_terminal)
