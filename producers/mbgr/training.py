"""The epoch loop: Adam, a moving average of the weights, early stopping, and a checkpoint after every epoch."""

import copy
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save

from tiffin.errors import TiffinError
from tiffin.files import staged
from tiffin.producers.device import fast_bfloat16
from tiffin.producers.mbgr.crew import ALONE, Crew
from tiffin.producers.mbgr.lessons import Lessons
from tiffin.producers.mbgr.losses import total_loss
from tiffin.producers.mbgr.network import Items, Network
from tiffin.progress import track

PATIENCE = 2
"""Epochs without a better validation figure before training stops."""
AVERAGE_EVERY = 4


def train(
    network: Network,
    items: Items,
    lessons: Lessons,
    epochs: int,
    checkpoint: Path,
    seed: int,
    judge: Callable[[Network], float] | None = None,
    crew: Crew = ALONE,
) -> list[float]:
    """Leave in `network` the averaged weights that `judge` liked best, or without one the last.

    Returns the judge's figure per epoch. A run resumed from `checkpoint` ends exactly as an unbroken one.
    The workers of a `crew` share each batch's windows, so their number changes neither batch size nor step count.
    """
    device = items.codes.device
    bfloat16 = device.type == "cuda" and fast_bfloat16()
    copies = torch.nn.ModuleDict({"live": copy.deepcopy(network), "average": copy.deepcopy(network), "best": network})
    live, average = copies["live"].train(), copies["average"].eval()
    assert isinstance(live, Network) and isinstance(average, Network)
    optimiser = torch.optim.Adam(live.parameters(), network.config.learning_rate, betas=(0.9, 0.98), fused=True)
    tensors, figures = crew.from_leader(_read, checkpoint)
    if figures:
        _restore(tensors, copies, optimiser)
    while len(figures) < epochs and (not figures or len(figures) - 1 - np.argmax(figures) < PATIENCE):
        random = np.random.default_rng([seed, len(figures)])
        torch.manual_seed(random.integers(2**31) + crew.rank)
        batches = lessons.epoch(random)
        # All have drawn the same batches. Labels and negatives are each worker's own.
        random = random if crew.leads else np.random.default_rng([seed, len(figures), crew.rank])
        for step, windows in enumerate(track(batches, f"MBGR, epoch {len(figures) + 1}"), start=1):
            optimiser.zero_grad()
            for lesson in lessons.prepare(windows[crew.rank :: crew.size], random, device):
                total_loss(live, items, lesson, bfloat16).backward()
            # The loss is a sum over labels divided by a constant, so the shares add up to the whole batch.
            crew.pool_gradients(live)
            optimiser.step()
            if (len(batches) - step) % AVERAGE_EVERY == 0:
                _approach(average, live, min(1.0, 2 * AVERAGE_EVERY / len(batches)))
        if not all(weights.isfinite().all() for weights in average.parameters()):
            raise TiffinError("MBGR's training diverged. Lower mbgr.learning_rate in tiffin.toml.")
        figures.append(crew.from_leader(judge, average) if judge else float(len(figures)))
        if np.argmax(figures) == len(figures) - 1:
            network.load_state_dict(average.state_dict())
        crew.from_leader(_save, checkpoint, copies, optimiser, figures)
    network.eval()
    return figures


@torch.no_grad()
def _approach(average: Network, live: Network, share: float) -> None:
    for averaged, weights in zip(average.parameters(), live.parameters(), strict=True):
        averaged.lerp_(weights, share)


def _save(path: Path, copies: torch.nn.Module, optimiser: torch.optim.Optimizer, figures: list[float]) -> None:
    moments = {
        f"adam.{number}.{name}": value
        for number, state in optimiser.state_dict()["state"].items()
        for name, value in state.items()
    }
    with staged(path) as draft:
        draft.write_bytes(save(copies.state_dict() | moments, {"figures": json.dumps(figures)}))


def _read(path: Path) -> tuple[dict[str, torch.Tensor], list[float]]:
    if not path.exists():
        return {}, []
    with safe_open(path, "pt") as opened:
        return load_file(path), json.loads(opened.metadata()["figures"])


def _restore(tensors: dict[str, torch.Tensor], copies: torch.nn.Module, optimiser: torch.optim.Optimizer) -> None:
    """Empties `tensors`, which would otherwise stay in memory for the whole training."""
    saved = optimiser.state_dict()
    for key in [key for key in tensors if key.startswith("adam.")]:
        _, number, name = key.split(".")
        saved["state"].setdefault(int(number), {})[name] = tensors.pop(key)
    optimiser.load_state_dict(saved)
    copies.load_state_dict(tensors)
    tensors.clear()
