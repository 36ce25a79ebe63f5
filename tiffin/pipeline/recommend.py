"""`tiffin recommend`: the best items for each (user, business) query in a file."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from tiffin.data import public_item_id, read_rows, write_rows
from tiffin.features.mbgr_terms import BUSINESSES
from tiffin.progress import say, stage
from tiffin.serving.retrieval import Retriever
from tiffin.stores import OnlineSource, VectorIndex, read_view
from tiffin.workspace import Workspace


@dataclass(frozen=True)
class Recommended:
    space: str
    queries: int
    rows: int
    fallbacks: int
    """Queries of users without clicks, answered with popular items."""
    unanswered: int
    """Queries whose business has no open item within reach."""


def recommend(
    workspace: Workspace,
    queries: Path,
    out: Path,
    k: int = 10,
    *,
    space: str | None = None,
    within_km: float | None = None,
    same_area: bool = False,
) -> Recommended:
    """Write `user_id`, `business`, `item_id`, `rank`, `score` and `fallback`, in the order of the queries."""
    chosen = workspace.space(space)
    tally: Counter[str] = Counter()
    unanswered: Counter[str] = Counter()
    businesses = read_view(chosen, BUSINESSES)
    required = ["user_id", "business"] if businesses and len(businesses) > 1 else ["user_id"]

    def answer(retriever: Retriever) -> Iterator[pa.Table]:
        for _, asked in read_rows(workspace, queries, required):
            found = retriever.recommend(asked, k, within_km=within_km, same_area=same_area)
            best = found.filter(found["rank"].to_numpy() == 1)
            tally.update(queries=len(asked), fallbacks=int(best["fallback"].to_numpy().sum()))
            unanswered.update(np.delete(asked["business"].to_numpy(), best["query"].to_numpy()))
            yield pa.table(
                {
                    **{name: asked[name].take(found["query"]) for name in ("user_id", "business")},
                    "item_id": pa.array(map(public_item_id, found["item_id"].to_pylist()), pa.string()),
                    **{name: found[name] for name in ("rank", "score", "fallback")},
                }
            )

    with stage("Recommending"), VectorIndex(workspace, chosen) as index:
        rows = write_rows(out, answer(Retriever(chosen, OnlineSource(workspace, chosen), index)))
    for business, count in unanswered.most_common(5):
        say(f'Business "{business}" has no open item within reach of {count} of the queries, which have no rows.')
    return Recommended(chosen.name, tally["queries"], rows, tally["fallbacks"], unanswered.total())
