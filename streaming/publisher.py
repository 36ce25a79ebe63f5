"""Sending messages to `tiffin stream`."""

from collections.abc import Iterable
from functools import cached_property
from typing import Self

from kafka import KafkaProducer
from kafka.errors import KafkaError
from pydantic_core import to_json

from tiffin.config.live import KafkaConfig
from tiffin.errors import TiffinError
from tiffin.streaming.clients import TIMEOUT_SECONDS, client_settings, open_producer
from tiffin.streaming.messages import Message, encode


class Publisher:
    """`with Publisher(workspace.config.kafka) as publisher: publisher.send([message])`"""

    def __init__(self, config: KafkaConfig) -> None:
        client_settings(config)
        self._config = config

    @cached_property
    def _producer(self) -> KafkaProducer:
        return open_producer(self._config)

    def send(self, messages: Iterable[Message]) -> None:
        """Return once the broker holds them all. After a TiffinError it may hold some; sending again is harmless."""
        topic = self._config.topic
        try:
            receipts = [self._producer.send(topic, encode(message), to_json(message.subject)) for message in messages]
            for receipt in receipts:
                receipt.get(TIMEOUT_SECONDS)
        except KafkaError as error:
            # Left open, the client would queue every later message in memory.
            self.close()
            brokers = ", ".join(self._config.brokers)
            raise TiffinError(f"Kafka at {brokers} did not take the messages: {error}") from None

    def close(self) -> None:
        if producer := vars(self).pop("_producer", None):
            producer.close(timeout=0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
