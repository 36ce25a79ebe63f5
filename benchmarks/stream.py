"""How soon a new context is servable, and how many messages a second the consumer takes when contexts are known.

`tiffin stream` runs with the workspace's own models. The baseline for throughput is a plain consumer that asks Feast's
`get_online_features`, message by message, whether the context is known.
"""

import argparse
import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import confluent_kafka
import numpy as np

from benchmarks.live_parts import Client, Running, percentiles, scratch_workspace
from tests.kafka_mock import cluster, eventually, kafka_settings
from tests.live import configured, query
from tiffin import clock
from tiffin.data import DAY_TYPES, DAYPARTS
from tiffin.features.dce_contexts import CONTEXTS, Context, context_id, exact_context
from tiffin.stores import OnlineSource, read_view
from tiffin.stores.history import History
from tiffin.streaming import ContextMessage, ItemMessage, Publisher
from tiffin.streaming.clients import open_consumer
from tiffin.streaming.messages import encode
from tiffin.workspace import Workspace

RATE = 5
WEATHERS = ("rain", "sunny", "heavy snow", "light drizzle", "hail", "dense fog", "sandstorm")
FACTS = (None, "A street festival has closed the main road.", None, "Deliveries take 25 minutes longer than usual.")


def new_contexts(known: list[Context], count: int) -> list[ContextMessage]:
    """The log's areas and a new one, in weather that it has seen or not. Half come with facts."""
    areas = [*sorted({context.area_id or "" for context in known} - {""}), "new town"]
    every = itertools.starmap(Context, itertools.product(areas, DAYPARTS, DAY_TYPES, WEATHERS, [None, "Harvest Day"]))
    unknown = sorted(set(every) - set(known), key=context_id)
    chosen = (unknown[at] for at in np.random.default_rng(0).permutation(len(unknown))[:count])
    return [ContextMessage(**one._asdict(), facts=facts) for one, facts in zip(chosen, itertools.cycle(FACTS))]


def servable(source: OnlineSource, view: str, **keys: list[str]) -> list[bool]:
    ((name, values),) = keys.items()
    times = np.full(len(values), clock.to_micros(clock.now()))
    return (~source.lookup(view, times, **{name: np.array(values, object)}).missing).tolist()


def freshness(publisher: Publisher, source: OnlineSource, messages: list[ContextMessage]) -> list[float]:
    """Seconds from when each message was due to be sent until a serving process's source has its entry."""
    started = time.perf_counter()
    due = {context_id(message.subject): started + number / RATE for number, message in enumerate(messages)}

    def send() -> None:
        for message, instant in zip(messages, list(due.values()), strict=True):
            time.sleep(max(instant - time.perf_counter(), 0))
            publisher.send([message])

    waited: dict[str, float] = {}

    def all_seen() -> bool:
        keys = [key for key in due if key not in waited]
        for key in itertools.compress(keys, servable(source, CONTEXTS, context_id=keys)):
            waited[key] = time.perf_counter() - due[key]
        return len(waited) == len(due)

    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send)
        eventually(all_seen, seconds=300 + len(messages) / RATE)
        sending.result()
    return list(waited.values())


def new_store(workspace: Workspace, publisher: Publisher, consumer: Client) -> float:
    """Seconds until every view and Milvus have a store that was not there."""
    (like,) = query(workspace, "select business, category, lat, lon from items order by item_id limit 1")
    started = time.perf_counter()
    publisher.send([ItemMessage(item_id="just opened", name="The New Place", **like)])
    eventually(lambda: consumer.metric('tiffin_stream_updates_total{type="item"}'))
    return time.perf_counter() - started


def throughput(workspace: Workspace, consumer: Client, known: list[Context], count: int) -> float:
    """From the first message sent until the last has been applied. librdkafka sends, as it keeps ahead."""
    config, sample = workspace.config.kafka, 'tiffin_stream_messages_total{type="context"}'
    payloads = [encode(ContextMessage(**context._asdict())) for context in known]
    producer = confluent_kafka.Producer({"bootstrap.servers": ",".join(config.brokers), "log_level": 0})
    before, started = consumer.metric(sample), time.perf_counter()
    for number, payload in zip(range(count), itertools.cycle(payloads)):
        producer.produce(config.topic, payload, str(number % len(payloads)))
    producer.flush()
    eventually(lambda: consumer.metric(sample) >= before + count, seconds=300)
    return count / (time.perf_counter() - started)


def stock_throughput(workspace: Workspace, count: int) -> float:
    from feast import FeatureStore

    feast, feature = FeatureStore(workspace.feature_repo), f"{History(workspace.space(), CONTEXTS).name}:origin"
    with open_consumer(workspace.config.kafka.model_copy(update={"group": None})) as consumer:
        for number, record in enumerate(itertools.islice(consumer, count + 1)):
            fields = json.loads(record.value)
            key = context_id(Context(*map(fields.get, Context._fields)))
            feast.get_online_features([feature], [{"context_id": key}]).to_dict()
            if number == 0:
                started = time.perf_counter()
    return count / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workspace", type=Path, help="One that `tiffin run` has left. It is not changed.")
    parser.add_argument("--contexts", type=int, default=300)
    parser.add_argument("--messages", type=int, default=80_000)
    options = parser.parse_args()
    with scratch_workspace(options.workspace) as workspace, cluster() as brokers:
        workspace = configured(workspace, kafka=kafka_settings(brokers))
        space = workspace.space()
        keys = read_view(space, CONTEXTS)["context_id"].to_pylist()
        known = [exact_context(key) for key in keys if json.loads(key)[0] == "exact"]
        first, *messages = new_contexts(known, options.contexts + 1)
        with (
            Running(workspace, "stream") as running,
            Publisher(workspace.config.kafka) as publisher,
            OnlineSource(workspace, space) as source,
        ):
            consumer = running.connect()
            freshness(publisher, source, [first])  # Until the consumer has joined its group.
            figures = percentiles("fresh", freshness(publisher, source, messages), "s")
            figures["new_store_s"] = round(new_store(workspace, publisher, consumer), 2)
            figures["messages_per_s"] = round(throughput(workspace, consumer, known, options.messages))
        figures["stock_messages_per_s"] = round(stock_throughput(workspace, min(options.messages, 2000)))
    print(json.dumps(figures | {"contexts": len(messages), "model": space.config.models.language}))


if __name__ == "__main__":
    main()
