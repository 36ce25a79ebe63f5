"""Entries (k_i, c_i, s_i, e_d) of the knowledge base (GCRank, Eqs. 2 and 4), as rows of the context view."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from tiffin.arrays import Floats
from tiffin.features.dce_contexts import LEVELS, Context, context_id
from tiffin.features.job import Job
from tiffin.producers.dce.knowledge import Snippet
from tiffin.producers.text import embed_sentences
from tiffin.producers.text.language import LanguageModel
from tiffin.producers.text.phrases import clip, clip_name, sentences
from tiffin.producers.text.projection import Projection
from tiffin.stores import searchable, view_table

PREFIX = "What do people want now?\n"


@dataclass(frozen=True)
class Entry:
    context: Context
    level: str
    snippet: Snippet
    origin: Literal["log", "generated", "facts", "borrowed", "reused"] = "log"
    """"log" in a snapshot. Hot ones come from the log, a sender's facts, a donor's snippet, or all of a donor."""
    donor: str = ""
    facts: str = ""
    vector: Floats | None = None
    """A reused entry's. The others' come from the language model."""

    @property
    def shown(self) -> dict[str, str]:
        """The fields that its level sees, in words. An area's ID says nothing to a model; its facts do."""
        context = self.context
        words = {
            "daypart": context.daypart,
            "day_type": context.day_type,
            "festive": "holiday" if context.festive else "",
            "weather": clip_name(context.weather, 64),
            "holiday": clip_name(context.holiday, 64),
        }
        return {field: word for field, word in words.items() if word and field in LEVELS[self.level]}

    @property
    def prompt(self) -> str:
        """FormatPrompt (Algorithm 1, line 6)."""
        return sentences(", ".join(self.shown.values()), clip(self.facts, 512), self.snippet.text)

    @property
    def wording(self) -> str:
        """What k_i encodes: the free text alone, since the other fields must match exactly."""
        return ", ".join(word for field, word in self.shown.items() if field in ("weather", "holiday"))


def situation(context: Context) -> str:
    """What two contexts must have in common before the similarity of their wording counts."""
    return context_id(context._replace(weather=context.weather and "*", holiday=context.holiday and "*"))


def language_model(job: Job) -> LanguageModel:
    return LanguageModel.of(job.config.models.context_model, job.config.models.precision, job.folder)


def hidden_states(job: Job, prompts: Sequence[str]) -> Floats:
    return language_model(job).embed(PREFIX, prompts, job.cache, job.ray)


def key_vectors(job: Job, texts: Sequence[str]) -> Floats:
    """g_φ"""
    return embed_sentences(texts, job.config.models, job.cache, job.folder)


def context_view(job: Job, entries: Sequence[Entry]) -> pa.Table:
    states = hidden_states(job, [entry.prompt for entry in entries if entry.vector is None])
    generated = iter(Projection.read(job.folder)("context", states))
    table = view_table(
        context_id=[context_id(entry.context, entry.level) for entry in entries],
        vector=np.stack([next(generated) if entry.vector is None else entry.vector for entry in entries]),
        key=key_vectors(job, [entry.wording for entry in entries]),
        lifts=np.stack([entry.snippet.lifts for entry in entries]),
        merchants=np.stack([entry.snippet.merchants for entry in entries]),
        merchant_shares=np.stack([entry.snippet.merchant_shares for entry in entries]),
        snippet=[sentences(clip(entry.facts, 512), entry.snippet.text) for entry in entries],
        situation=[situation(entry.context) if entry.level == "exact" else "" for entry in entries],
        origin=[entry.origin for entry in entries],
        donor=[entry.donor for entry in entries],
    )
    return searchable(table, {"key": "COSINE"}, filters=["situation", "origin"])
