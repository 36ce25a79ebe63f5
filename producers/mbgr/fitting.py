"""`fit`: semantic IDs, the network on earlier clicks, the mix on later ones, then the network on all."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from tiffin.arrays import Ints
from tiffin.clock import from_micros
from tiffin.config.mbgr import MbgrConfig
from tiffin.data import EVERYONE
from tiffin.errors import TiffinError
from tiffin.features.job import Job
from tiffin.features.mbgr_score import Mix
from tiffin.producers.device import best_device
from tiffin.producers.mbgr.catalogue import Catalogue
from tiffin.producers.mbgr.clicks import Clicks
from tiffin.producers.mbgr.collaborative import Neighbours, spectral_vectors
from tiffin.producers.mbgr.diagnostics import picture, retrieval_figures
from tiffin.producers.mbgr.distributed import train_for
from tiffin.producers.mbgr.holdout import Holdout, Judge
from tiffin.producers.mbgr.lessons import Lessons
from tiffin.producers.mbgr.mixing import counter_mix, fit_mix, search_weights
from tiffin.producers.mbgr.model import Encoded, KnownItems, Model, read_content
from tiffin.producers.mbgr.network import Network
from tiffin.producers.mbgr.popularity import Popularity
from tiffin.producers.mbgr.semantic_ids import Tokenizer, codebook_figures
from tiffin.producers.mbgr.trials import Trials

UNJUDGED_EPOCHS = 3
"""For a log with no held-out click to stop early on."""


def fit(job: Job) -> dict[str, Any]:
    config, seed = job.config.mbgr, job.seed
    catalogue = Catalogue.read(job.past)
    sampled = job.past.sampled_users("clicks", config.fit_clicks)
    clicks = Clicks.read(job.past, catalogue, sampled)
    if not len(clicks):
        raise TiffinError(f"MBGR needs clicks by known users, and the log has none before {job.past.until}.")
    holdout = Holdout.of(clicks, catalogue, config.validation_share, seed)
    lessons = Lessons(holdout.early, catalogue, config)
    model, codebooks = _untrained(job, catalogue, clicks, holdout.early)
    early, final = job.folder / "early.checkpoint", job.folder / "final.checkpoint"

    encoded = model.encode(catalogue, job)
    judge = Judge(holdout, catalogue, encoded.items, new_only=config.additions)
    if len(judge.targets):
        curve = train_for(job, model.network, encoded.items, lessons, config.epochs, early, seed, judge)
        epochs = int(np.argmax(curve)) + 1
    else:
        curve, epochs = [], min(config.epochs, UNJUDGED_EPOCHS)
        train_for(job, model.network, encoded.items, lessons, epochs, early, seed)
    model, retrieval = _mix_and_measure(model, encoded, holdout, _popularity(job, catalogue, holdout, sampled), seed)

    known = replace(model.known, slot=_slots(clicks, clicks, len(catalogue), config))
    model = replace(model, known=known, neighbours=Neighbours.fit(clicks, len(catalogue)))
    encoded, lessons = model.encode(catalogue, job), Lessons(clicks, catalogue, config)
    # Brief, so that the network stays the one that the mix was fitted to.
    train_for(job, model.network, encoded.items, lessons, math.ceil(epochs / 4), final, seed + 1)
    model.save(job.folder)
    early.unlink()
    final.unlink()
    return {
        "retrieval": retrieval,
        "codebooks": codebooks,
        "picture": picture(model, encoded, seed),
        "settings": {
            "clicks": len(clicks),
            "validation_from": from_micros(holdout.cut).isoformat(),
            "validation_queries": len(holdout.user),
            "epochs": epochs,
            "decay_per_day": float(lessons.decay),
            "items_with_residual": int(np.count_nonzero(known.slot)),
        },
        "validation_by_epoch": curve,
    }


def _untrained(job: Job, catalogue: Catalogue, clicks: Clicks, early: Clicks) -> tuple[Model, dict[str, Any]]:
    """A model at its start, and its codebooks' figures. Only sizes come from `clicks`; all else from `early`."""
    config, seed, count = job.config.mbgr, job.seed, len(catalogue)
    content = read_content(catalogue, np.arange(count), job)
    tokenizer = Tokenizer.fit(content, config, seed)
    codes = tokenizer.encode(content)
    codebooks = codebook_figures(tokenizer, content, codes, job.config.models.sentence)

    torch.manual_seed(seed)
    slot = _slots(early, clicks, count, config)
    network = Network(config, len(catalogue.businesses), int(_slots(clicks, clicks, count, config).max()))
    with torch.no_grad():
        network.tokens.copy_(torch.from_numpy(tokenizer.starting_embeddings(seed)))
        if slot.any():
            spectral = spectral_vectors(early, count, config.width, seed)
            network.residuals.weight[slot[slot > 0]] = torch.from_numpy(spectral[slot > 0])
    largest_first = np.argsort(-np.bincount(early.business, minlength=len(catalogue.businesses)), kind="stable")
    mix = counter_mix(early) if config.additions else Mix.of(dense=1)
    [(users,)] = job.past.db.sql("select count(distinct user_id) from clicks").fetchall()
    model = Model(
        tokenizer,
        network.to(best_device()),
        KnownItems(catalogue.item_key, catalogue.content_key, codes, tokenizer.meanings(content), slot),
        Neighbours.fit(early, count),
        mix,
        search_weights(mix),
        catalogue.businesses,
        largest_first[: config.user_vectors // users],
    )
    return model, codebooks


def _popularity(job: Job, catalogue: Catalogue, holdout: Holdout, sampled: str) -> Popularity:
    """At the holdout's cut. Users outside the sample count too, or the mix would learn smaller counts than it gets."""
    total = Popularity.of(holdout.early, catalogue)
    for shard in job.past.shards() if sampled != EVERYONE else ():
        others = Clicks.read(shard.open(), catalogue, f"not ({sampled})")
        total += Popularity.of(others.where(others.time < holdout.cut), catalogue)
    return total


def _mix_and_measure(
    model: Model, encoded: Encoded, holdout: Holdout, popularity: Popularity, seed: int
) -> tuple[Model, list[dict[str, Any]]]:
    """The model with a mix fitted on all held-out queries, and figures from one fitted without the reported users."""
    if not len(holdout.user):
        return model, []
    trials = Trials.run(model, encoded, holdout, popularity, seed)
    measured = mix = model.mix
    if model.network.config.additions:
        measured = fit_mix(model.mix, trials, holdout, ~holdout.reported, seed)
        mix = fit_mix(model.mix, trials, holdout, np.ones_like(holdout.reported), seed)
    figures = retrieval_figures(trials, holdout, encoded.catalogue, measured)
    return replace(model, mix=mix, search=search_weights(mix, trials)), figures


def _slots(learned_from: Clicks, clicks: Clicks, items: int, config: MbgrConfig) -> Ints:
    """Rows are laid out for all `clicks`; an item uses its row once `learned_from` has enough clicks on it."""
    eventually, now = (
        np.bincount(log.item, minlength=items) >= config.residual_clicks for log in (clicks, learned_from)
    )
    return eventually.cumsum() * now * config.additions
