"""kafka-python's clients, from the `[kafka]` settings."""

import os
from typing import Any

from kafka import KafkaConsumer, KafkaProducer

from tiffin.config.live import KafkaConfig
from tiffin.errors import TiffinError

TIMEOUT_SECONDS = 10
"""How long one attempt waits for a broker."""

DEFAULTS = {
    "bootstrap_timeout_ms": TIMEOUT_SECONDS * 1000,
    "max_block_ms": TIMEOUT_SECONDS * 1000,
    "request_timeout_ms": TIMEOUT_SECONDS * 1000,
    "reconnect_backoff_max_ms": 2000,
    "auto_offset_reset": "earliest",
    "isolation_level": "read_committed",
    # A fetch that waits on empty partitions holds up messages on the others.
    "fetch_max_wait_ms": 20,
    "max_poll_records": 5000,
    "metrics_enabled": False,
}

RESERVED = {"bootstrap_servers", "group_id", "enable_auto_commit"}


def client_settings(config: KafkaConfig) -> dict[str, Any]:
    """The settings of both clients, checked without connecting."""
    if not config.brokers:
        raise TiffinError('Kafka is not configured. In tiffin.toml, under [kafka], set brokers = ["host:port"].')
    for name in (*config.client, *config.secrets):
        if name in RESERVED:
            raise TiffinError(f"tiffin.toml, [kafka]: Tiffin sets {name} itself. Use kafka.brokers and kafka.group.")
        if name not in KafkaConsumer.DEFAULT_CONFIG and name not in KafkaProducer.DEFAULT_CONFIG:
            raise TiffinError(f'tiffin.toml, [kafka]: kafka-python has no setting "{name}".')
    for name, variable in config.secrets.items():
        if variable not in os.environ:
            raise TiffinError(f"The environment variable that kafka.secrets.{name} names is not set.")
    # TOML has no tuples, and kafka-python compares api_version with one.
    given = {name: tuple(value) if isinstance(value, list) else value for name, value in config.client.items()}
    secrets = {name: os.environ[variable] for name, variable in config.secrets.items()}
    own = {"bootstrap_servers": list(config.brokers), "group_id": config.group, "enable_auto_commit": False}
    return DEFAULTS | given | secrets | own


def open_consumer(config: KafkaConfig) -> KafkaConsumer:
    return _open(KafkaConsumer, config, config.topic)


def open_producer(config: KafkaConfig) -> KafkaProducer:
    return _open(KafkaProducer, config)


def _open(kind: type[KafkaConsumer] | type[KafkaProducer], config: KafkaConfig, *topics: str) -> Any:
    settings = {name: value for name, value in client_settings(config).items() if name in kind.DEFAULT_CONFIG}
    try:
        return kind(*topics, **settings)
    except (ValueError, TypeError) as error:
        raise TiffinError(f"tiffin.toml, [kafka]: {error}") from None
