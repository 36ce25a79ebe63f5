"""GCRank's Dynamic Context Enhancer: a knowledge base of contexts, and its hot updates."""

import json
from collections import Counter
from functools import partial
from typing import Any

from tiffin.features.dce_contexts import CONTEXTS, ITEMS
from tiffin.features.job import Job
from tiffin.files import write_text
from tiffin.producers.dce.categories import Categories
from tiffin.producers.dce.entries import PREFIX, Entry, context_view, hidden_states, key_vectors, language_model
from tiffin.producers.dce.knowledge import Knowledge
from tiffin.producers.dce.online import CALIBRATION, encode_contexts
from tiffin.producers.dce.threshold import calibrate
from tiffin.producers.text.projection import Projection
from tiffin.spread import Tables

__all__ = ["encode_contexts", "encode_items", "fit", "snapshot"]


def fit(job: Job) -> dict[str, Any]:
    """Choose the categories, fit one projection for them and the contexts, and calibrate τ."""
    categories = Categories.fit(job.past, job.config.dce.max_categories)
    categories.save(job.folder)
    knowledge = Knowledge(job.past, categories, job.config.dce)
    model, entries = language_model(job), _entries(knowledge)
    texts = {"context": [entry.prompt for entry in entries], "category": categories.words}
    states = {kind: hidden_states(job, described) for kind, described in texts.items()}
    Projection.fit(states, job.config.dce.width).save(job.folder)

    calibration = calibrate(partial(key_vectors, job), job.config.dce.threshold)
    write_text(job.folder / CALIBRATION, json.dumps(calibration))

    clicks, distinct = knowledge.lifts.contexts, list({*texts["context"], *texts["category"]})
    covered = sum(clicks[entry.context] for entry in entries if entry.level == "exact")
    return calibration | {
        "model": model.checkpoint.name,
        "revision": model.checkpoint.revision,
        "contexts": len(clicks),
        "entries": len(entries),
        "entries_by_level": dict(Counter(entry.level for entry in entries)),
        "exact_share": covered / max(sum(clicks.values()), 1),
        "categories": len(categories.names),
        "prompts": len(distinct),
        "prompt_tokens": sum(map(len, model.tokenize(PREFIX, distinct)[1])),
    }


def snapshot(job: Job) -> Tables:
    """The weekly rebuild of the knowledge base."""
    if job.language:
        yield CONTEXTS, context_view(job, _entries(Knowledge(job.past, Categories.read(job.folder), job.config.dce)))
        yield from encode_items(job, None)


def encode_items(job: Job, item_ids: list[str] | None) -> Tables:
    """These items' rows, or every item's."""
    categories = Categories.read(job.folder)
    vectors = Projection.read(job.folder)("category", hidden_states(job, categories.words))
    yield ITEMS, categories.item_view(job.past, vectors, item_ids)


def _entries(knowledge: Knowledge) -> list[Entry]:
    return [Entry(context, level, knowledge.snippet(context, level)) for context, level in knowledge.entries()]
