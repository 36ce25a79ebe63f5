"""MBGR's network (the paper's Figure 1): tokens, BID encoder, backbone, shared experts, BID decoder."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, normalize

from tiffin.config.mbgr import MbgrConfig
from tiffin.producers.mbgr.backbone import Hstu, Transformer
from tiffin.producers.mbgr.bid import BusinessDecoder, BusinessEncoder, PlainHead, PoolingEncoder
from tiffin.producers.mbgr.experts import SharedExperts

BUSINESS_WIDTH = 16
ANY_BUSINESS = 0
"""Stands for businesses that training never saw, and gives the user's general vector."""
BRANCH_SCALE = 0.3
"""What a module adds to its skip connection starts small, so that training starts from "more of the same"."""


class Items(NamedTuple):
    """Items as the network knows them."""

    codes: Tensor
    """(..., tokens)"""
    slot: Tensor
    """(...,): the row of the item's own residual and bias; 0 if it has none."""

    def at(self, index: Tensor) -> "Items":
        return Items(self.codes[index], self.slot[index])

    def to(self, device: torch.device | str) -> "Items":
        return Items(self.codes.to(device), self.slot.to(device))


class Network(nn.Module):
    def __init__(self, config: MbgrConfig, businesses: int, slots: int) -> None:
        super().__init__()
        self.config = config
        width = config.width
        self.tokens = nn.Parameter(torch.zeros(config.tokens, config.codebook_size + 1, width // config.tokens))
        self.residuals = nn.Embedding.from_pretrained(torch.zeros(slots + 1, width), freeze=False, padding_idx=0)
        self.biases = nn.Embedding.from_pretrained(torch.zeros(slots + 1, 1), freeze=False)
        self.businesses = nn.Embedding(businesses + 1, BUSINESS_WIDTH)
        if not config.additions:
            # At the tokens' own scale the business drowns them, and without skip connections learning stalls.
            nn.init.normal_(self.businesses.weight, std=0.1)
        self.encoder = BusinessEncoder(width, BUSINESS_WIDTH) if config.bid else PoolingEncoder(width, config.tokens)
        self.decoder = BusinessDecoder(width, BUSINESS_WIDTH) if config.bid else PlainHead(width)
        self.experts = SharedExperts(width, BUSINESS_WIDTH, config.experts) if config.mbp else PlainHead(width)
        self.backbone = Hstu(config) if config.backbone == "hstu" else Transformer(config)
        self.dropout = nn.Dropout(config.dropout)

    def embed(self, items: Items) -> Tensor:
        """(..., width): the paper's concatenated tokens, plus the item's residual."""
        books, codes, _ = self.tokens.shape
        rows = items.codes + codes * torch.arange(books, device=items.codes.device)
        return nn.functional.embedding(rows, self.tokens.flatten(0, 1)).flatten(-2) + self.residuals(items.slot)

    def encode(self, tokens: Tensor, business: Tensor) -> Tensor:
        """(..., width), (...,) -> (..., width): BID vectors (Eqs. 3-5)."""
        return self._through(self.encoder, layer_norm(tokens, tokens.shape[-1:]), business)

    def decode(self, item: Tensor, business: Tensor) -> Tensor:
        """(..., width), (...,) -> (..., width): token embeddings (Eqs. 6-8)."""
        return self._through(self.decoder, item, business)

    def read(self, encoded: Tensor, times: Tensor) -> Tensor:
        """(windows, length, width), (windows, length) -> the state after each event."""
        return layer_norm(self.backbone(self.dropout(encoded), times), encoded.shape[-1:])

    def predict(self, state: Tensor, business: Tensor) -> Tensor:
        """(..., width), (...,) -> (..., width): the user's vector for a business (Eq. 12), temperature included."""
        tokens = self.decode(self._through(self.experts, state, business), business)
        return self.directions(tokens) / self.config.temperature

    def item_vectors(self, items: Items) -> Tensor:
        """(..., width + 1), bias last. In the paper's form, inner products rank as summed token log-probabilities."""
        return torch.cat([self.directions(self.embed(items)), self.biases(items.slot)], dim=-1)

    def directions(self, tokens: Tensor) -> Tensor:
        """Unit length as a whole, or in the paper's form token by token."""
        parts = 1 if self.config.additions else self.config.tokens
        return normalize(tokens.unflatten(-1, (parts, -1)), dim=-1).flatten(-2)

    def _through(self, module: nn.Module, values: Tensor, business: Tensor) -> Tensor:
        changed = module(values, self.businesses(business))
        # With no skip connection, each gate shrinks the signal until the next module sees only the business.
        return values + BRANCH_SCALE * changed if self.config.additions else layer_norm(changed, changed.shape[-1:])
