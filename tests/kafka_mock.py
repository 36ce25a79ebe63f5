"""librdkafka's mock cluster: the real Kafka protocol on a loopback port, with no broker to install."""

import os
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from itertools import chain

from kafka import TopicPartition
from kafka.coordinator.assignors.range import RangePartitionAssignor

from tiffin.streaming.clients import open_consumer

REAL_BROKERS = "TIFFIN_TEST_KAFKA"
"""The environment variable that points the tests at a real cluster, which must create topics on first use."""

KEEPER = """
import sys, confluent_kafka
client = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
(broker,) = client.list_topics(timeout=30).brokers.values()
print(f"{broker.host}:{broker.port}", flush=True)
sys.stdin.read()
"""


@contextmanager
def mock_cluster():
    """Yield its brokers and its process, which a test may pause or kill. It ends with its parent at the latest."""
    with subprocess.Popen([sys.executable, "-c", KEEPER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield [process.stdout.readline().decode().strip()], process
        finally:
            process.kill()


@contextmanager
def cluster():
    """Yield the brokers to test against: the real ones if any are named, else a mock."""
    if named := os.environ.get(REAL_BROKERS):
        yield named.split(",")
    else:
        with mock_cluster() as (brokers, _):
            yield brokers


def kafka_settings(brokers, **settings):
    """A `[kafka]` section with topics and a group of its own."""
    name = f"tiffin-{uuid.uuid4().hex[:12]}"
    # The mock needs its version told, and holds each rebalance for about a session, which must outlast its first 3 s.
    mock = {"api_version": [2, 3], "session_timeout_ms": 3500}
    client = {"heartbeat_interval_ms": 300} | ({"session_timeout_ms": 6000} if REAL_BROKERS in os.environ else mock)
    names = {"topic": name, "dead_letter_topic": f"{name}-dead", "group": name}
    return {"brokers": brokers, **names, **settings, "client": client | settings.get("client", {})}


class PatientAssignor(RangePartitionAssignor):
    """The mock refuses a member that asks for its partitions after the group's leader has handed them out."""

    def assign(self, *arguments):
        time.sleep(0.3)
        return super().assign(*arguments)


def patient(workspace):
    """The workspace, set up in memory for a group of several consumers. An assignor cannot be written in TOML."""
    kafka = workspace.config.kafka
    client = kafka.client | {"partition_assignment_strategy": [PatientAssignor]}
    workspace.config = workspace.config.model_copy(update={"kafka": kafka.model_copy(update={"client": client})})
    return workspace


def committed(config):
    """How many messages the group has committed."""
    with open_consumer(config) as consumer:
        partitions = eventually(lambda: consumer.partitions_for_topic(config.topic))
        return sum(consumer.committed(TopicPartition(config.topic, number)) or 0 for number in partitions)


def read_topic(config, topic, count):
    """The first `count` records of a topic, by partition and offset."""
    consumer = open_consumer(config.model_copy(update={"topic": topic, "group": None}))
    records = []

    def enough():
        records.extend(chain.from_iterable(consumer.poll(100).values()))
        return len(records) >= count

    with consumer:
        eventually(enough)
    return sorted(records, key=lambda record: (record.partition, record.offset))


def eventually(condition, seconds=60):
    """The condition's first true value. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value
