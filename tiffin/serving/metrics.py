"""What the service tells Prometheus. No label's value comes from a request's text."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

SECONDS = (0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.015, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)


class ServeMetrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        common: dict[str, Any] = {"namespace": "tiffin_serve", "registry": self.registry}
        self.latency = Histogram("seconds", "Time to answer.", ["endpoint", "release"], buckets=SECONDS, **common)
        self.refusals = Counter("refusals", "Requests answered with an error.", ["status"], **common)
        self.fallbacks = Counter("fallbacks", "Answers that carried each flag.", ["fallback"], **common)
        self.candidates = Counter("candidates", "Candidates ranked.", **common)
        self.uncovered = Counter("uncovered", "Candidates that lacked each group of features.", ["group"], **common)
        self.contexts = Counter("contexts", "Look-ups in the knowledge base, by what answered.", ["level"], **common)
        self.misses = Counter("misses", "Unknown contexts handed to Kafka, or not.", ["outcome"], **common)
        self.snapshot_age = Gauge("snapshot_age_seconds", "Wall clock minus the live snapshot's cutoff.", **common)
