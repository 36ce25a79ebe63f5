"""A miss becomes a hit, and a store opens and closes, with the real commands and a mock Kafka broker.

It works on a temporary copy, so the workspace stays as it was.
"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.live_parts import Client, Running, scratch_workspace
from tests.kafka_mock import eventually, kafka_settings, mock_cluster
from tests.live import configured, query
from tiffin.errors import TiffinError
from tiffin.streaming import ItemMessage, Publisher
from tiffin.workspace import Workspace


def waited(condition: Callable[[], object]) -> str:
    started = time.perf_counter()
    eventually(condition, seconds=300)
    return f"{time.perf_counter() - started:.1f} s later"


def show_a_miss(server: Client, request: dict[str, object]) -> None:
    def describe(reply: dict) -> str:
        best = reply["items"][0]
        return (
            f'context "{reply["context"]}", fallbacks {reply["fallbacks"]}, best {best["item_id"]} ({best["ctr"]:.4f})'
        )

    request = request | {"weather": "volcanic ash"}
    print("\nA request in weather that the log has never seen (volcanic ash):")
    print(f"  miss: {describe(server.ask('rank', request))}")
    print("  The server has answered from a coarser entry, and sent the context to Kafka.")
    later = waited(lambda: server.ask("rank", request)["context"] == "exact")
    print(f"  hit, {later}: {describe(server.ask('rank', request))}")


def show_a_store(server: Client, publisher: Publisher, user_id: str, like: dict[str, object]) -> None:
    def recommended() -> bool:
        reply = server.ask("recommend", {"user_id": user_id, "business": like["business"], "k": 1000})
        return "just-opened" in [item["item_id"] for item in reply["items"]]

    print(f"\nA store opens in {like['business']}:")
    publisher.send([ItemMessage(item_id="just-opened", name="The New Place", **like)])
    print(f"  recommended, {waited(recommended)}")
    publisher.send([ItemMessage(item_id="just-opened", closed=True)])
    print(f"  closed, and no longer recommended, {waited(lambda: not recommended())}")


def demo(source: Path) -> None:
    Workspace(source).release()
    with scratch_workspace(source) as workspace, mock_cluster() as (brokers, _):
        workspace = configured(workspace, kafka=kafka_settings(brokers))
        (click,) = query(workspace, "select user_id, business, area_id from clicks order by timestamp desc, 1 limit 1")
        items = query(workspace, "select item_id, business, category, lat, lon from items order by item_id")
        items = [item for item in items if item["business"] == click["business"]][:20]
        item_ids = [item.pop("item_id") for item in items]
        print("Starting `tiffin serve` and `tiffin stream` ...", flush=True)
        with (
            Running(workspace, "serve", "--port", "0") as serving,
            Running(workspace, "stream") as streaming,
            Publisher(workspace.config.kafka) as publisher,
        ):
            server, consumer = serving.connect(), streaming.connect()
            # A message that changes nothing shows when the consumer has joined its group.
            publisher.send([ItemMessage(item_id=item_ids[0])])
            eventually(lambda: consumer.metric('tiffin_stream_messages_total{type="item"}'), seconds=300)
            show_a_miss(server, click | {"item_ids": item_ids})
            show_a_store(server, publisher, click["user_id"], items[0])
        if status := serving.process.returncode or streaming.process.returncode:
            sys.exit(f"A command ended with status {status}.")
        if workspace.config.simulated:
            print("\nThe data is simulated. Its log ended long ago, which is why the snapshot is flagged as stale.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path, nargs="?", default=Path("demo"), help="One that `make demo` has left.")
    try:
        demo(parser.parse_args().workspace)
    except TiffinError as error:
        sys.exit(f"error: {error}")
