"""Fit the mix of terms on clicks that the network has not seen, where its memory of the labels cannot mislead."""

import numpy as np
import pandas as pd
import torch

from tiffin.arrays import Flags, Floats
from tiffin.features.mbgr_score import Mix
from tiffin.features.mbgr_terms import SEARCHED, TERM_NAMES
from tiffin.producers.mbgr.clicks import Clicks
from tiffin.producers.mbgr.holdout import Holdout
from tiffin.producers.mbgr.trials import Trials

STEPS = 400
BATCH_QUERIES = 96
LEARNING_RATE = 0.06
PASSES = 80
PRIOR = 4.0
"""The pull towards the start. It is not multiplied by the number of queries, so small logs stay near the counter."""
LEVEL_PENALTY = 0.02
"""Keeps each softmax's denominator near 1, so that the ranker can compare scores across users and businesses."""


def counter_mix(clicks: Clicks) -> Mix:
    """Own recent favourites, as far as this log's users come back, then popular and similar items."""
    discoveries = clicks.is_discovery.sum()
    repeat_odds = (len(clicks) - discoveries + 1) / (discoveries + 1)
    return Mix.of(seen=1 + np.log(repeat_odds), repeats_30d=1.0, popular_30d=0.3, dense=0.5, taste=1.0)


def fit_mix(counter: Mix, trials: Trials, holdout: Holdout, queries: Flags, seed: int) -> Mix:
    """Minimise the softmax loss of the chosen queries' next clicks; each later click counts half as much."""
    if not queries.any():
        return counter
    random = np.random.default_rng(seed)
    sample = trials.terms[:: max(1, len(trials.terms) // 50_000)]
    mean, scale = sample.mean(axis=0), sample.std(axis=0).clip(min=0.3)
    label = np.bincount(trials.target, 0.5**holdout.target_order, len(trials.query)).astype(np.float32)

    batch_of = np.full(len(queries), -1)
    batch_count = -(-queries.sum() // BATCH_QUERIES)
    batch_of[random.permutation(np.flatnonzero(queries))] = np.arange(queries.sum()) % batch_count
    batch = batch_of.astype(np.int16)[trials.query]
    batches = []
    for rows in (np.flatnonzero(batch == number) for number in range(batch_count)):
        query = (np.diff(trials.query[rows], prepend=trials.query[rows[0]]) != 0).cumsum()
        arrays = (trials.terms[rows] - mean) / scale, np.log(trials.stands_for[rows]), query, label[rows]
        batches.append(tuple(map(torch.from_numpy, arrays)))

    start = torch.from_numpy(counter._replace(linear=counter.linear * scale, level=[-7]).pack())
    flat = start.clone()
    Mix.unpack(flat).hidden.copy_(torch.from_numpy(random.normal(0, 0.2, counter.hidden.shape)))
    optimiser = torch.optim.Adam([flat.requires_grad_()], betas=(0.9, 0.95), fused=True)
    steps = min(STEPS, PASSES * len(batches))
    for step in range(steps):
        terms, correction, query, weight = batches[step % len(batches)]
        loss = _softmax_loss(Mix.unpack(flat)(terms) + correction, query, weight)
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
        optimiser.zero_grad()
        (loss + PRIOR / queries.sum() * (flat - start).square().sum()).backward()
        optimiser.step()

    fitted = Mix.unpack(flat.detach().numpy())
    linear, hidden = fitted.linear / scale, fitted.hidden / scale[:, None]
    return Mix(linear, hidden, fitted.offset - mean @ hidden, fitted.output, fitted.level - mean @ linear)


def search_weights(mix: Mix, trials: Trials | None = None) -> Floats:
    """The weights of the searched terms: the mix's own, or those that best predict it among a query's new items."""
    columns = [TERM_NAMES.index(name) for name in SEARCHED]
    if trials is None:
        return mix.linear[columns]
    new = trials.terms[:, TERM_NAMES.index("seen")] == 0
    values = pd.DataFrame(np.column_stack([trials.terms[:, columns], mix(trials.terms)])[new], dtype=np.float64)
    centred = (values - values.groupby(trials.query[new]).transform("mean")).to_numpy()
    # A ridge towards the mix's own weights, which stand where a term does not vary.
    moments = centred.T @ centred
    ridge = np.linalg.solve(moments[:-1, :-1] + np.eye(len(columns)), moments[:-1, -1] + mix.linear[columns])
    return ridge.astype(np.float32)


def _softmax_loss(scores: torch.Tensor, query: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
    """All three are (candidates,); `query` counts up from 0."""
    zeros = scores.new_zeros(int(query[-1]) + 1)
    peak = zeros.scatter_reduce(0, query, scores.detach(), "amax", include_self=False)
    log_total = zeros.scatter_add(0, query, (scores - peak.gather(0, query)).exp()).log() + peak
    loss = zeros.scatter_add(0, query, label) @ log_total - label @ scores
    return loss / label.sum() + LEVEL_PENALTY * log_total.square().mean()
