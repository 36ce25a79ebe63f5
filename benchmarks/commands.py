"""Every command and every HTTP endpoint, on a new simulated city and on one with ten times the users and stores.

Commands are timed from start to exit, with default settings and models. An endpoint's time is a request's median.
"""

import argparse
import json
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchmarks.commands_tour import Timing, Tour
from tiffin.cli import COMMANDS

GROWTH = 10
USERS_PER_STORE = 1.75


def untimed(timings: dict[str, Timing]) -> list[str]:
    """The commands and endpoints that the tour has missed."""
    from tiffin.serving.http import make_app

    endpoints = [f"{method} {route.path}" for route in make_app(None).routes for method in route.methods]
    return sorted({*COMMANDS, *endpoints} - {*timings, *(step.split()[0] for step in timings)})


def print_table(small: dict[str, Timing], large: dict[str, Timing]) -> None:
    def row(step: str, *cells: str) -> None:
        print(f"{step:<32}" + "".join(f"{cell:>12}" for cell in cells))

    row("", "seconds", f"at {GROWTH}x", "growth", "peak GB", f"at {GROWTH}x")
    for step, one in small.items():
        both = one, large[step]
        seconds = [f"{timing.seconds:.{2 if timing.peak_gb else 4}f}" for timing in both]
        memory = [f"{timing.peak_gb:.2f}" if timing.peak_gb else "" for timing in both]
        row(step, *seconds, f"{large[step].seconds / one.seconds:.1f}", *memory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=4127)
    parser.add_argument("--users", type=int, default=84, help="Of the smaller city. Its stores are in proportion.")
    parser.add_argument("--keep", type=Path, help="A new folder in which to leave the workspaces.")
    options = parser.parse_args()
    stores, tours = round(options.users / USERS_PER_STORE), {}
    with tempfile.TemporaryDirectory(prefix="tiffin-") as scratch:
        for size, scale in (("small", 1), ("large", GROWTH)):
            tours[size] = Tour(Path(options.keep or scratch).resolve() / size)
            tours[size].take(options.seed, options.users * scale, stores * scale)
    small, large = tours["small"].timings, tours["large"].timings
    if missed := untimed(small):
        sys.exit(f"No timing for {', '.join(missed)}. Add a step to benchmarks/commands_tour.py.")
    print_table(small, large)
    growth = {step: round(large[step].seconds / small[step].seconds, 2) for step in small}
    figures = {
        "help_s": large["--help"].seconds,
        "status_s": large["status"].seconds,
        "worst_growth": max(growth.values()),
        "seed": options.seed,
        "events": {size: tour.events for size, tour in tours.items()},
        "steps": {
            step: {"small": asdict(small[step]), "large": asdict(large[step]), "growth": growth[step]} for step in small
        },
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
