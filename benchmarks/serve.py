"""What the embedding features add to a request of 200 candidates, with 100,000 items and varied users.

The catalogue and the users are those of a trained workspace, repeated under new IDs with noise on their vectors. The
baselines are the same release's ranker without embeddings, and Feast's `get_online_features` for the same rows.
"""

import argparse
import json
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from datetime import timedelta
from itertools import cycle, takewhile
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.live_parts import Client, Running, copy_release, percentiles, scratch_workspace, timed
from tests.kafka_mock import eventually
from tests.live import query
from tiffin.data import Contexts
from tiffin.features.assemble import assemble
from tiffin.serving.requests import RankRequest
from tiffin.serving.service import Service
from tiffin.stores import OnlineSource, activate_feast, publishing_live, read_view, to_matrix, vectors, views
from tiffin.stores.history import History
from tiffin.workspace import BASE, EMBEDDING_FAMILIES, Workspace

CANDIDATES = 200
CLIENTS = 4
WARM_UP = 50

Request = dict[str, Any]


def enlarge(workspace: Workspace, copies: dict[str, int], random: np.random.Generator) -> None:
    """Publish a live snapshot that has so many `copies` of each item and user, all with new noise."""
    space = workspace.space()

    def tables() -> Iterator[tuple[str, pa.Table]]:
        for view, schema in views(space).items():
            for key in copies.keys() & set(schema.names):
                table = read_view(space, view)
                for start in range(0, copies[key], 50):
                    numbers = range(start, min(start + 50, copies[key]))
                    yield view, pa.concat_tables([_copy(table, key, number, random) for number in numbers])

    last = space.snapshots()[-1]
    until = last.data_until + timedelta(seconds=1)
    with publishing_live(workspace, space, tables(), until) as (_, servable_at):
        path = last.path.with_stem(f"{last.path.stem}-enlarged")
        last.model_copy(update={"data_until": until, "servable_at": servable_at, "path": path}).save()
    activate_feast(workspace, space)


def _copy(table: pa.Table, key: str, number: int, random: np.random.Generator) -> pa.Table:
    changed = {key: pa.array([_name(name, number) for name in table[key].to_pylist()])}
    for name in {"vector", "bid"} & set(table.column_names):
        values = to_matrix(table[name])
        changed[name] = vectors(values * random.normal(1, 0.05, values.shape))
    return pa.table([changed.get(name, table[name]) for name in table.column_names], table.schema)


def _name(name: str, copy: int) -> str:
    return f"{name}~{copy}" if copy else name


def make_requests(
    workspace: Workspace, copies: dict[str, int], count: int, random: np.random.Generator
) -> list[Request]:
    """Logged users, places and weather, each with random candidates of the logged business."""
    offers = query(workspace, "select business, list(item_id order by item_id) as ids from offers group by 1")
    offered = {row["business"]: row["ids"] for row in offers}
    logged = query(workspace, "select distinct user_id, business, area_id, lat, lon, weather from clicks order by all")
    requests = []
    for row in (logged[at] for at in random.integers(len(logged), size=count)):
        ids = offered[row["business"]]
        drawn = random.integers([len(ids), copies["item_id"]], size=(CANDIDATES, 2)).tolist()
        user_id = _name(row["user_id"], int(random.integers(copies["user_id"])))
        requests.append(row | {"user_id": user_id, "item_ids": [_name(ids[at], copy) for at, copy in drawn]})
    return requests


def in_process(workspace: Workspace, requests: list[Request]) -> dict[str, float]:
    """The two rankers take turns, on different requests so that neither finds its rows in the processor's cache."""
    release = workspace.release()
    copy_release(workspace, "plain", BASE)
    with Service(workspace) as service:
        assert not any(item["fallbacks"] for item in service.rank(requests[0])["items"])
        pairs = [
            (timed(service.rank, one | {"release": release.name}), timed(service.rank, other | {"release": "plain"}))
            for one, other in zip(requests, reversed(requests), strict=True)
        ]
    full, base = zip(*pairs[WARM_UP:], strict=True)
    figures = percentiles("rank", list(full)) | percentiles("plain", list(base))
    return {
        f"added_{p}_ms": round(figures[f"rank_{p}_ms"] - figures[f"plain_{p}_ms"], 3) for p in ("p99", "p50")
    } | figures


class Recording(OnlineSource):
    """Notes the look-ups that the features make."""

    calls: list[tuple[str, Any, dict[str, Any]]]

    def lookup(self, view: str, times: Any, **keys: Any) -> Any:
        self.calls.append((view, times, keys))
        return super().lookup(view, times, **keys)

    def fetch(self, view: str, times: Any, keys: dict[str, Any]) -> list[Any]:
        """With each column gathered and each list decoded, which a look-up alone leaves until they are used."""
        found = super().lookup(view, times, **keys)
        return [*map(found.take, found.columns), *found.lists.values()]


def reads(workspace: Workspace, requests: list[Request]) -> dict[str, float]:
    """One request's embedding rows. Feast is asked for each distinct key once, and its reply is left unconverted."""
    from feast import FeatureStore

    space, contexts, feast = workspace.space(), Contexts(workspace), FeatureStore(workspace.feature_repo)
    histories = {view: History(space, view) for view in views(space)}
    names = {view: [f"{history.name}:{name}" for name in history.features] for view, history in histories.items()}
    with Recording(workspace, space) as source:
        wanted = []
        for request in requests:
            source.calls = []
            assemble(RankRequest.read(request, {}).batch(contexts), source, EMBEDDING_FAMILIES)
            wanted.append(source.calls)
        ours = [sum(timed(source.fetch, *call) for call in calls) for calls in wanted]
    stock = [
        sum(timed(feast.get_online_features, names[view], _entities(keys)) for view, _, keys in calls)
        for calls in wanted
    ]
    speedup = round(float(np.median(stock) / np.median(ours)), 1)
    return {"read_speedup": speedup} | percentiles("read", ours[1:]) | percentiles("feast_read", stock[1:])


def _entities(keys: dict[str, Any]) -> list[dict[str, str]]:
    distinct = dict.fromkeys(zip(*keys.values(), strict=True))
    return [dict(zip(keys, (value or "" for value in values), strict=True)) for values in distinct]


def over_http(workspace: Workspace, requests: list[Request]) -> dict[str, float]:
    """Latency with one caller, and throughput with several. The callers share the server's cores."""
    bodies = [json.dumps(request).encode() for request in requests]

    def ask(client: Client, some: list[bytes]) -> list[float]:
        return [timed(client.call, "/v1/rank", body) for body in some]

    with Running(workspace, "serve", "--port", "0") as server, ThreadPoolExecutor(CLIENTS) as pool:
        latencies = ask(server.connect(), bodies)[WARM_UP:]
        shares = [bodies[number::CLIENTS] for number in range(CLIENTS)]
        seconds = timed(lambda: list(pool.map(ask, [server.connect() for _ in shares], shares)))
        live, client = workspace.live().name, server.connect()
        load = [pool.submit(ask, server.connect(), share[:500]) for share in shares]
        switches = {
            name: round(timed(switch, workspace, client, promotions, requests[0]), 2)
            for name, promotions in (("promote_s", [live, "plain"]), ("rollback_s", [live]))
        }
        failed = sum(caller.exception() is not None for caller in load)
        refreshing = through_a_refresh(workspace, server.connect(), bodies)
    figures = {"requests_per_s": round(len(bodies) / seconds), **switches, "failed_callers": failed}
    return percentiles("http", latencies) | figures | refreshing


def through_a_refresh(workspace: Workspace, client: Client, bodies: list[bytes]) -> dict[str, float]:
    """One caller's latency while another process changes every item's and user's vectors."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        refresh = pool.submit(enlarge, workspace, {"item_id": 1, "user_id": 1}, np.random.default_rng(1))
        meanwhile = takewhile(lambda _: not refresh.done(), cycle(bodies))
        latencies = [timed(client.call, "/v1/rank", body) for body in meanwhile]
        refresh.result()
    return percentiles("refreshing", latencies) | {"refreshing_max_ms": round(1000 * max(latencies))}


def switch(workspace: Workspace, client: Client, promotions: list[str], request: Request) -> None:
    """Move the pointer, and wait for an answer from the release that it names."""
    workspace.set_promotions(promotions)
    eventually(lambda: client.ask("rank", request)["release"] == promotions[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workspace", type=Path, help="One that `tiffin run` has left. It is not changed.")
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--users", type=int, default=20_000)
    parser.add_argument("--requests", type=int, default=3000)
    options, random = parser.parse_args(), np.random.default_rng(0)
    with scratch_workspace(options.workspace) as workspace:
        (have,) = query(
            workspace, "select (select count(*) from items) item_id, count(distinct user_id) user_id from clicks"
        )
        copies = {
            key: -(-size // have[key]) for key, size in {"item_id": options.items, "user_id": options.users}.items()
        }
        enlarge(workspace, copies, random)
        requests = make_requests(workspace, copies, options.requests + WARM_UP, random)
        figures = in_process(workspace, requests) | reads(workspace, requests[:200]) | over_http(workspace, requests)
    sizes = {"items": have["item_id"] * copies["item_id"], "users": have["user_id"] * copies["user_id"]}
    print(json.dumps(figures | sizes | {"candidates": CANDIDATES, "requests": options.requests}))


if __name__ == "__main__":
    main()
