"""GCRank's Collective Context Enhancer (Algorithm 2): vectors of stores, areas and users."""

import json
from typing import Any

import pyarrow as pa

from tiffin.features.cce import AREAS, STORES
from tiffin.features.job import Job
from tiffin.files import write_text
from tiffin.producers.cce.people import area_view, clickers, user_view
from tiffin.producers.cce.prompts import PREFIX, Prompts
from tiffin.producers.cce.stores import OUTLINED, Encoder, encode_items, language_model, plan_stores, store_view
from tiffin.producers.cce.taste import Choices, Owner, Taste
from tiffin.producers.cce.tuning import fine_tune
from tiffin.producers.text.language import ADAPTER
from tiffin.producers.text.projection import Projection
from tiffin.spread import Tables
from tiffin.stores import to_matrix

__all__ = ["encode_items", "fit", "snapshot"]

TASTE_EVENTS = 2_000_000
"""The users' prior has a few hundred numbers, so a sample of users with this many events fits it."""


def fit(job: Job) -> dict[str, Any]:
    """Tune the model, then fit the projection and the tastes on the prompts that the first snapshot will reuse."""
    prompts = Prompts(job.past, job.config.cce)
    record = job.folder / "tuning.json"
    if not record.exists():
        (job.folder / ADAPTER).unlink(missing_ok=True)
        write_text(record, json.dumps(fine_tune(job, prompts, language_model(job))))

    model, plan, areas = language_model(job), plan_stores(job, prompts, None), prompts.areas()
    texts = {"store": plan.texts, "area": list(areas.values())}
    states = {kind: model.embed(PREFIX, described, job.cache, job.ray) for kind, described in texts.items()}
    projection = Projection.fit(states, job.config.cce.width)
    projection.save(job.folder)

    vectors = projection("store", states["store"])
    users = clickers(job.past, job.past.sampled_users("events", TASTE_EVENTS))
    owners: dict[Owner, pa.Array] = {"user_id": users, "area_id": pa.array(areas, pa.string())}
    for owner, ids in owners.items():
        Taste.fit(Choices.of(job.past, owner, ids, plan.item_id), vectors).save(job.folder, owner)

    distinct = list({*texts["store"], *texts["area"]})
    return json.loads(record.read_bytes()) | {
        "model": model.checkpoint.name,
        "revision": model.checkpoint.revision,
        "stores": len(plan.texts),
        "stores_over_budget": int((plan.described_until == OUTLINED).sum()),
        "areas": len(areas),
        "prompts": len(distinct),
        "prompt_tokens": sum(map(len, model.tokenize(PREFIX, distinct)[1])),
    }


def snapshot(job: Job) -> Tables:
    """Without the language model, stores' and areas' vectors stand, and users and tastes follow the new clicks."""
    stores, areas = job.previous(STORES), job.previous(AREAS)
    if job.language:
        prompts, encode = Prompts(job.past, job.config.cce), Encoder.of(job)
        plan, described = plan_stores(job, prompts, stores), prompts.areas()
        # The language model needs the memory.
        prompts.crowds.close()
        stores = store_view(plan, stores, encode)
        yield STORES, stores
        area_id, vectors = pa.array(described, pa.string()), encode("area", list(described.values()))
        areas = area_view(job, area_id, vectors, stores) if described else None
    elif stores is not None and areas is not None:
        areas = area_view(job, areas["area_id"], to_matrix(areas["vector"]), stores)
    if areas is not None:
        yield AREAS, areas
    if stores is not None:
        yield from user_view(job, stores, areas)
