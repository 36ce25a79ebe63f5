"""Ranking and recommending for single requests. The HTTP endpoints take and give the same dictionaries."""

import time
from collections.abc import Mapping
from typing import Any, Self, cast

import numpy as np

from tiffin import clock
from tiffin.arrays import Floats
from tiffin.data import public_item_id
from tiffin.errors import TiffinError
from tiffin.features.assemble import assemble
from tiffin.features.batch import Features, Requests
from tiffin.features.dce_contexts import LEVELS, Context
from tiffin.ranker_tf.serving import use_one_thread
from tiffin.serving.following import Catalogue, Follower
from tiffin.serving.metrics import ServeMetrics
from tiffin.serving.misses import MissReporter
from tiffin.serving.outages import Reader
from tiffin.serving.releases import Loaded, Releases
from tiffin.serving.requests import Asked, RankRequest, RecommendRequest
from tiffin.serving.retrieval import MAX_K, Retriever
from tiffin.stores import VectorIndex
from tiffin.workspace import Workspace

Reply = dict[str, Any]


class Service:
    """`with Service(workspace) as service: service.rank({"user_id": "7", "item_ids": ["a", "b"]})`

    Thread-safe. It follows promotions, refreshes and hot updates by itself. A faulty request raises TiffinError.
    """

    def __init__(self, workspace: Workspace) -> None:
        use_one_thread()
        self._config, self.metrics = workspace.config, ServeMetrics()
        self._misses = MissReporter(self._config.kafka, self.metrics) if self._config.kafka.brokers else None
        self._releases, self._catalogue = Releases(workspace), Catalogue(workspace)
        self._followers = [Follower(self._releases.follow), Follower(self._catalogue.follow)]
        self._preparer = Follower(self._releases.prepare)
        self.metrics.snapshot_age.set_function(lambda: _age(self._releases.live, _now(), _now()) or 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for follower in (*self._followers, self._preparer):
            follower.close()
        if self._misses:
            self._misses.close()
        self._releases.close()

    def health(self) -> Reply:
        live, behind = self._releases.live, any(follower.trouble for follower in self._followers)
        return {"status": "behind" if behind else "ok", "release": live.name, "space": live.stores.space.name}

    def rank(self, request: Mapping[str, Any]) -> Reply:
        """`items` has one entry for each of `item_ids`, best first: by eCPM if there are bids, else by CTR."""
        started, asked = time.perf_counter(), RankRequest.read(request, self._config.events.columns)
        loaded = self._releases.get(asked.release)
        if loaded.scorer is None:
            raise TiffinError("The workspace has no release to rank with. Run `tiffin run` or `tiffin train-ranker`.")
        batch, reader = asked.batch(self._catalogue.contexts), Reader(loaded.stores)
        features = assemble(batch, reader, loaded.scorer.families)
        items = self._ranked(asked, loaded.scorer.predict(batch, features), features)

        level = self._context_level(batch.requests, features)
        fallbacks = [name for name, flag in _flags(features.request).items() if flag[0]]
        fallbacks += ["coarser_context"] if level in LEVELS and level != "exact" else []
        instant = int(batch.requests.timestamp[0])
        reply = self._reply(asked, loaded, reader, _age(loaded, instant, instant), fallbacks)
        self.metrics.latency.labels("rank", loaded.name).observe(time.perf_counter() - started)
        return reply | {"context": level, "items": items}

    def recommend(self, request: Mapping[str, Any]) -> Reply:
        """The `k` best open items of a business, by the newest features."""
        started, asked = time.perf_counter(), RecommendRequest.read(request, self._config.events.columns)
        loaded, closed = self._releases.get(asked.release), self._catalogue.closed
        query, reader = asked.describe(self._catalogue.contexts), Reader(loaded.stores)
        retriever = Retriever(loaded.stores.space, reader, cast(VectorIndex, reader), loaded.stores.nearby)

        # A space learns of a closure from the consumer, which comes to it only after a promotion or a rollback.
        for k in (asked.k, min(asked.k + len(closed), MAX_K)):
            found = retriever.recommend(query, k, within_km=asked.within_km, same_area=asked.same_area).to_pylist()
            best = [row for row in found if row["item_id"] not in closed]
            if len(best) == len(found):
                break
        items = [
            {"item_id": public_item_id(row["item_id"]), "rank": rank, "score": row["score"]}
            for rank, row in enumerate(best[: asked.k], 1)
        ]
        fallbacks = ["no_items"] if not best else ["popular_items"] if best[0]["fallback"] else []
        reply = self._reply(asked, loaded, reader, _age(loaded, query["timestamp"][0].value, _now()), fallbacks)
        self.metrics.latency.labels("recommend", loaded.name or "").observe(time.perf_counter() - started)
        return reply | {"items": items}

    def _ranked(self, asked: RankRequest, scores: dict[str, Floats], features: Features) -> list[Reply]:
        count = len(asked.item_ids)
        scores = {name: values[:count] for name, values in scores.items()}
        if asked.bids is not None:
            scores["ecpm"] = 1000 * np.array(asked.bids) * scores["ctr"]
        items: list[Reply] = [{"item_id": id_, "index": at, "fallbacks": []} for at, id_ in enumerate(asked.item_ids)]
        for name, values in scores.items():
            for item, value in zip(items, values.tolist(), strict=True):
                item[name] = value
        self.metrics.candidates.inc(count)
        for name, flags in _flags(features.candidate).items():
            if lacking := np.flatnonzero(flags[:count]).tolist():
                self.metrics.uncovered.labels(name.removesuffix("_missing")).inc(len(lacking))
            for index in lacking:
                items[index]["fallbacks"].append(name)
        return [items[index] for index in np.argsort(-scores.get("ecpm", scores["ctr"]), kind="stable").tolist()]

    def _context_level(self, requests: Requests, features: Features) -> str | None:
        """Which entry of the knowledge base answered. Any but the exact one is a miss, and is reported."""
        if "dce_context_level" not in features.request:
            return None
        flags = features.request["dce_context_level"][0]
        level = list(LEVELS)[flags.argmax()] if flags.any() else "missing"
        self.metrics.contexts.labels(level).inc()
        if level != "exact" and self._misses:
            self._misses.report(Context(*(getattr(requests, field)[0] for field in Context._fields)))
        return level

    def _reply(self, asked: Asked, loaded: Loaded, reader: Reader, age: float | None, fallbacks: list[str]) -> Reply:
        fallbacks += [f"{store}_unreachable" for store in sorted(reader.down)]
        if age is None or age > self._config.serve.stale_hours * 3600:
            fallbacks.append("no_snapshot" if age is None else "stale_snapshot")
        for fallback in fallbacks:
            self.metrics.fallbacks.labels(fallback).inc()
        return {
            "release": loaded.name,
            "space": loaded.stores.space.name,
            "simulated": self._config.simulated,
            "snapshot_age_seconds": age,
            "fallbacks": fallbacks,
            "request_id": asked.request_id,
            "ignored": list(asked.model_extra or ()),
        }


def _flags(features: dict[str, Floats]) -> dict[str, Floats]:
    """A request without a temperature is not a fallback."""
    return {name: flags for name, flags in features.items() if name.endswith("_missing") and "temperature" not in name}


def _age(loaded: Loaded, clock_time: int, read_at: int) -> float | None:
    """Seconds from the cutoff of the snapshot in force at `read_at` to `clock_time`."""
    (until,) = loaded.stores.source.data_until(np.array([read_at])).tolist()
    return None if until < 0 else max(clock_time - until, 0) / clock.SECOND


def _now() -> int:
    return clock.to_micros(clock.now())
