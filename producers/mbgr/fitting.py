"""`fit`: semantic IDs, the network on earlier clicks, the mix on later ones, then the network on all."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from tiffin.arrays import Ints
from tiffin.clock import from_micros
from tiffin.config.mbgr import MbgrConfig
from tiffin.errors import TiffinError
from tiffin.features.job import Job
from tiffin.features.mbgr_score import Mix
from tiffin.producers.device import best_device
from tiffin.producers.mbgr.catalogue import Catalogue
from tiffin.producers.mbgr.clicks import Clicks
from tiffin.producers.mbgr.collaborative import Neighbours, spectral_vectors
from tiffin.producers.mbgr.diagnostics import picture, retrieval_figures
from tiffin.producers.mbgr.holdout import Holdout, Judge
from tiffin.producers.mbgr.lessons import Lessons
from tiffin.producers.mbgr.mixing import COUNTER, fit_mix
from tiffin.producers.mbgr.model import KnownItems, Model, read_content
from tiffin.producers.mbgr.network import Network
from tiffin.producers.mbgr.semantic_ids import Tokenizer, codebook_figures
from tiffin.producers.mbgr.training import train
from tiffin.producers.mbgr.trials import Trials

UNJUDGED_EPOCHS = 3
"""For a log with no held-out click to stop early on."""


def fit(job: Job) -> dict[str, Any]:
    config, seed = job.config.mbgr, job.seed
    catalogue = Catalogue.read(job.past)
    clicks = Clicks.read(job.past, catalogue)
    if not len(clicks):
        raise TiffinError(f"MBGR needs clicks by known users, and the log has none before {job.past.until}.")
    job.folder.mkdir(parents=True, exist_ok=True)
    checkpoints = job.folder / "early.checkpoint", job.folder / "final.checkpoint"
    holdout = Holdout.of(clicks, catalogue, config.validation_share, seed)
    lessons = Lessons(holdout.early, catalogue, config)

    content = read_content(catalogue, np.arange(len(catalogue)), job)
    tokenizer = Tokenizer.fit(content, config, seed)
    codes = tokenizer.encode(content)
    codebooks = codebook_figures(tokenizer, content, codes, job.config.models.sentence)
    model = _untrained(tokenizer, codes, catalogue, clicks, holdout.early, config, seed)

    items = model.items(catalogue, job)
    judge = Judge(holdout, catalogue, items, new_only=config.additions)
    judged = len(judge.targets) > 0
    epochs = config.epochs if judged else min(config.epochs, UNJUDGED_EPOCHS)
    curve = train(
        model.network,
        items,
        lessons,
        epochs=epochs,
        judge=judge if judged else None,
        checkpoint=checkpoints[0],
        seed=seed,
    )

    mix, retrieval = model.mix, []
    if len(holdout.user):
        trials = Trials.run(model, items, catalogue, holdout, seed)
        if config.additions:
            mix = fit_mix(trials, holdout, ~holdout.reported, seed)
        retrieval = retrieval_figures(trials, holdout, catalogue, mix)
        if config.additions:
            mix = fit_mix(trials, holdout, np.ones_like(holdout.reported), seed)

    known = replace(model.known, slot=_slots(clicks, clicks, len(catalogue), config))
    model = replace(model, mix=mix, known=known, neighbours=Neighbours.fit(clicks, len(catalogue)))
    items, lessons = model.items(catalogue, job), Lessons(clicks, catalogue, config)
    best_epoch = int(np.argmax(curve)) + 1
    train(
        model.network, items, lessons, epochs=-(-best_epoch // 4), judge=None, checkpoint=checkpoints[1], seed=seed + 1
    )
    model.save(job.folder)
    for checkpoint in checkpoints:
        checkpoint.unlink()
    return {
        "retrieval": retrieval,
        "codebooks": codebooks,
        "picture": picture(model, items, catalogue, seed),
        "settings": {
            "validation_from": from_micros(holdout.cut).isoformat(),
            "validation_queries": len(holdout.user),
            "epochs": best_epoch,
            "decay_per_day": float(lessons.decay),
            "items_with_residual": int(np.count_nonzero(known.slot)),
        },
        "validation_by_epoch": curve if judged else [],
    }


def _untrained(
    tokenizer: Tokenizer,
    codes: Ints,
    catalogue: Catalogue,
    clicks: Clicks,
    early: Clicks,
    config: MbgrConfig,
    seed: int,
) -> Model:
    """Only the sizes of tables come from `clicks`; all that is learned comes from `early`."""
    torch.manual_seed(seed)
    slot = _slots(early, clicks, len(catalogue), config)
    network = Network(config, len(catalogue.businesses), int(_slots(clicks, clicks, len(catalogue), config).max()))
    with torch.no_grad():
        network.tokens.copy_(torch.from_numpy(tokenizer.starting_embeddings(seed)))
        if slot.any():
            spectral = spectral_vectors(early, len(catalogue), config.width, seed)
            network.residuals.weight[slot[slot > 0]] = torch.from_numpy(spectral[slot > 0])
    largest_first = np.argsort(-np.bincount(early.business, minlength=len(catalogue.businesses)), kind="stable")
    return Model(
        tokenizer,
        network.to(best_device()),
        KnownItems(catalogue.item_key, catalogue.content_key, codes, slot),
        Neighbours.fit(early, len(catalogue)),
        COUNTER if config.additions else Mix.of(dense=1),
        catalogue.businesses,
        largest_first[: config.user_vectors // len(clicks.user_id)],
    )


def _slots(learned_from: Clicks, clicks: Clicks, items: int, config: MbgrConfig) -> Ints:
    """Rows are laid out for all `clicks`; an item uses its row once `learned_from` has enough clicks on it."""
    eventually, now = (
        np.bincount(log.item, minlength=items) >= config.residual_clicks for log in (clicks, learned_from)
    )
    return eventually.cumsum() * now * config.additions
