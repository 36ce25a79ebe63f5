"""Time and memory of `fit`, then of a night's `refresh` and `feast materialize`, on a log and on ten times it.

make bench NAME=scale [ARGS="--events 1000000"]
"""

import argparse
import json
import shutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.large_log import LAST_DAY, write_marketplace
from benchmarks.measure import FEAST, TIFFIN, measure
from tiffin.files import size_of
from tiffin.pipeline.init import init

GROWTH = 10


def one_size(folder: Path, events: int, seed: int, language: bool) -> dict[str, Any]:
    data = folder / "data"
    # Elsewhere, because a child's peak memory starts at its parent's.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(write_marketplace, data, events, seed).result()
    workspace = init(folder, data / "events", data / "items.parquet", data / "users.parquet", timezone="Asia/Shanghai")
    runs = {"fit": measure([TIFFIN, "fit", "--json"], folder)}
    shutil.move(data / LAST_DAY, data / "events")
    runs["refresh"] = measure([TIFFIN, "refresh", "--json", *["--language"] * language], folder)
    snapshot = workspace.space().snapshots()[-1]
    window = ["2020-01-01T00:00:00", snapshot.servable_at.isoformat()]
    runs["materialize"] = measure([FEAST, "materialize", *window], workspace.feature_repo)
    return {
        "events": events,
        "rows": snapshot.rows,
        "offline_gb": round(size_of(workspace.space().folder) / 1e9, 2),
        "online_gb": round(size_of(workspace.feature_repo) / 1e9, 2),
        "seconds_by_family": {family: round(seconds, 1) for family, seconds in snapshot.seconds.items()},
    } | {name: {"seconds": round(run.seconds, 1), "peak_gb": round(run.peak_gb, 2)} for name, run in runs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000, help="Of the smaller log.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--language", action="store_true", help="Time the weekly refresh, with the language model.")
    options = parser.parse_args()
    sizes = []
    for events in (options.events, GROWTH * options.events):
        with TemporaryDirectory() as scratch:
            sizes.append(one_size(Path(scratch), events, options.seed, options.language))
    small, large = (size["refresh"]["seconds"] + size["materialize"]["seconds"] for size in sizes)
    figures = {
        "time_growth": round(large / small, 2),
        "peak_gb": max(size[step]["peak_gb"] for size in sizes for step in ("refresh", "materialize")),
        "fit_peak_gb": max(size["fit"]["peak_gb"] for size in sizes),
    }
    print(json.dumps(figures | dict(zip(("small", "large"), sizes, strict=True))))


if __name__ == "__main__":
    main()
