"""Multi-Business Prediction (MBGR, section 4.2.2)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from tiffin.producers.mbgr.bid import feed_forward


class SharedExperts(nn.Module):
    """Make the backbone's state specific to a business, by gated experts that all businesses share (Eqs. 9-11)."""

    def __init__(self, width: int, business_width: int, experts: int) -> None:
        super().__init__()
        hidden = max(width // 4, 1)
        self.gate = feed_forward(width + business_width, business_width, experts)
        self.expand = nn.Linear(width + business_width, experts * hidden)
        self.contract = nn.Linear(experts * hidden, width, bias=False)

    def forward(self, state: Tensor, business: Tensor) -> Tensor:
        """(..., width), (..., business_width) -> (..., width)"""
        fused = torch.cat([state, business], dim=-1)
        gates = silu(self.gate(fused))
        hidden = silu(self.expand(fused)).unflatten(-1, (gates.shape[-1], -1))
        # Gating before the experts' linear outputs gives Eq. 11's sum in one matrix product.
        return self.contract((hidden * gates[..., None]).flatten(-2))
