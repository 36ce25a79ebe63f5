"""`tiffin stream`: the Kafka consumer, given the producers' encoders."""

from contextlib import ExitStack, closing
from functools import partial
from importlib import import_module
from threading import Event

from prometheus_client import start_http_server

from tiffin.data import open_log
from tiffin.errors import TiffinError
from tiffin.features.dce_contexts import Context
from tiffin.features.job import Job
from tiffin.pipeline.snapshots import PRODUCERS
from tiffin.progress import say
from tiffin.spread import Tables
from tiffin.stores import OnlineSource, VectorIndex, read_view
from tiffin.streaming.clients import client_settings
from tiffin.streaming.consumer import Consumer
from tiffin.streaming.metrics import StreamMetrics
from tiffin.streaming.updates import HotState
from tiffin.workspace import Family, Snapshot, Space, Workspace


class SpaceEncoders:
    """The models are loaded at once, so that the first message waits no longer than the others."""

    def __init__(self, workspace: Workspace, space: Space, snapshot: Snapshot) -> None:
        self._workspace, self._space, self._until = workspace, space, snapshot.data_until
        self._source, self._index = OnlineSource(workspace, space), VectorIndex(workspace, space)
        self._dce_job = self._job("dce")
        if "dce" in space.families:
            list(self.contexts([]))
        list(self.items([]))

    def contexts(self, contexts: list[tuple[Context, str | None]]) -> Tables:
        from tiffin.producers.dce import encode_contexts

        return encode_contexts(self._dce_job, contexts, self._source, self._index.search)

    def items(self, item_ids: list[str]) -> Tables:
        for family in self._space.families:
            yield from import_module(PRODUCERS[family]).encode_items(self._job(family), item_ids)

    def close(self) -> None:
        self._source.close()
        self._index.close()

    def _job(self, family: Family) -> Job:
        space, past = self._space, open_log(self._workspace).before(self._until)
        return Job(
            past, space.config, space.folder / family, self._workspace.cache, space.seed, partial(read_view, space)
        )


def stream(
    workspace: Workspace,
    stop: Event,
    release: str | None = None,
    metrics_host: str = "127.0.0.1",
    metrics_port: int = 0,
) -> dict[str, int]:
    """Apply messages to the live space, or to that of `release`, until `stop` is set. Returns how many there were."""
    config, metrics = workspace.config.kafka, StreamMetrics()
    client_settings(config)
    if release:
        # In the live consumers' group, it would take partitions away from them.
        config = config.model_copy(update={"group": f"{config.group}-{release}"})
    with ExitStack() as stack:
        try:
            server, _ = start_http_server(metrics_port, metrics_host, metrics.registry)
        except OSError as error:
            raise TiffinError(f"Cannot listen on {metrics_host}, port {metrics_port}: {error.strerror}") from None
        stack.callback(server.server_close)
        stack.callback(server.shutdown)
        state = stack.enter_context(closing(HotState(workspace, partial(SpaceEncoders, workspace), metrics, release)))
        say(f"Consuming {config.topic}. Metrics on http://{metrics_host}:{server.server_port}/metrics")
        Consumer(config, state, metrics, stop).run()
    return metrics.totals()
