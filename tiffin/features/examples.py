"""Assembled features of many rows, and how they are cut into blocks of requests by candidates."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tiffin.arrays import Floats, Ints
from tiffin.features.batch import Features

REQUEST_COST = 4
"""About how many candidates' work it takes to encode one request's history."""


@dataclass(frozen=True)
class Examples:
    features: Features
    request: Ints
    """For each candidate, its request."""

    @classmethod
    def joined(cls, pieces: Iterable[Self]) -> Self:
        """End to end. Empties the pieces as it goes, so that no feature but one is ever held twice."""
        parts = list(pieces)
        starts = np.cumsum([0, *(piece.requests for piece in parts)])
        request = np.concatenate([piece.request + start for piece, start in zip(parts, starts, strict=False)])
        features = Features(
            _joined([piece.features.request for piece in parts]), _joined([piece.features.candidate for piece in parts])
        )
        return cls(features, request)

    @property
    def requests(self) -> int:
        return len(next(iter(self.features.request.values())))

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values in (self.features.request | self.features.candidate).values())

    def group_size(self, most: int) -> int:
        """The candidates per group that waste least on padding and on encoding a request twice."""
        sizes, requests = np.unique(np.bincount(self.request), return_counts=True)
        options = np.arange(1, min(sizes[-1], most) + 1)
        groups = -(-sizes // options[:, None]) @ requests
        return int(options[np.argmin(groups * (options + REQUEST_COST))])

    def groups(self, size: int) -> Ints:
        """(groups, size) candidates, each group of one request, padded with -1."""
        order, sizes = np.argsort(self.request, kind="stable"), np.bincount(self.request)
        room = -(-sizes // size) * size
        padding = np.cumsum(room - sizes) - (room - sizes)
        slots = np.full(room.sum(), -1)
        slots[np.arange(len(order)) + np.repeat(padding, sizes)] = order
        return slots.reshape(-1, size)

    def block(self, groups: Ints, names: Iterable[str]) -> dict[str, NDArray[Any]]:
        """(..., size) -> request features as (..., *shape), and candidate features as (..., size, *shape)"""
        request, candidate = self.features.request, self.features.candidate
        asked = self.request[groups[..., 0]]
        return {
            name: request[name].take(asked, axis=0) if name in request else candidate[name].take(groups, axis=0)
            for name in names
        }

    def shuffled(self, prefixes: tuple[str, ...], seed: int) -> "Examples":
        """With the features of these prefixes dealt out to other rows."""
        random = np.random.default_rng(seed)

        def dealt(features: Mapping[str, NDArray[Any]], rows: int) -> dict[str, NDArray[Any]]:
            order = random.permutation(rows)
            return {name: values[order] if name.startswith(prefixes) else values for name, values in features.items()}

        request, candidate = self.features.request, self.features.candidate
        return Examples(Features(dealt(request, self.requests), dealt(candidate, len(self.request))), self.request)


@dataclass(frozen=True)
class Labelled:
    examples: Examples
    labels: Floats
    """(candidates, heads): clicked, then converted if the log has it. NaN where a head has nothing to learn."""


def resized(sequences: NDArray[Any], length: int) -> NDArray[Any]:
    """(..., any length, fields) -> (..., length, fields), cut or padded with zeros at the end"""
    if sequences.shape[-2] >= length:
        return sequences[..., :length, :]
    padded = np.zeros((*sequences.shape[:-2], length, sequences.shape[-1]), sequences.dtype)
    padded[..., : sequences.shape[-2], :] = sequences
    return padded


def _joined(pieces: list[dict[str, NDArray[Any]]]) -> dict[str, NDArray[Any]]:
    joined = {}
    for name in list(pieces[0]):
        arrays = [piece.pop(name) for piece in pieces]
        if arrays[0].ndim == 3:
            longest = max(array.shape[1] for array in arrays)
            arrays = [resized(array, longest) for array in arrays]
        joined[name] = np.concatenate(arrays)
    return joined
