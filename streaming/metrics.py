"""What the consumer tells Prometheus."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class StreamMetrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        common: dict[str, Any] = {"namespace": "tiffin_stream", "registry": self.registry}
        self.messages = Counter("messages", "Valid messages taken.", ["type"], **common)
        self.dead_letters = Counter("dead_letters", "Messages sent to the dead-letter topic.", ["reason"], **common)
        self.updates = Counter("updates", "Contexts and items written to the stores.", ["type"], **common)
        self.retries = Counter("retries", "Attempts that failed because a service was down.", **common)
        self.lag = Gauge("lag", "Messages in this consumer's partitions that it has not committed.", **common)
        self.contexts = Gauge("contexts", "Hot entries in the knowledge base.", **common)
        self.latency = Histogram("batch_seconds", "From fetching a batch to its last write.", buckets=SECONDS, **common)

    def totals(self) -> dict[str, int]:
        counters = {"messages": self.messages, "updates": self.updates, "dead_letters": self.dead_letters}
        samples = {name: next(iter(counter.collect())).samples for name, counter in counters.items()}
        return {name: int(sum(one.value for one in samples[name] if one.name.endswith("_total"))) for name in samples}
