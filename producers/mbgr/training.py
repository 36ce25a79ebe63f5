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
) -> list[float]:
    """Leave in `network` the averaged weights that `judge` liked best, or without one the last.

    Returns the judge's figure per epoch. A run resumed from `checkpoint` ends exactly as an unbroken one.
    """
    copies = torch.nn.ModuleDict({"live": copy.deepcopy(network), "average": copy.deepcopy(network), "best": network})
    live, average = copies["live"].train(), copies["average"].eval()
    assert isinstance(live, Network) and isinstance(average, Network)
    optimiser = torch.optim.Adam(live.parameters(), network.config.learning_rate, betas=(0.9, 0.98), fused=True)
    figures = _resume(checkpoint, copies, optimiser) if checkpoint.exists() else []
    while len(figures) < epochs and (not figures or len(figures) - 1 - np.argmax(figures) < PATIENCE):
        random = np.random.default_rng([seed, len(figures)])
        torch.manual_seed(random.integers(2**31))
        batches = lessons.epoch(random)
        for step, windows in enumerate(track(batches, f"MBGR, epoch {len(figures) + 1}"), start=1):
            for lesson in lessons.prepare(windows, random, items.codes.device):
                optimiser.zero_grad()
                total_loss(live, items, lesson).backward()
                optimiser.step()
            if (len(batches) - step) % AVERAGE_EVERY == 0:
                _approach(average, live, min(1.0, 2 * AVERAGE_EVERY / len(batches)))
        if not all(weights.isfinite().all() for weights in average.parameters()):
            raise TiffinError("MBGR's training diverged. Lower mbgr.learning_rate in tiffin.toml.")
        figures.append(judge(average) if judge else float(len(figures)))
        if np.argmax(figures) == len(figures) - 1:
            network.load_state_dict(average.state_dict())
        _save(checkpoint, copies, optimiser, figures)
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


def _resume(path: Path, copies: torch.nn.Module, optimiser: torch.optim.Optimizer) -> list[float]:
    tensors, saved = load_file(path), optimiser.state_dict()
    for key in [key for key in tensors if key.startswith("adam.")]:
        _, number, name = key.split(".")
        saved["state"].setdefault(int(number), {})[name] = tensors.pop(key)
    optimiser.load_state_dict(saved)
    copies.load_state_dict(tensors)
    with safe_open(path, "pt") as opened:
        return json.loads(opened.metadata()["figures"])
