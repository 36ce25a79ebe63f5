"""`tiffin recommend`: the best items for each (user, business) query in a file."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from tiffin.data import public_item_id, read_rows, write_rows
from tiffin.progress import say, stage
from tiffin.serving.retrieval import Retriever
from tiffin.stores import OnlineSource, VectorIndex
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

    def answer(retriever: Retriever) -> Iterator[pa.Table]:
        for _, asked in read_rows(workspace, queries, required=["user_id"]):
            found = retriever.recommend(asked, k, within_km=within_km, same_area=same_area)
            best = found["rank"].to_numpy() == 1
            tally.update(queries=len(asked), answered=best.sum(), fallbacks=np.sum(found["fallback"].to_numpy()[best]))
            yield pa.table(
                {
                    **{name: asked[name].take(found["query"]) for name in ("user_id", "business")},
                    "item_id": pa.array(map(public_item_id, found["item_id"].to_pylist()), pa.string()),
                    **{name: found[name] for name in ("rank", "score", "fallback")},
                }
            )

    with stage("Recommending"), VectorIndex(workspace, chosen) as index:
        rows = write_rows(out, answer(Retriever(chosen, OnlineSource(workspace, chosen), index)))
    if unanswered := int(tally["queries"] - tally["answered"]):
        say(f"{unanswered} of {tally['queries']} queries have no answer: their business has no open item within reach.")
    return Recommended(chosen.name, tally["queries"], rows, int(tally["fallbacks"]), unanswered)
