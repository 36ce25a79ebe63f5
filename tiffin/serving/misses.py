"""Telling the consumer of unknown contexts, off the request's path."""

import time
from contextlib import suppress
from threading import Event, Lock, Thread

from pydantic import ValidationError

from tiffin.config.live import KafkaConfig
from tiffin.errors import TiffinError
from tiffin.features.dce_contexts import Context
from tiffin.progress import say
from tiffin.serving.metrics import ServeMetrics
from tiffin.streaming import ContextMessage, Publisher

QUIET_SECONDS = 30.0
"""A context is reported once in such a period."""

MAX_PER_PERIOD = 10_000


class MissReporter:
    """A report that is lost costs little: the next request for that context makes another."""

    def __init__(self, config: KafkaConfig, metrics: ServeMetrics) -> None:
        self._publisher, self._outcomes = Publisher(config), metrics.misses
        self._lock, self._wake, self._closed = Lock(), Event(), False
        self._waiting: list[Context] = []
        self._seen: set[Context] = set()
        self._period_ends = 0.0
        self._thread = Thread(target=self._send_until_closed, name="misses", daemon=True)
        self._thread.start()

    def report(self, context: Context) -> None:
        with self._lock:
            if time.monotonic() > self._period_ends:
                self._seen, self._period_ends = set(), time.monotonic() + QUIET_SECONDS
            if context in self._seen:
                return
            if max(len(self._seen), len(self._waiting)) >= MAX_PER_PERIOD:
                self._outcomes.labels("dropped").inc()
                return
            self._seen.add(context)
            self._waiting.append(context)
            self._wake.set()

    def close(self) -> None:
        """Gives what is waiting a moment to leave, and no more."""
        self._closed = True
        self._wake.set()
        self._thread.join(timeout=2)

    def _send_until_closed(self) -> None:
        with self._publisher:
            while self._wake.wait():
                with self._lock:
                    self._wake.clear()
                    contexts, self._waiting, last = self._waiting, [], self._closed
                self._send(contexts)
                if last:
                    return

    def _send(self, contexts: list[Context]) -> None:
        messages = []
        for context in contexts:
            # Normalising can make a weather's wording too long.
            with suppress(ValidationError):
                messages.append(ContextMessage(**context._asdict()))
        try:
            self._publisher.send(messages)
        except TiffinError as error:
            say(f"Unknown contexts were not reported. {error}")
            self._outcomes.labels("dropped").inc(len(contexts))
            with self._lock:
                self._seen.difference_update(contexts)
        else:
            self._outcomes.labels("sent").inc(len(messages))
