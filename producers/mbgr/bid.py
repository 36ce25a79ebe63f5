"""The Business-aware semantic ID module (MBGR, section 4.1), and the plain stand-ins of its ablation."""

import torch
from torch import Tensor, nn


def feed_forward(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """The paper's FFN. PyTorch's fan-in scaling replaces its N(0, 0.01), under which the gated outputs vanish."""
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, outputs))


class BusinessEncoder(nn.Module):
    """Fuse an item's semantic-ID tokens with its business (Eqs. 3-5)."""

    def __init__(self, width: int, business_width: int) -> None:
        super().__init__()
        self.project = feed_forward(width + business_width, width, width)
        self.gate = feed_forward(width + business_width, business_width, width)

    def forward(self, tokens: Tensor, business: Tensor) -> Tensor:
        """(..., width), (..., business_width) -> (..., width)"""
        item = self.project(torch.cat([tokens, business], dim=-1))
        return item * self.gate(torch.cat([item, business], dim=-1)).sigmoid()


class BusinessDecoder(nn.Module):
    """Turn an item or a prediction back into token embeddings, all at once (Eqs. 6-8)."""

    def __init__(self, width: int, business_width: int) -> None:
        super().__init__()
        self.project = feed_forward(width + business_width, width, width)
        self.gate = feed_forward(width + business_width, business_width, width)

    def forward(self, item: Tensor, business: Tensor) -> Tensor:
        """(..., width), (..., business_width) -> (..., width)"""
        tokens = self.project(torch.cat([item, business], dim=-1))
        # A bias of 1 starts the gate open; half of its units would otherwise pass no gradient.
        return tokens * (self.gate(torch.cat([tokens, business], dim=-1)) + 1).relu()


class PoolingEncoder(nn.Module):
    """Without BID: the mean of the token embeddings, widened."""

    def __init__(self, width: int, tokens: int) -> None:
        super().__init__()
        self.tokens = tokens
        self.widen = nn.Linear(width // tokens, width)

    def forward(self, tokens: Tensor, business: Tensor) -> Tensor:
        return self.widen(tokens.unflatten(-1, (self.tokens, -1)).mean(dim=-2))


class PlainHead(nn.Module):
    """Without BID or MBP: a shallow network that does not see the business."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = feed_forward(width, width, width)

    def forward(self, item: Tensor, business: Tensor) -> Tensor:
        return self.project(item)
