"""What a ranker takes from its training rows before it trains: its inputs, their scales and its vocabulary."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from tiffin.arrays import Floats, Ints
from tiffin.features.counts_history import HISTORY, TARGET
from tiffin.features.examples import Examples, resized
from tiffin.ranker_tf.variants import Variant

SAMPLE = 50_000
NARROW = 16
"""A wider feature is a raw vector, scaled so that all of it weighs as much as `VECTOR_WEIGHT` scalars."""
VECTOR_WEIGHT = 0.25

MIN_OCCURRENCES = 100
MIN_ITEM_OCCURRENCES = 1000
"""An item's own embedding memorises its training labels within one epoch, unless it has very many."""
VOCABULARY = 16_384


class Scale(BaseModel):
    """Per column. Values are clipped to the range seen in training, since a network extrapolates badly."""

    mean: list[float]
    factor: list[float]
    low: list[float]
    high: list[float]

    @classmethod
    def of(cls, name: str, values: Floats) -> Self:
        if name.endswith("_missing"):
            # Training sets these flags at random, whether or not its rows have them.
            return cls(mean=[0.0], factor=[1.0], low=[0.0], high=[1.0])
        sample = values[:: -(-len(values) // SAMPLE)].astype(np.float64)
        sample = sample.reshape(len(sample), -1)
        mean, spread, width = sample.mean(0), sample.std(0), sample.shape[1]
        low, high = np.maximum(sample.min(0), mean - 8 * spread), np.minimum(sample.max(0), mean + 8 * spread)
        weight = 1 if width <= NARROW else np.sqrt(VECTOR_WEIGHT / width)
        factor = np.divide(weight, spread, out=np.zeros(width), where=spread > 1e-6)
        return cls(mean=mean.tolist(), factor=factor.tolist(), low=low.tolist(), high=high.tolist())


class Layout(BaseModel):
    request: dict[str, tuple[int, ...]]
    candidate: dict[str, tuple[int, ...]]
    """The inputs, with the shape of each for one request or candidate."""
    scales: dict[str, Scale]
    """Of the inputs that are numbers. The others are keys, or belong to the history."""
    vocabulary: list[int]
    """The keys that have an embedding, the most frequent first."""

    @classmethod
    def of(cls, examples: Examples, variant: Variant) -> Self:
        request, candidate = examples.features.request, examples.features.candidate
        taken = {name: values for name, values in (request | candidate).items() if variant.takes(name)}
        keys = {name: values for name, values in taken.items() if values.dtype.kind == "i" and name not in HISTORY}
        numbers = (name for name in taken if name not in (*keys, *HISTORY, *TARGET))
        scales = {name: scale for name in numbers if any((scale := Scale.of(name, taken[name])).factor)}
        shapes = {name: taken[name].shape[1:] for name in (*scales, *keys, *TARGET)}
        # The longest histories would otherwise set the cost of every row.
        length = max(2, int(np.quantile((request[HISTORY[1]][..., 0] > 0).sum(1), 0.99)))
        shapes |= {name: (length, request[name].shape[2]) for name in HISTORY}
        return cls(
            request={name: shape for name, shape in shapes.items() if name in request},
            candidate={name: shape for name, shape in shapes.items() if name in candidate},
            scales=scales,
            vocabulary=_frequent(np.concatenate([values.ravel() for values in keys.values()]), keys[TARGET[1]][:, 0]),
        )

    def block(self, examples: Examples, groups: Ints) -> dict[str, NDArray[Any]]:
        """The inputs for these groups of candidates."""
        block = examples.block(groups, [*self.request, *self.candidate])
        return block | {name: resized(block[name], self.request[name][0]) for name in HISTORY}


def _frequent(keys: Ints, items: Ints) -> list[int]:
    distinct, counts = np.unique(keys[keys > 0], return_counts=True)
    enough = counts >= np.where(np.isin(distinct, items), MIN_ITEM_OCCURRENCES, MIN_OCCURRENCES)
    return distinct[enough][np.argsort(-counts[enough], kind="stable")[:VOCABULARY]].tolist()
