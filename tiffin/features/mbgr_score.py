"""MBGR's user-item score: one definition for the ranker's features, retrieval and validation."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from tiffin.arrays import Floats, Ints
from tiffin.features.mbgr_terms import TERM_NAMES, Askers, compute_terms
from tiffin.stores import Found

HIDDEN = 16
PIECE = 16_384
"""Candidates whose vectors are gathered at once."""


class Mix(NamedTuple):
    """A linear mix of the terms plus one small hidden layer. Holds NumPy arrays, or tensors while it is fitted."""

    linear: Any
    """(terms,)"""
    hidden: Any
    """(terms, HIDDEN)"""
    offset: Any
    """(HIDDEN,)"""
    output: Any
    """(HIDDEN,)"""
    level: Any
    """(1,)"""

    def __call__(self, terms: Any) -> Any:
        """(candidates, terms) -> (candidates,), near the log-probability of being the business's next click."""
        return terms @ self.linear + (terms @ self.hidden + self.offset).clip(min=0) @ self.output + self.level

    @classmethod
    def of(cls, **weights: float) -> Self:
        """A weighted sum of the named terms."""
        flat = np.zeros((len(TERM_NAMES) + 2) * HIDDEN + len(TERM_NAMES) + 1, np.float32)
        flat[[TERM_NAMES.index(name) for name in weights]] = list(weights.values())
        return cls.unpack(flat)

    @classmethod
    def unpack(cls, flat: Any) -> Self:
        """Views of one array or tensor, as `pack` lays it out."""
        terms = len(TERM_NAMES)
        layer = flat[terms:-1].reshape(terms + 2, HIDDEN)
        return cls(flat[:terms], layer[:terms], layer[terms], layer[terms + 1], flat[-1:])

    def pack(self) -> Floats:
        return np.concatenate([np.ravel(part) for part in self], dtype=np.float32)


@dataclass(frozen=True)
class Scored:
    terms: Floats
    score: Floats


def score_candidates(askers: Askers, query: Ints, items: Found) -> Scored:
    """Score key `i` of `items` for `query[i]`. Zero where the item or the business has no row."""
    if askers.business.missing.all() or not len(query):
        return Scored(np.zeros((len(query), len(TERM_NAMES)), np.float32), np.zeros(len(query), np.float32))
    if len(query) > PIECE:
        return _in_pieces(askers, query, items)
    # Every business's row carries the space's one mix.
    mix = Mix.unpack(askers.business.columns["mix"][askers.business.index.max()])
    terms = compute_terms(askers, query, items)
    score, unknown = mix(terms), items.missing | askers.business.missing[query]
    if np.count_nonzero(unknown):
        terms[unknown], score[unknown] = 0, 0
    return Scored(terms, score)


def _in_pieces(askers: Askers, query: Ints, items: Found) -> Scored:
    terms, score = np.empty((len(query), len(TERM_NAMES)), np.float32), np.empty(len(query), np.float32)
    for piece in (slice(start, start + PIECE) for start in range(0, len(query), PIECE)):
        scored = score_candidates(askers, query[piece], items.at(items.index[piece]))
        terms[piece], score[piece] = scored.terms, scored.score
    return Scored(terms, score)
