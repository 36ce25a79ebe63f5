"""One function applied to many pieces of work: in this process, or by Ray Data on a cluster."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeAlias, TypeVar, cast

import pyarrow as pa

from tiffin import cluster
from tiffin.config.cluster import RayConfig

Piece = TypeVar("Piece")

Tables: TypeAlias = Iterator[tuple[str, pa.Table]]
"""Named tables. A name may come more than once, for a table in pieces."""

Start: TypeAlias = Callable[[], Callable[[Piece], Tables]]
"""Gives the function that does a piece. It runs once in each process, and so is where models are loaded."""


def spread(start: Start[Piece], pieces: Sequence[Piece], ray: RayConfig, *, gpu: bool = False) -> Tables:
    """The tables of each piece in turn. Few are held at a time. With `gpu`, workers get one if the cluster has any."""
    if not pieces:
        return
    if ray.address:
        yield from _on_cluster(start, pieces, ray, gpu)
    else:
        work = start()
        for piece in pieces:
            yield from work(piece)


class _Worker(Generic[Piece]):
    def __init__(self, start: Start[Piece], pieces: Sequence[Piece]) -> None:
        self._start, self._pieces = start, pieces
        self._work: Callable[[Piece], Tables] | None = None

    def __call__(self, batch: dict[str, Any]) -> Iterator[pa.Table]:
        """A row per table, since a dataset has one schema."""
        # Not in the constructor, where Ray would report a failure as a dead worker.
        self._work = self._work or self._start()
        for number in batch["id"]:
            for name, table in self._work(self._pieces[number]):
                sink = pa.BufferOutputStream()
                with pa.ipc.new_stream(sink, table.schema) as writer:
                    writer.write_table(table)
                yield pa.table({"name": [name], "table": pa.array([memoryview(sink.getvalue())], pa.large_binary())})


def _on_cluster(start: Start[Piece], pieces: Sequence[Piece], config: RayConfig, gpu: bool) -> Tables:
    """Ray does a dead worker's pieces again on another."""
    import ray

    cluster.connect(config)
    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = False
    # Errors still reach the caller.
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    resources = ray.cluster_resources()
    gpus = int(resources.get("GPU", 0)) * gpu
    workers = min(gpus or int(resources["CPU"]), len(pieces))
    numbers = ray.data.from_items([{"id": number} for number in range(len(pieces))], override_num_blocks=len(pieces))
    tables = numbers.map_batches(
        _Worker,
        fn_constructor_args=(start, pieces),
        batch_size=None,
        compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=workers, max_size=workers),
        num_cpus=1,
        num_gpus=min(gpus, 1),
    )
    with cluster.worker_errors():
        for batch in tables.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            rows = cast(pa.Table, batch)
            for name, table in zip(rows["name"].to_pylist(), rows["table"], strict=True):
                yield name, pa.ipc.open_stream(table.as_buffer()).read_all()
