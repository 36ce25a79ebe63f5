"""Data-parallel training on Ray Train. Every worker runs the local epoch loop, on its share of each step."""

import copy
import math
import signal
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors.torch import load, save
from torch import distributed

from tiffin.cluster import connect, worker_errors
from tiffin.config.cluster import RayConfig
from tiffin.errors import TiffinError
from tiffin.features.job import Job
from tiffin.producers.device import best_device
from tiffin.producers.mbgr.crew import Crew
from tiffin.producers.mbgr.holdout import Judge
from tiffin.producers.mbgr.lessons import Lessons
from tiffin.producers.mbgr.network import Items, Network
from tiffin.producers.mbgr.training import train
from tiffin.progress import stage

RESTARTS = 3
"""After a worker dies, all start again from the last finished epoch."""


def train_for(
    job: Job,
    network: Network,
    items: Items,
    lessons: Lessons,
    epochs: int,
    checkpoint: Path,
    seed: int,
    judge: Judge | None = None,
) -> list[float]:
    """`train`, on the job's cluster if it has one."""
    if not job.ray.address:
        return train(network, items, lessons, epochs, checkpoint, seed, judge)
    connect(job.ray)
    course = _Course(network, items, lessons, epochs, checkpoint.absolute(), seed, judge).to(torch.device("cpu"))
    scaling = _scaling(job.ray)
    with stage(f"Training MBGR on Ray (workers: {scaling['num_workers']})"):
        outcome = _run(course.follow, scaling, job.cache)
    if isinstance(outcome, TiffinError):
        raise outcome
    weights, figures = outcome
    network.load_state_dict(load(weights))
    network.eval()
    return figures


@dataclass(frozen=True)
class _Course:
    """The arguments of `train`. They travel on the CPU, since only one end may have a GPU."""

    network: Network
    items: Items
    lessons: Lessons
    epochs: int
    checkpoint: Path
    seed: int
    judge: Judge | None

    def to(self, device: torch.device) -> "_Course":
        items, judge = self.items.to(device), copy.copy(self.judge)
        if judge:
            judge.items = items
        return replace(self, network=copy.deepcopy(self.network).to(device), items=items, judge=judge)

    def follow(self, records: Path) -> tuple[bytes, list[float]] | TiffinError:
        """A worker's job. The training's TiffinError is returned, since Ray answers a raised one by trying again."""
        if not self.checkpoint.parent.is_dir():
            raise TiffinError(
                f"A Ray worker has no {self.checkpoint.parent}. Mount the workspace there on all machines."
            )
        here = self.to(best_device())
        with _crew(records) as crew:
            try:
                figures = train(**vars(here), crew=crew)
            except TiffinError as error:
                return error
        return save(here.network.state_dict()), figures


@contextmanager
def _crew(records: Path) -> Iterator[Crew]:
    """The workers find each other by a shared file. TorchTrainer's way opens a port on every interface."""
    from ray.train import collective, get_context

    rank, size = get_context().get_world_rank(), get_context().get_world_size()
    # A new one for each attempt.
    store = distributed.FileStore(str(records / collective.broadcast_from_rank_zero(uuid.uuid4().hex)), size)
    backend = distributed.get_default_backend_for_device(best_device())
    distributed.init_process_group(backend, store=store, rank=rank, world_size=size)
    yield Crew(distributed.group.WORLD)
    distributed.destroy_process_group()


def _scaling(config: RayConfig) -> dict[str, Any]:
    """A GPU for each worker, or in a cluster with none, an equal share of a machine's CPUs."""
    import ray

    machines = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    gpus = int(sum(machine.get("GPU", 0) for machine in machines))
    room = gpus or int(sum(machine["CPU"] for machine in machines))
    workers = config.workers or gpus or max(len(machines), 1)
    # Ray would wait for ever.
    if workers > room:
        raise TiffinError(
            f"The Ray cluster at {config.address} has {room} {'GPUs' if gpus else 'CPUs'}, and MBGR's training needs "
            f"{workers}. Add machines, or lower ray.workers in tiffin.toml."
        )
    if gpus:
        return {"num_workers": workers, "use_gpu": True}
    cpus = min(machine["CPU"] for machine in machines) // math.ceil(workers / len(machines))
    return {"num_workers": workers, "resources_per_worker": {"CPU": max(cpus, 1)}}


def _run(work: Callable[[Path], Any], scaling: dict[str, Any], cache: Path) -> Any:
    """What the leader's `work` returns. All are given one shared scratch folder."""
    from ray.train import FailureConfig, RunConfig, ScalingConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    cache.mkdir(parents=True, exist_ok=True)
    on_interrupt = signal.getsignal(signal.SIGINT)
    with TemporaryDirectory(prefix="ray-train", dir=cache.absolute()) as records, worker_errors():
        run = RunConfig(storage_path=records, failure_config=FailureConfig(max_failures=RESTARTS))
        trainer = DataParallelTrainer(
            lambda: work(Path(records)), scaling_config=ScalingConfig(**scaling), run_config=run
        )
        try:
            return trainer.fit().return_value  # type: ignore[attr-defined]
        except SystemExit:
            # Ray Train takes over Ctrl-C for good, and answers it by exiting without a word.
            raise KeyboardInterrupt from None
        finally:
            if signal.getsignal(signal.SIGINT) is not on_interrupt:
                signal.signal(signal.SIGINT, on_interrupt)
