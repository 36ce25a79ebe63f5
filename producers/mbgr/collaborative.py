"""What the clicks say about items without any training: a spectral start for residuals, and each item's neighbours."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from tiffin.arrays import Floats, Ints
from tiffin.producers.mbgr.clicks import Clicks
from tiffin.producers.mbgr.groups import rank_within, unit_rows

NEIGHBOURS = 50
FOLLOWING = 5
"""How many later clicks count as following a click."""
RECENT_ITEMS = 60
"""A user's latest discoveries that count as clicked together. Pairs grow with the square of this."""
BLOCK = 4096


def spectral_vectors(clicks: Clicks, items: int, width: int, seed: int) -> Floats:
    """(items, width): unit rows of a randomised SVD of the degree-normalised user-item matrix."""
    first = clicks.is_discovery
    matrix = _balanced(_matrix(1, clicks.user[first], clicks.item[first], (len(clicks.user_id), items)))
    basis = np.random.default_rng(seed).standard_normal((items, width + 16), np.float32)
    # The spectrum is flat, so many multiplications are needed; they cost far less than making the basis orthogonal.
    for _ in range(4):
        for _ in range(4):
            basis = matrix.T @ (matrix @ basis)
        basis = np.linalg.qr(basis)[0]
    strengths, axes = np.linalg.eigh(basis.T @ (matrix.T @ (matrix @ basis)))
    vectors = (basis @ axes * strengths.clip(min=0) ** 0.5)[:, ::-1][:, :width]
    return unit_rows(np.pad(vectors, ((0, 0), (0, width - vectors.shape[1]))))


@dataclass(frozen=True)
class Neighbours:
    """Two (items, items) graphs, each row cut to its strongest entries."""

    follows: sparse.csr_array
    co_clicked: sparse.csr_array

    @classmethod
    def fit(cls, clicks: Clicks, items: int) -> Self:
        found = clicks.where(clicks.is_discovery)
        follows = sparse.csr_array((items, items), dtype=np.float32)
        for step in range(1, FOLLOWING + 1):
            same_user = np.flatnonzero(found.user[step:] == found.user[:-step])
            follows += _matrix(1 / step, found.item[same_user], found.item[same_user + step], (items, items))

        recent = found.offsets[found.user + 1] - np.arange(len(found)) <= RECENT_ITEMS
        owned = _balanced(_matrix(1, found.user[recent], found.item[recent], (len(found.user_id), items)), 0.25)
        owners = owned.T.tocsr()
        co_clicked = [_strongest(owners[start : start + BLOCK] @ owned) for start in range(0, items, BLOCK)]
        return cls(_strongest(_balanced(follows + 0.5 * follows.T)), sparse.vstack(co_clicked, format="csr"))


def _matrix(weight: float, rows: Ints, columns: Ints, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.full(len(rows), weight, np.float32), (rows, columns)), shape=shape)


def _balanced(matrix: sparse.csr_array, row_power: float = 0.5) -> sparse.csr_array:
    """Entries divided by roots of their row's and their column's sums, so that popularity alone makes no link."""
    rows, columns = matrix.sum(axis=1) + 1, matrix.sum(axis=0) + 1
    return (sparse.diags_array(rows**-row_power) @ matrix @ sparse.diags_array(columns**-0.5)).tocsr()


def _strongest(matrix: sparse.csr_array) -> sparse.csr_array:
    entries = matrix.tocoo()
    keep = rank_within(entries.row, entries.data) < NEIGHBOURS
    return sparse.csr_array((entries.data[keep], (entries.row[keep], entries.col[keep])), shape=matrix.shape)
