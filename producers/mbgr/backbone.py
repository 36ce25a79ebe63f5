"""Causal sequence encoders: HSTU (Zhai et al., 2024) and the Transformer."""

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, silu

from tiffin.clock import SECOND
from tiffin.config.mbgr import MbgrConfig

TIME_BUCKETS = 32


class HstuLayer(nn.Module):
    """U times the normalised pointwise attention SiLU(QK' + position bias + time bias) V."""

    def __init__(self, config: MbgrConfig) -> None:
        super().__init__()
        self.heads, self.length = config.heads, config.length
        self.project = nn.Linear(config.width, 4 * config.width)
        self.position_bias = nn.Parameter(torch.zeros(config.length))
        self.time_bias = nn.Parameter(torch.zeros(TIME_BUCKETS))
        self.output = nn.Sequential(nn.Dropout(config.dropout), nn.Linear(config.width, config.width))

    def forward(self, events: Tensor, steps: Tensor, buckets: Tensor) -> Tensor:
        """(windows, length, width), (length, length), (windows, length, length) -> (windows, length, width)"""
        width = events.shape[-1:]
        u, *vqk = silu(self.project(layer_norm(events, width))).chunk(4, dim=-1)
        v, q, k = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in vqk)
        by_time = self.time_bias.gather(0, buckets.flatten()).view_as(buckets)
        bias = self.position_bias[steps.clamp(min=0)] + by_time
        # Divided by the configured length, not the window's, so that later events change no earlier state.
        attention = silu(q @ k.mT + bias[:, None]) * ((steps >= 0) / self.length)
        attended = (attention @ v).transpose(1, 2).flatten(2)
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
