"""What the report shows of MBGR: retrieval beside two baselines, and the paper's Figure 2."""

from typing import Any

import numpy as np
import torch

from tiffin.arrays import Flags, Floats, Ints
from tiffin.features.mbgr_score import Mix
from tiffin.producers.mbgr.catalogue import Catalogue
from tiffin.producers.mbgr.holdout import Holdout
from tiffin.producers.mbgr.model import Encoded, Model
from tiffin.producers.mbgr.trials import Trials

PICTURED_ITEMS = 1500
REPEAT_SHARE = 0.05
"""Below this share of repeated clicks, the baselines leave out what the user has clicked."""


def retrieval_figures(trials: Trials, holdout: Holdout, catalogue: Catalogue, mix: Mix) -> list[dict[str, Any]]:
    """HR@10 and NDCG@10 of the reported queries' next clicks: one row per method and slice."""
    seen = 0 if 1 - holdout.early.is_discovery.mean() > REPEAT_SHARE else -1e4
    methods = {
        "mbgr": mix,
        "counter": Mix.of(repeats_30d=1e3, popular_30d=1e-2, seen=seen + 1),
        "popular": Mix.of(popular_30d=1, seen=seen),
    }
    chosen = (holdout.target_order == 0) & holdout.reported[holdout.target_query]
    business, new = holdout.business[holdout.target_query[chosen]], holdout.target_is_new[chosen]
    slices = [("all", None, np.ones(len(new), bool)), ("repeat", None, ~new), ("new", None, new)]
    slices += [("business", name, business == number) for number, name in enumerate(catalogue.businesses)]
    rows = []
    for method, weights in methods.items():
        ranks = target_ranks(trials, weights(trials.terms), trials.target[chosen])
        rows += [
            {"method": method, "slice": kind, "business": name} | _hit_figures(ranks[within])
            for kind, name, within in slices
            if within.any()
        ]
    return rows


def target_ranks(trials: Trials, scores: Floats, targets: Ints) -> Floats:
    """The rank of one candidate per query among those retrieved, ties counting half; infinite if not retrieved."""
    bar = np.full(trials.query.max() + 1, np.inf, np.float32)
    bar[trials.query[targets]] = scores[targets]
    ahead = trials.retrieved * ((scores > bar[trials.query]) + 0.5 * (scores == bar[trials.query]))
    return np.where(trials.retrieved[targets], np.bincount(trials.query, ahead)[trials.query[targets]] + 0.5, np.inf)


@torch.no_grad()
def picture(model: Model, encoded: Encoded, seed: int) -> dict[str, Any]:
    """Two principal components of some offers' summed token embeddings, and of their BID vectors."""
    catalogue, items = encoded.catalogue, encoded.items
    offers = np.random.default_rng(seed).permutation(len(catalogue.offer_item))[:PICTURED_ITEMS]
    business = catalogue.businesses[catalogue.offer_business[offers]]
    shown, network = items.at(model.tensor(catalogue.offer_item[offers])), model.network
    tokens = network.embed(shown._replace(slot=torch.zeros_like(shown.slot)))
    return {
        "business": business.tolist(),
        "tokens": _two_components(tokens.unflatten(-1, (network.config.tokens, -1)).sum(dim=1)),
        "bid": _two_components(network.encode(network.embed(shown), model.business_numbers(business))),
    }


def _hit_figures(ranks: Floats) -> dict[str, Any]:
    hit: Flags = ranks <= 10
    return {"queries": len(ranks), "hr10": float(hit.mean()), "ndcg10": float((hit / np.log2(ranks + 1)).mean())}


def _two_components(vectors: torch.Tensor) -> list[list[float]]:
    centred = np.pad((vectors - vectors.mean(dim=0)).cpu().double().numpy(), ((0, 0), (0, 1)))
    return (centred @ np.linalg.eigh(centred.T @ centred)[1][:, :-3:-1]).round(3).tolist()
