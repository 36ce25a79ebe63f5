"""`get_historical_features` over two views, on Feast's DuckDB store and on Tiffin's; then a long run in pieces."""

import argparse
import json
import sys
import time
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.feast_repos import ENGINES, START, ids, make_repo, write_vectors
from benchmarks.measure import measure

ENTITIES = {"user_id": 20_000, "item_id": 5_000}
FEATURES = [f"{key}:vector" for key in ENTITIES]
DAYS, WIDTH = 7, 128
PIECE_ROWS = 500_000


def requests(rows: int, seed: int, scale: int = 1) -> pd.DataFrame:
    """A few have an unknown entity, or come before the first snapshot."""
    rng = np.random.default_rng(seed)
    keys = {key: ids(rng.integers(scale * count * 1.02, size=rows)).to_pandas() for key, count in ENTITIES.items()}
    seconds = rng.integers(-3600, timedelta(days=DAYS).total_seconds(), rows)
    return pd.DataFrame({"row": np.arange(rows), **keys, "event_timestamp": START + pd.to_timedelta(seconds, "s")})


def retrieve(store: Any, rows: pd.DataFrame) -> pa.Table:
    return store.get_historical_features(rows, FEATURES, full_feature_names=True).to_arrow()


def stream(repo: Path, rows: int) -> None:
    """Runs in a process of its own, whose memory is measured. Prints the number of rows that came back."""
    from feast import FeatureStore

    store = FeatureStore(str(repo))
    starts = range(0, rows, PIECE_ROWS)
    print(sum(len(retrieve(store, requests(min(PIECE_ROWS, rows - start), start))) for start in starts))


def compare(folder: Path, rows: int, repeats: int, scale: int = 1) -> dict[str, Any]:
    folder.mkdir(exist_ok=True)
    sources = {key: folder / f"{key}.parquet" for key in ENTITIES}
    for key, path in sources.items():
        write_vectors(path, key, scale * ENTITIES[key], WIDTH, DAYS)
    seconds, values = {}, {}
    for engines in ENGINES:
        store, timings = make_repo(folder / engines, engines, sources), []
        for _ in range(repeats):
            asked, started = requests(rows, 0, scale), time.perf_counter()
            values[engines] = retrieve(store, asked)
            timings.append(time.perf_counter() - started)
        seconds[engines] = float(np.median(timings))
    stock, tiffin = values["stock"].sort_by("row"), values["tiffin"]
    columns = ["row", *(name.replace(":", "__") for name in FEATURES)]
    return {
        "speedup": round(seconds["stock"] / seconds["tiffin"], 2),
        "seconds": round(seconds["tiffin"], 2),
        "stock_seconds": round(seconds["stock"], 2),
        "same_values": all(tiffin[name].equals(stock[name].cast(tiffin[name].type)) for name in columns),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--long-rows", type=int, default=20_000_000)
    parser.add_argument("--stream", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.stream:
        stream(options.stream, options.long_rows)
        return
    with TemporaryDirectory() as scratch:
        result = compare(Path(scratch), options.rows, options.repeats)
        result["ten_times_the_history"] = compare(Path(scratch, "large"), options.rows, options.repeats, scale=10)
        arguments = ["--stream", f"{scratch}/tiffin", "--long-rows", str(options.long_rows)]
        long = measure([sys.executable, "-m", "benchmarks.training_set", *arguments])
    result |= {"long_rows": int(long.output), "long_seconds": round(long.seconds, 1), "peak_gb": round(long.peak_gb, 2)}
    print(json.dumps({"rows": options.rows} | result))


if __name__ == "__main__":
    main()
