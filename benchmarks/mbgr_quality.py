"""MBGR's retrieval beside the counter and popularity, and how far Milvus agrees with scoring every item."""

import argparse
import json
import tempfile
import tomllib
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.mbgr_tasks import CUTS, QUERY, Task, add_task_arguments
from tests.ray_cluster import ray_cluster
from tiffin import clock
from tiffin.features.mbgr_score import score_candidates
from tiffin.features.mbgr_terms import ITEMS, Askers
from tiffin.pipeline.fit import fit
from tiffin.pipeline.recommend import recommend
from tiffin.serving.retrieval import Retriever
from tiffin.stores import OnlineSource, VectorIndex, read_view
from tiffin.workspace import Space, Workspace

AGREEMENT_QUERIES = 300


def agreement(workspace: Workspace, space: Space, recommended: pd.DataFrame) -> float:
    """The share of the exhaustive top ten that retrieval returns, on a sample of known users' queries.

    They are asked one at a time, as a server asks: large batches are searched exactly, without Milvus Lite.
    """
    source, now, view = OnlineSource(workspace, space), clock.to_micros(clock.now()), read_view(space, ITEMS)
    assert view is not None
    offers = view.select(["item_id", "businesses"]).to_pandas().explode("businesses")
    asked = recommended[~recommended.fallback][QUERY].drop_duplicates()
    asked = asked.sample(min(len(asked), AGREEMENT_QUERIES), random_state=0)
    rows = pa.Table.from_pandas(asked)
    with VectorIndex(workspace, space) as index:
        retriever = Retriever(space, source, index)
        returned = {
            (user, business, item)
            for row, (user, business) in enumerate(asked.to_numpy())
            for item in retriever.recommend(rows.slice(row, 1))["item_id"].to_pylist()
        }
    best = []
    for business, queries in asked.groupby("business"):
        ids = offers.item_id[offers.businesses == business].to_numpy(object)
        items = source.lookup(ITEMS, np.full(len(ids), now), item_id=ids)
        users = queries.user_id.to_numpy(object)
        askers = Askers.look_up(source, users, queries.business.to_numpy(object), np.full(len(users), now))
        for query, user in enumerate(users):
            score = score_candidates(askers, np.full(len(ids), query), items).score
            best += [(user, business, item) for item in ids[np.argsort(-score, kind="stable")[:10]]]
    return len(returned.intersection(best)) / len(best)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_task_arguments(parser)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cut", choices=CUTS, help=Task.cut.__doc__)
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE", help="Lines of [mbgr] in tiffin.toml.")
    parser.add_argument("--ray", type=int, metavar="WORKERS", help="Train on a local Ray cluster.")
    args = parser.parse_args()

    runs = []
    with tempfile.TemporaryDirectory() as scratch, ray_cluster(args.ray) if args.ray else nullcontext() as address:
        task = Task.read(args.data, Path(scratch))
        task = task.cut(args.cut) if args.cut else task
        ray = {"address": address, "workers": args.ray} if args.ray else {}
        mbgr = tomllib.loads("\n".join(args.set))
        workspace = task.workspace(Path(scratch) / "workspace", args.timezone, mbgr=mbgr, ray=ray)
        for seed in range(args.seeds):
            space, out = fit(workspace, ["mbgr"], seed=seed), workspace.root / "recommended.parquet"
            recommend(workspace, workspace.root / "queries.parquet", out, space=space.name)
            recommended = pd.read_parquet(out)
            validation = max(space.diagnostics["mbgr"]["validation_by_epoch"], default=None)
            figures = task.figures(recommended) | {"network_validation_ndcg": validation}
            runs.append(figures | {"agreement": agreement(workspace, space, recommended)})
    result = {
        "simulated": args.data is None,
        "queries": len(task.answers),
        "mbgr": pd.DataFrame(runs).mean().to_dict(),
        "counter": task.figures(task.counted(personal=True)),
        "popular": task.figures(task.counted(personal=False)),
        "seeds": runs,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
