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
from tiffin.features.job import Job
from tiffin.producers.dce.categories import Categories
from tiffin.producers.dce.entries import Entry, context_view, key_vectors, language_model, situation
from tiffin.producers.dce.knowledge import Knowledge, Snippet
from tiffin.producers.dce.threshold import same_qualifiers, similarity
from tiffin.producers.text.resident import per_cutoff
from tiffin.spread import Tables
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
    snippet = knowledge.snippet(context, "exact")
    own = Entry(context, "exact", snippet, "facts" if facts else "generated", facts=facts or "")
    if knowledge.lifts.knows(context):
        return own
    bounds = json.loads((job.folder / CALIBRATION).read_bytes())
    hit, likeness, donor = _nearest(job, own, search, bounds["threshold"])
    if not hit and likeness <= bounds["borrow_above"]:
        return own
    found = source.lookup(CONTEXTS, np.array([clock.to_micros(clock.now())]), context_id=np.array([donor], object))
    row = {name: found.take(name)[0] for name in found.columns}
    # Milvus can be a moment behind a rebuild or a sender's update.
    if row["origin"] != "log":
        return own
    snippet = Snippet(row["snippet"], row["lifts"], row["merchants"], row["merchant_shares"])
    lent = replace(own, snippet=snippet, donor=donor)
    if facts:
        return lent
    return replace(lent, origin="reused", vector=row["vector"]) if hit else replace(lent, origin="borrowed")


def _nearest(job: Job, entry: Entry, search: Search, threshold: float) -> tuple[bool, float, str]:
    """Eq. 3 among entries that agree on the structured fields: whether it is a hit, how alike it is, and its key."""
    embed = partial(key_vectors, job)
    filters = {"situation": situation(entry.context), "origin": "log"}
    hits = search(CONTEXTS, "key", embed([entry.wording]), NEIGHBOURS, filters)

    def compared(key: str) -> tuple[bool, float, str]:
        # Each on its own, or one holiday's long name would make rain and sun alike.
        ours, theirs = entry.context, exact_context(key)
        pairs = [(ours.weather or "", theirs.weather or ""), (ours.holiday or "", theirs.holiday or "")]
        likeness = min(similarity(embed, *pair) for pair in pairs)
        return likeness > threshold and all(same_qualifiers(*pair) for pair in pairs), likeness, key

    return max(map(compared, filter(None, hits.keys["context_id"][0])), default=(False, -np.inf, ""))
