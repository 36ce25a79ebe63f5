"""A workspace's life, from `init` to `prune`, with each step timed."""

import json
import statistics
import subprocess
import sys
import time
from dataclasses import astuple, dataclass
from pathlib import Path

import pandas as pd

from benchmarks.live_parts import Running, copy_release, timed
from benchmarks.measure import FEAST, TIFFIN
from tests.kafka_mock import eventually, kafka_settings, mock_cluster
from tests.live import configured
from tiffin.data import DAYPARTS
from tiffin.examples import takeout
from tiffin.workspace import Workspace

DAYS = 38
LATE_SHARE = 0.03
"""Of the events. They arrive after `run`, so that `refresh` has work to do."""
REQUESTS = 200
CANDIDATES = 200

# A child's peak memory starts at its parent's, so commands are started from a process that has imported nothing.
LAUNCHER = """
import os, sys
from benchmarks.measure import measure
measured, times = measure(sys.argv[2:], cwd=sys.argv[1]), os.times()
print(measured.seconds, measured.peak_gb, times.children_user + times.children_system)
"""


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_gb: float | None = None
    """An endpoint's is under `serve`."""
    cpu_seconds: float | None = None


class Tour:
    """`run` fits every family once. `fit` repeats only MBGR, and `train-ranker` goes on from `run`'s ranker."""

    def __init__(self, folder: Path) -> None:
        self.timings: dict[str, Timing] = {}
        self.events = 0
        self._folder, self._root, self._data = folder, folder / "workspace", folder / "data"

    def take(self, seed: int, users: int, stores: int) -> None:
        self._folder.mkdir(parents=True)
        takeout.simulate(self._data, seed, users, stores, DAYS)
        events = pd.read_parquet(self._data / "events.parquet")
        self.events = len(events)
        self._first_day(events)
        self._files(events)
        with mock_cluster() as (brokers, _):
            workspace = configured(Workspace(self._root), kafka=kafka_settings(brokers))
            self._stream(workspace, events)
            self._serve(workspace, events)
        self._upkeep(events)

    def _first_day(self, events: pd.DataFrame) -> None:
        on_time, log = round(len(events) * (1 - LATE_SHARE)), self._data / "log"
        log.mkdir()
        events[:on_time].to_parquet(log / "first.parquet", index=False)
        tables = [f"--{name}={self._data / name}.csv" for name in ("items", "users", "weather")]
        self._time("--help", TIFFIN, "--help")
        self._time("example takeout", TIFFIN, "example", "takeout", "example")
        self._time("init", TIFFIN, "init", self._root, "--events", log, *tables, "--timezone", takeout.TIMEZONE)
        self._tiffin("check")
        self._tiffin("run")
        self._tiffin("report")
        events[on_time:].to_parquet(log / "late.parquet", index=False)
        self._tiffin("refresh")
        self._tiffin("status")
        self._time("feast apply", FEAST, "-c", self._root / "feature_repo", "apply")
        window = "2000-01-01T00:00:00", "2100-01-01T00:00:00"
        self._time("feast materialize", FEAST, "-c", self._root / "feature_repo", "materialize", *window)

    def _files(self, events: pd.DataFrame) -> None:
        """The later half of the log, which has features, and a query for each user and business."""
        rows, queries = self._data / "rows.parquet", self._data / "all_queries.csv"
        events.loc[len(events) // 2 :, :"lon"].to_parquet(rows, index=False)
        events[["user_id", "business"]].drop_duplicates().to_csv(queries, index=False)
        self._tiffin("training-set", "--rows", rows, "--out", "training.parquet")
        self._tiffin("score", "--requests", rows, "--out", "scores.parquet")
        self._tiffin("recommend", "--queries", queries, "--out", "recommended.parquet")

    def _stream(self, workspace: Workspace, events: pd.DataFrame) -> None:
        """From the consumer's start until it has applied new weather in every area and every tenth store's price."""
        contexts = [
            {"type": "context", "area_id": area, "daypart": daypart, "day_type": "weekday", "weather": "hail"}
            for area in events.area_id.unique()
            for daypart in DAYPARTS
        ]
        stores = [{"type": "item", "item_id": item, "price": 25.0} for item in events.item_id.unique()[::10]]
        messages = self._data / "messages.jsonl"
        messages.write_text("".join(json.dumps({"version": 1} | message) + "\n" for message in contexts + stores))
        self._tiffin("send", messages)
        started = time.perf_counter()
        with Running(workspace, "stream") as running:
            consumer = running.connect()
            for kind, sent in (("context", contexts), ("item", stores)):
                sample = f'tiffin_stream_messages_total{{type="{kind}"}}'
                eventually(lambda sample=sample, sent=sent: consumer.metric(sample) >= len(sent), seconds=600)
            seconds = time.perf_counter() - started
        self._record("stream", Timing(seconds, running.peak_gb))

    def _serve(self, workspace: Workspace, events: pd.DataFrame) -> None:
        """`serve` is the time until its first answer."""
        asked = events.sample(REQUESTS, random_state=0)[["user_id", "business", "area_id"]].to_dict("records")
        offered = events.item_id.sample(CANDIDATES, random_state=0).tolist()
        bodies = {
            "POST /v1/rank": [json.dumps(one | {"business": None, "item_ids": offered}).encode() for one in asked],
            "POST /v1/recommend": [json.dumps(one).encode() for one in asked],
            "GET /healthz": [None] * REQUESTS,
            "GET /metrics": [None] * REQUESTS,
        }
        started = time.perf_counter()
        with Running(workspace, "serve", "--port", "0") as running:
            client = running.connect()
            client.call("/v1/rank", bodies["POST /v1/rank"][0])
            seconds = time.perf_counter() - started
            for endpoint, some in bodies.items():
                latencies = [timed(client.call, endpoint.split()[1], body) for body in some]
                self._record(endpoint, Timing(statistics.median(latencies)))
        self._record("serve", Timing(seconds, running.peak_gb))

    def _upkeep(self, events: pd.DataFrame) -> None:
        # A copy of the live release goes through the whole replay, and cannot lose it.
        copy_release(Workspace(self._root), "copy")
        self._tiffin("promote", "copy")
        self._tiffin("rollback")
        self._tiffin("train-ranker --continue")
        self._tiffin("fit --only mbgr")
        self._tiffin("erase", "--user", events.user_id.mode()[0])
        self._tiffin("prune")

    def _tiffin(self, step: str, *arguments: str | Path) -> None:
        self._time(step, TIFFIN, *step.split(), *arguments, "-C", self._root)

    def _time(self, step: str, *command: str | Path) -> None:
        said = subprocess.check_output([sys.executable, "-c", LAUNCHER, self._folder, *command])
        self._record(step, Timing(*map(float, said.split())))

    def _record(self, step: str, timing: Timing) -> None:
        self.timings[step] = Timing(*(value and round(value, 5) for value in astuple(timing)))
        print(f"{self._folder.name}, {step}: {self.timings[step]}", file=sys.stderr, flush=True)
