"""Causal sequence encoders: HSTU (Zhai et al., 2024) and the Transformer."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu
from torch.utils.checkpoint import checkpoint

from tiffin.clock import SECOND
from tiffin.config.mbgr import MbgrConfig

TIME_BUCKETS = 32
LONG_WINDOW = 128
"""From this many events, the attention's (length, length) matrices are most of training's memory and time."""


def attention(
    q: Tensor, k: Tensor, v: Tensor, position_bias: Tensor, time_bias: Tensor, steps: Tensor, buckets: Tensor
) -> Tensor:
    """SiLU(QK' + position bias + time bias) V over earlier events. Q, K, V: (windows, heads, length, head width)."""
    by_time = time_bias.gather(0, buckets.flatten()).view_as(buckets)
    bias = position_bias[steps.clamp(min=0)] + by_time
    # Divided by the configured length, not the window's, so that later events change no earlier state.
    return silu(q @ k.mT + bias[:, None]) * ((steps >= 0) / len(position_bias)) @ v


def recomputed_attention(*inputs: Tensor) -> Tensor:
    """The backward pass makes the matrices again, so that only one layer's are in memory at a time."""
    return checkpoint(attention, *inputs, use_reentrant=False)


@cache
def compiled_attention() -> Callable[..., Tensor]:
    """With the biases, SiLU and mask fused, in code that serves every length."""
    return torch.compile(recomputed_attention, dynamic=True)


class HstuLayer(nn.Module):
    """U times the normalised pointwise `attention`."""

    def __init__(self, config: MbgrConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.project = nn.Linear(config.width, 4 * config.width)
        self.position_bias = nn.Parameter(torch.zeros(config.length))
        self.time_bias = nn.Parameter(torch.zeros(TIME_BUCKETS))
        self.output = nn.Sequential(nn.Dropout(config.dropout), nn.Linear(config.width, config.width))

    def forward(self, events: Tensor, steps: Tensor, buckets: Tensor) -> Tensor:
        """(windows, length, width), (length, length), (windows, length, length) -> (windows, length, width)"""
        width = events.shape[-1:]
        u, *vqk = silu(self.project(layer_norm(events, width))).chunk(4, dim=-1)
        v, q, k = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in vqk)
        attend: Callable[..., Tensor] = attention
        if self.training and len(steps) >= LONG_WINDOW:
            attend = compiled_attention() if events.is_cuda else recomputed_attention
        attended = attend(q, k, v, self.position_bias, self.time_bias, steps, buckets).transpose(1, 2).flatten(2)
        return events + self.output(u * layer_norm(attended, width, eps=1e-6))


class Hstu(nn.Module):
    def __init__(self, config: MbgrConfig) -> None:
        super().__init__()
        self.layers = nn.ModuleList(HstuLayer(config) for _ in range(config.layers))

    def forward(self, events: Tensor, times: Tensor) -> Tensor:
        """(windows, length, width), (windows, length) in microseconds -> (windows, length, width)"""
        order = torch.arange(times.shape[1], device=times.device)
        # From the current event's time. The reference takes the next event's, which a stored vector cannot know.
        seconds = (times[:, :, None] - times[:, None, :]).clamp(min=0).float() / SECOND
        buckets = (seconds + 1).log2().long().clamp(max=TIME_BUCKETS - 1)
        for layer in self.layers:
            events = layer(events, order[:, None] - order, buckets)
        return events


class Transformer(nn.Module):
    def __init__(self, config: MbgrConfig) -> None:
        super().__init__()
        self.positions = nn.Parameter(0.02 * torch.randn(config.length, config.width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                config.width, config.heads, 2 * config.width, config.dropout, batch_first=True, norm_first=True
            )
            for _ in range(config.layers)
        )

    def forward(self, events: Tensor, times: Tensor) -> Tensor:
        """As `Hstu.forward`; only the order of the times counts."""
        length = times.shape[1]
        future = nn.Transformer.generate_square_subsequent_mask(length, times.device)
        events = events + self.positions[:length]
        for layer in self.layers:
            events = layer(events, future, is_causal=True)
        return events
