"""The training objective (MBGR, Eqs. 14-16)."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, layer_norm, mse_loss, normalize, pad

from tiffin.producers.mbgr.lessons import Lesson
from tiffin.producers.mbgr.network import Items, Network

RESIDUAL_DROPOUT = 0.15
"""Items that must do with their tokens in a step, as new items always must."""


def total_loss(network: Network, items: Items, lesson: Lesson, bfloat16: bool = False) -> Tensor:
    """Eq. 14, per event of a full batch, so that a label counts the same in a small batch.

    `bfloat16` is for the backbone's matrix products. Weights, skip connections, time buckets and losses stay float32.
    """
    config = network.config
    items = items._replace(slot=items.slot * (torch.rand(len(items.slot), device=items.slot.device) > RESIDUAL_DROPOUT))
    tokens = network.embed(items.at(lesson.item))
    encoded = network.encode(tokens, lesson.business)
    with torch.autocast(encoded.device.type, torch.bfloat16, enabled=bfloat16):
        states = network.read(encoded, lesson.time).flatten(0, 1)
    predicted = network.predict(states.index_select(0, lesson.position), lesson.asked)
    if config.additions:
        info_nce = item_info_nce(network, items, predicted, lesson)
    else:
        info_nce = token_info_nce(network, predicted, items.codes[lesson.target])
    reconstruction = reconstruction_loss(network, tokens, encoded, lesson.business)
    return ((lesson.weight * info_nce).sum() + config.reconstruction * reconstruction) / config.batch_events


def reconstruction_loss(network: Network, tokens: Tensor, encoded: Tensor, business: Tensor) -> Tensor:
    """Eq. 16, summed over events. (..., width), (..., width), (...,) -> ()"""
    # Detached: with a learnable target, making all tokens alike minimises this loss.
    original = layer_norm(tokens, tokens.shape[-1:]).detach()
    return mse_loss(network.decode(encoded, business), original) * business.numel()


def token_info_nce(network: Network, predicted: Tensor, codes: Tensor) -> Tensor:
    """Eq. 15 as written: each token against its whole codebook. (labels, width), (labels, tokens) -> (labels,)"""
    by_token = predicted.unflatten(-1, (codes.shape[1], -1))
    logits = torch.einsum("ltw,tcw->ltc", by_token, normalize(network.tokens, dim=-1))
    return cross_entropy(logits.flatten(0, 1), codes.flatten(), reduction="none").view_as(codes).sum(dim=1)


def item_info_nce(network: Network, items: Items, predicted: Tensor, lesson: Lesson) -> Tensor:
    """Eq. 15 over whole items: a sampled softmax with the log-Q correction. (labels, width) -> (labels,)"""
    queries = pad(predicted, (0, 1), value=1.0)
    vectors = network.item_vectors(items.at(torch.cat([lesson.target, lesson.negative])))
    targets, negatives = vectors.split([len(lesson.target), len(lesson.negative)])
    positive = (queries * targets).sum(dim=1)
    # Finite, so that a label with every negative barred has a loss of zero and not NaN.
    logits = torch.addmm(lesson.correction, queries, negatives.T).masked_fill_(lesson.barred, -60.0)
    return torch.logaddexp(positive, logits.logsumexp(dim=1)) - positive
