"""The Kafka side of `tiffin stream`: fetch a batch, have it written, and only then commit it."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from itertools import chain
from threading import Event
from typing import Protocol, TypeVar

from kafka import ConsumerRebalanceListener, KafkaConsumer, OffsetAndMetadata, TopicPartition
from kafka.consumer.fetcher import ConsumerRecord
from kafka.errors import CommitFailedError, KafkaError, RebalanceInProgressError

from tiffin import clock
from tiffin.config.live import KafkaConfig
from tiffin.errors import TiffinError
from tiffin.progress import say
from tiffin.stores import Unreachable
from tiffin.streaming.clients import TIMEOUT_SECONDS, open_consumer, open_producer
from tiffin.streaming.messages import CLOCK_SKEW, MAX_BYTES, Message, decode
from tiffin.streaming.metrics import StreamMetrics

T = TypeVar("T")

POLL_SECONDS = 0.25
BUSY_POLL_SECONDS = 0.05
REBALANCE_POLL_SECONDS = 1.0
LAG_SECONDS = 1
LONGEST_PAUSE_SECONDS = 5.0


class Updates(Protocol):
    """Where messages end up."""

    def admit(self, message: Message) -> Message:
        """The message as `apply` takes it. Raises TiffinError("reason: details") if it can never be applied."""

    def apply(self, messages: Sequence[Message]) -> None:
        """Return once their effect is durable. Safe to repeat. Also called with none, several times a second."""


class _StoppedInOutage(Exception):
    """The batch stays uncommitted, for the next consumer."""


class _Membership(ConsumerRebalanceListener):
    rebalancing = True

    def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        self.rebalancing = True

    def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self.rebalancing = False


class Consumer:
    """At least once: after a kill, whatever was not committed is fetched and applied again."""

    def __init__(self, config: KafkaConfig, updates: Updates, metrics: StreamMetrics, stop: Event) -> None:
        self._config, self._updates, self._metrics, self._stop = config, updates, metrics, stop
        self._uncommitted: dict[TopicPartition, int] = {}
        self._committed: dict[TopicPartition, int] = {}
        self._measured, self._membership = 0.0, _Membership()

    def run(self) -> None:
        """Until `stop` is set; the batch in hand is then finished and committed."""
        try:
            with suppress(_StoppedInOutage), ExitStack() as stack:
                self._kafka: KafkaConsumer = self._retry(lambda: open_consumer(self._config))
                stack.callback(self._kafka.close, autocommit=False)
                self._kafka.subscribe([self._config.topic], listener=self._membership)
                self._dead_letters = self._retry(lambda: open_producer(self._config))
                stack.callback(self._dead_letters.close, timeout=0)
                worker = stack.enter_context(ThreadPoolExecutor(1, "updates"))
                # First on the way out, so that an error here never waits for an outage there.
                stack.callback(self._stop.set)
                while not self._stop.is_set():
                    self._take_batch(worker)
        except KafkaError as error:
            raise TiffinError(f"Kafka at {', '.join(self._config.brokers)}: {error}") from None

    def _take_batch(self, worker: ThreadPoolExecutor) -> None:
        batch = self._poll(POLL_SECONDS)
        for partition, records in batch.items():
            self._committed.setdefault(partition, records[0].offset)
        self._stay_in_group(worker.submit(self._handle, list(chain.from_iterable(batch.values()))))
        self._uncommitted |= {partition: records[-1].offset + 1 for partition, records in batch.items()}
        self._commit()
        self._measure_lag()

    def _poll(self, seconds: float) -> dict[TopicPartition, list[ConsumerRecord]]:
        """Longer during a rebalance, which kafka-python starts over if it ends between two calls."""
        seconds = REBALANCE_POLL_SECONDS if self._membership.rebalancing else seconds
        return self._retry(lambda: self._kafka.poll(seconds * 1000))

    def _stay_in_group(self, work: Future[None]) -> None:
        """Keep polling while the models run or a store is down: the group drops a member that does not."""
        wait([work], POLL_SECONDS)
        while not work.done():
            self._measure_lag()
            self._kafka.pause(*self._kafka.assignment())
            # Partitions that a rebalance brings in are not paused yet.
            for partition, records in self._poll(BUSY_POLL_SECONDS).items():
                self._kafka.seek(partition, records[0].offset)
        self._kafka.resume(*self._kafka.paused())
        work.result()

    def _handle(self, records: list[ConsumerRecord]) -> None:
        started = clock.now()
        messages, refused = [], []
        for record in records:
            try:
                messages.append(self._read(record, clock.to_micros(started)))
            except TiffinError as error:
                refused.append((record, str(error)))
        self._retry(lambda: self._updates.apply(messages))
        self._retry(lambda: self._bury(refused))
        for kind in ("context", "item"):
            self._metrics.messages.labels(kind).inc(sum(message.type == kind for message in messages))
        for _, reason in refused:
            self._metrics.dead_letters.labels(reason.partition(":")[0]).inc()
        if records:
            self._metrics.latency.observe((clock.now() - started).total_seconds())

    def _read(self, record: ConsumerRecord, now: int) -> Message:
        # Judged by the record's time as well as the clock, so that a replay refuses what the first reading did.
        written_at = record.timestamp * 1000
        if written_at > now + CLOCK_SKEW.total_seconds() * clock.SECOND:
            raise TiffinError("future-dated: the Kafka record's timestamp is ahead of this machine's clock")
        return self._updates.admit(
            decode(record.value or b"", clock.from_micros(written_at if written_at > 0 else now))
        )

    def _bury(self, refused: list[tuple[ConsumerRecord, str]]) -> None:
        receipts = []
        for record, reason in refused:
            origin = f"{record.topic}:{record.partition}:{record.offset}"
            headers = [("reason", reason.encode()), ("origin", origin.encode())]
            value = (record.value or b"")[:MAX_BYTES]
            receipts.append(self._dead_letters.send(self._config.dead_letter_topic, value, origin.encode(), headers))
        for receipt in receipts:
            receipt.get(TIMEOUT_SECONDS)

    def _commit(self) -> None:
        """A commit that fails is tried again after the next poll, unless the partition has gone to another member."""
        owned = self._kafka.assignment()
        self._uncommitted = {partition: offset for partition, offset in self._uncommitted.items() if partition in owned}
        if not self._uncommitted:
            return
        offsets = {partition: OffsetAndMetadata(offset, "", -1) for partition, offset in self._uncommitted.items()}
        try:
            self._kafka.commit(offsets)
        except KafkaError as error:
            if not (error.retriable or isinstance(error, CommitFailedError | RebalanceInProgressError)):
                raise
            self._metrics.retries.inc()
        else:
            self._committed |= self._uncommitted
            self._uncommitted = {}

    def _measure_lag(self) -> None:
        """Asked of the broker, because paused partitions bring no news of their ends."""
        owned = self._kafka.assignment()
        self._committed = {partition: offset for partition, offset in self._committed.items() if partition in owned}
        if time.monotonic() - self._measured < LAG_SECONDS:
            return
        with suppress(KafkaError):
            ends = self._kafka.end_offsets(list(self._committed), LAG_SECONDS * 1000) if self._committed else {}
            self._metrics.lag.set(sum(end - self._committed[partition] for partition, end in ends.items()))
        self._measured = time.monotonic()

    def _retry(self, attempt: Callable[[], T]) -> T:
        """Outlast an outage of Kafka or a store, however long."""
        pause = 0.1
        while True:
            try:
                return attempt()
            except (KafkaError, Unreachable) as error:
                if isinstance(error, KafkaError) and not error.retriable:
                    raise
                self._metrics.retries.inc()
                say(f"Trying again in {pause:.1f} s: {error}")
            if self._stop.wait(pause):
                raise _StoppedInOutage
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
