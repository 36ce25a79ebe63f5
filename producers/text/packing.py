"""Prompts packed as a prefix tree: tokens that prompts share at their start are computed once, and none is padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tiffin.arrays import Ints

PACK_TOKENS = 1024
"""Enough rows for a matrix product to run at full rate, and few enough for its operands to stay in the CPU's cache."""

PACK_SCORES = 2**17
"""Attention scores per head in one pack, so that one long prompt among many short ones costs little."""

LENGTH_BAND = 16
"""Attention's cost goes with the square of a pack's longest prompt, so lengths in a pack should differ little."""


@dataclass(frozen=True)
class Pack:
    """A tree whose nodes are tokens. Each prompt owns the nodes past those it shares with the one before it."""

    prompts: Ints
    """(prompts,): their places in the input."""
    lengths: Ints
    shared: Ints
    """(prompts,): how many leading tokens an earlier prompt owns."""
    paths: Ints
    """(prompts, longest): the node at each position; 0 past the end."""
    tokens: Ints
    """(nodes,), by owner and then by position."""
    positions: Ints


def pack(prompts: Sequence[list[int]]) -> Iterator[Pack]:
    """Each prompt is in one pack. Sorting puts it next to the one of like length with which it shares most."""
    members: list[int] = []
    shared: list[int] = []
    nodes = longest = most_owned = 0
    for index in sorted(range(len(prompts)), key=lambda index: (len(prompts[index]) // LENGTH_BAND, prompts[index])):
        length = len(prompts[index])
        common = _common(prompts[members[-1]], prompts[index]) if members else 0
        scores = (len(members) + 1) * max(longest, length) * max(most_owned, length - common)
        if members and (nodes + length - common > PACK_TOKENS or scores > PACK_SCORES):
            yield _tree(prompts, members, shared)
            members, shared = [], []
            nodes = longest = most_owned = common = 0
        members.append(index)
        shared.append(common)
        nodes += length - common
        longest, most_owned = max(longest, length), max(most_owned, length - common)
    if members:
        yield _tree(prompts, members, shared)


def _common(first: list[int], second: list[int]) -> int:
    differing = (place for place, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differing, min(len(first), len(second)))


def _tree(prompts: Sequence[list[int]], members: list[int], shared: list[int]) -> Pack:
    lengths = [len(prompts[index]) for index in members]
    paths = np.zeros((len(members), max(lengths)), np.int64)
    tokens: list[int] = []
    positions: list[int] = []
    for row, (index, common, length) in enumerate(zip(members, shared, lengths, strict=True)):
        paths[row, :common] = paths[row - 1, :common]
        paths[row, common:length] = len(tokens) + np.arange(length - common)
        tokens += prompts[index][common:]
        positions += range(common, length)
    return Pack(np.array(members), np.array(lengths), np.array(shared), paths, np.array(tokens), np.array(positions))
