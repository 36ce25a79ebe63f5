"""The whole `feast materialize` command, on Feast's own engine and on Tiffin's, into SQLite and Redis."""

import argparse
import json
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.feast_repos import ENGINES, START, ids, make_repo, write_vectors
from benchmarks.measure import FEAST, measure
from tests.servers import redis_server


def compare(folder: Path, source: Path, entities: int, online: str) -> dict[str, Any]:
    sample = ids(np.random.default_rng(0).integers(entities, size=1000)).to_pylist()
    runs, values = {}, {}
    for engines in ENGINES:
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(TemporaryDirectory(dir=folder)))
            online_store = None
            if online == "redis":
                port = stack.enter_context(redis_server(scratch))
                online_store = {"type": "redis", "connection_string": f"127.0.0.1:{port}"}
            store = make_repo(scratch / "repo", engines, {"item_id": source}, online_store)
            window = [(START + timedelta(days=days)).isoformat() for days in (-1, 1)]
            runs[engines] = measure([FEAST, "materialize", *window], cwd=scratch / "repo")
            values[engines] = store.get_online_features(["item_id:vector"], {"item_id": sample}).to_dict()["vector"]
    stock, tiffin = runs["stock"], runs["tiffin"]
    return {
        "speedup": round(stock.seconds / tiffin.seconds, 2),
        "seconds": round(tiffin.seconds, 2),
        "peak_gb": round(tiffin.peak_gb, 2),
        "stock_seconds": round(stock.seconds, 2),
        "stock_peak_gb": round(stock.peak_gb, 2),
        "same_values": values["tiffin"] == values["stock"] and None not in values["tiffin"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entities", type=int, default=1_000_000)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--no-redis", action="store_true", help="Leave out the run that needs redis-server.")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_vectors(folder / "items.parquet", "item_id", options.entities, options.width)
        result = compare(folder, folder / "items.parquet", options.entities, "sqlite")
        if not options.no_redis:
            result["redis"] = compare(folder, folder / "items.parquet", options.entities, "redis")
    print(json.dumps({"entities": options.entities, "width": options.width} | result))


if __name__ == "__main__":
    main()
