"""Array operations by group and row. NumPy adds in a fixed order, so unchanged entities keep identical rows."""

import numpy as np

from tiffin.arrays import Floats, Ints


def offsets_of(group: Ints, groups: int) -> Ints:
    """Where each group starts in a sorted `group`, and where the last ends."""
    return np.concatenate([[0], np.bincount(group, minlength=groups).cumsum()])


def rank_within(group: Ints, weight: Floats) -> Ints:
    """0 for each group's heaviest entry, then 1 and so on; ties keep their order. Weights are not negative."""
    # The bits of such floats sort as the floats do, and one integer key sorts much faster than two keys.
    order = np.argsort((group.astype(np.int64) << 32) - weight.astype(np.float32).view(np.int32), kind="stable")
    ordered = group[order]
    ranks = np.empty(len(group), np.int64)
    ranks[order] = np.arange(len(group)) - offsets_of(ordered, 0)[ordered]
    return ranks


def unit_rows(vectors: Floats) -> Floats:
    """Rows of zeros stay so."""
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-6)


def largest(group: Ints, values: Ints, groups: int) -> Ints:
    """Each group's largest value; 0 for an empty group."""
    result = np.full(groups, np.iinfo(np.int64).min)
    np.maximum.at(result, group, values)
    return np.where(np.bincount(group, minlength=groups) > 0, result, 0)


def steady(vectors: Floats) -> Floats:
    """Rounded: a matrix product's last bits vary with the batch, and would make a refresh rewrite every row."""
    return (vectors * 256).round() / 256
