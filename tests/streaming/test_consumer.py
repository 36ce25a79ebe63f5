"""The consumer's side of Kafka, with a list where the stores would be."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from threading import Event

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.kafka_mock import committed, eventually, kafka_settings, mock_cluster, read_topic
from tiffin import clock
from tiffin.config.live import KafkaConfig
from tiffin.errors import TiffinError
from tiffin.stores import Unreachable
from tiffin.streaming import ContextMessage, ItemMessage, Publisher
from tiffin.streaming.clients import open_producer
from tiffin.streaming.consumer import Consumer
from tiffin.streaming.messages import MAX_BYTES
from tiffin.streaming.metrics import StreamMetrics


class Notebook:
    """`before` runs ahead of each batch that has messages."""

    def __init__(self, before=lambda: None):
        self.messages, self.before = [], before
        self.metrics, self.stop = StreamMetrics(), Event()

    def admit(self, message):
        return message

    def apply(self, messages):
        if messages:
            self.before()
        self.messages += messages

    def ids(self):
        return sorted(message.item_id for message in self.messages)

    def metric(self, name, **labels):
        return self.metrics.registry.get_sample_value(f"tiffin_stream_{name}", labels)


@contextmanager
def consuming(config, notebook):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(Consumer(config, notebook, notebook.metrics, notebook.stop).run)
        try:
            yield notebook
        finally:
            notebook.stop.set()
            running.result()


def send_items(config, *item_ids):
    with Publisher(config) as publisher:
        publisher.send(ItemMessage(item_id=item_id, closed=True) for item_id in item_ids)


@pytest.fixture
def config(brokers):
    return KafkaConfig(**kafka_settings(brokers))


def test_any_ids_and_text_cross_kafka_unchanged(config):
    ids = st.text(
        st.characters(codec="utf-8", exclude_characters="\x00\x1f"), min_size=1, max_size=40
    ) | st.sampled_from(["007", "9223372036854775809", " 7 ", "null", "a\"b'c\\", "寿司🍣"])
    send_items(config, "first")
    with consuming(config, Notebook()) as notebook, Publisher(config) as publisher:
        eventually(lambda: notebook.messages)

        @given(ids, ids, st.text(max_size=200))
        def crosses(item_id, area_id, text):
            sent = {
                ItemMessage(item_id=item_id, business=area_id, name=text, sent_at=clock.now()),
                ContextMessage(area_id=area_id, daypart="lunch", day_type="weekday", facts=text, sent_at=clock.now()),
            }
            publisher.send(sent)
            eventually(lambda: sent <= set(notebook.messages))

        crosses()


def test_bad_messages_become_dead_letters_with_their_reasons_and_block_nothing(config):
    tomorrow = clock.now() + timedelta(days=1)
    bad = {
        b"\xff\xfe not json": "undecodable: Invalid JSON",
        b"": "undecodable: Invalid JSON",
        b'{"type": "item", "version": 2, "item_id": "a"}': "undecodable: item.version",
        b'{"type": "item", "item_id": "a", "user_id": "u"}': "undecodable: item.user_id",
        b"x" * (MAX_BYTES + 1): "oversized",
        json.dumps({"type": "item", "item_id": "a", "sent_at": tomorrow.isoformat()}).encode(): "future-dated: sent_at",
    }
    ahead = b'{"type": "item", "item_id": "ahead"}'
    with open_producer(config) as producer:
        for payload in (*bad, b'{"type": "item", "item_id": "good"}'):
            producer.send(config.topic, payload, b"one partition")
        producer.send(config.topic, ahead, b"one partition", timestamp_ms=int(tomorrow.timestamp() * 1000))
    with consuming(config, Notebook()) as notebook:
        letters = read_topic(config, config.dead_letter_topic, len(bad) + 1)

    reasons = {letter.value: dict(letter.headers)["reason"].decode() for letter in letters}
    for payload, reason in (bad | {ahead: "future-dated: the Kafka record"}).items():
        assert reasons[payload[:MAX_BYTES]].startswith(reason)
    assert notebook.ids() == ["good"]
    assert notebook.metric("dead_letters_total", reason="undecodable") == 4
    assert committed(config) == len(bad) + 2


def test_a_batch_is_retried_through_an_outage_and_committed_only_once_written(config):
    back = Event()

    def store():
        if not back.is_set():
            raise Unreachable("Redis is down")

    send_items(config, "a", "b", "c")
    with consuming(config, Notebook(store)) as notebook:
        eventually(lambda: notebook.metric("retries_total") >= 2 and notebook.metric("lag"))
        assert committed(config) == 0
        back.set()
        eventually(lambda: notebook.ids() == ["a", "b", "c"] and not notebook.metric("lag"))
    assert committed(config) == 3


def test_stopping_during_an_outage_leaves_the_batch_uncommitted(config):
    def store():
        raise Unreachable("Milvus is down")

    send_items(config, "a")
    with consuming(config, Notebook(store)) as notebook:
        eventually(lambda: notebook.metric("retries_total"))
    assert committed(config) == 0


def test_a_model_slower_than_the_poll_interval_keeps_the_group_and_a_stop_drains(brokers):
    config = KafkaConfig(**kafka_settings(brokers, client={"max_poll_interval_ms": 3500}))

    def model():
        notebook.stop.set()
        time.sleep(5)

    send_items(config, "a")
    with consuming(config, notebook := Notebook(model)):
        eventually(lambda: notebook.messages)
    assert (notebook.ids(), committed(config), notebook.metric("retries_total")) == (["a"], 1, 0)


def test_the_consumer_outlasts_a_broker_that_stops_answering():
    with mock_cluster() as (brokers, broker):
        config = KafkaConfig(**kafka_settings(brokers, client={"request_timeout_ms": 1000}))

        def freeze_once():
            if not notebook.messages:
                broker.send_signal(signal.SIGSTOP)
                # The signal takes a moment, in which the broker could still answer the commit.
                os.waitpid(broker.pid, os.WUNTRACED)

        send_items(config, "before")
        with consuming(config, notebook := Notebook(freeze_once)):
            eventually(lambda: notebook.messages and notebook.metric("retries_total"))
            broker.send_signal(signal.SIGCONT)
            send_items(config, "after")
            eventually(lambda: "after" in notebook.ids())
            eventually(lambda: committed(config) == 2)


def test_the_publisher_says_when_the_broker_is_gone():
    with mock_cluster() as (brokers, _):
        config = KafkaConfig(**kafka_settings(brokers, client={"max_block_ms": 300, "bootstrap_timeout_ms": 300}))
    with pytest.raises(TiffinError, match=f"Kafka at {brokers[0]} did not take"):
        send_items(config, "a")
