"""GCRank's Algorithm 1, for the consumer: embed, search, then reuse an entry or call the language model."""

import json
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tiffin import clock
from tiffin.arrays import Floats
from tiffin.features.dce_contexts import CONTEXTS, Context, exact_context
from tiffin.features.job import Job, Tables
from tiffin.producers.dce.categories import Categories
from tiffin.producers.dce.entries import Entry, context_view, key_vectors, language_model, situation
from tiffin.producers.dce.knowledge import Knowledge, Snippet
from tiffin.producers.dce.threshold import similarity
from tiffin.producers.text.resident import per_cutoff
from tiffin.stores import Source

CALIBRATION = "threshold.json"
NEIGHBOURS = 8

Search: TypeAlias = Callable[[str, str, Floats, int, Mapping[str, Any]], Any]
"""`VectorIndex.search`"""


def encode_contexts(job: Job, contexts: Sequence[tuple[Context, str | None]], source: Source, search: Search) -> Tables:
    """An exact entry for each context, which may come with its sender's facts. Of repeats, the last counts.

    Only a snapshot's entries are reused or borrowed from, so the result does not depend on what was sent before. The
    first call for a cutoff reads the log and loads the models: make it with no contexts, ahead of time.
    """
    knowledge = _resident(job)
    entries = [_entry(job, knowledge, context, facts, source, search) for context, facts in dict(contexts).items()]
    if entries:
        yield CONTEXTS, context_view(job, entries)


@per_cutoff
def _resident(job: Job) -> Knowledge:
    language_model(job).warm_up()
    key_vectors(job, [uuid.uuid4().hex])  # Only text that is not in the cache loads the model.
    return Knowledge(job.past, Categories.read(job.folder), job.config.dce)


def _entry(
    job: Job, knowledge: Knowledge, context: Context, facts: str | None, source: Source, search: Search
) -> Entry:
    own = Entry(
        context, "exact", knowledge.snippet(context, "exact"), "facts" if facts else "generated", "", facts or ""
    )
    if knowledge.lifts.knows(context):
        return own
    likeness, donor = _nearest(job, own, search)
    bounds = json.loads((job.folder / CALIBRATION).read_bytes())
    hit = likeness > bounds["threshold"]
    if not hit and (facts or likeness <= bounds["borrow_above"]):
        return own
    found = source.lookup(CONTEXTS, np.array([clock.to_micros(clock.now())]), context_id=np.array([donor], object))
    row = {name: found.take(name)[0] for name in found.columns}
    if row["origin"] != "log":
        return own
    lent = replace(own, snippet=Snippet(row["snippet"], row["lifts"], row["merchants"], row["merchant_shares"]))
    if facts:
        return replace(lent, donor=donor)
    return replace(lent, origin="reused" if hit else "borrowed", donor=donor, vector=row["vector"] if hit else None)


def _nearest(job: Job, entry: Entry, search: Search) -> tuple[float, str]:
    """Eq. 3, among entries that agree on the structured fields. Weather and holiday must each be alike."""
    context, embed = entry.context, partial(key_vectors, job)
    hits = search(
        CONTEXTS, "key", embed([entry.wording]), NEIGHBOURS, {"situation": situation(context), "origin": "log"}
    )

    def likeness(other: Context) -> float:
        return min(similarity(embed, context.weather, other.weather), similarity(embed, context.holiday, other.holiday))

    keys = filter(None, hits.keys["context_id"][0])
    return max(((likeness(exact_context(key)), key) for key in keys), default=(-1.0, ""))
