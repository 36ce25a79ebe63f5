"""A user's or an area's taste: the vector whose product with a store's says how much likelier a click on it is.

Eq. 7 averages what was clicked, which is mostly what was shown, along whichever axes the language model happens to
spread most. Taste compares the clicked with the shown, and keeps only the axes along which people really differ.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pyarrow as pa
from safetensors.numpy import load_file, save_file
from scipy import sparse

from tiffin.arrays import Floats
from tiffin.data import Past
from tiffin.files import staged

Owner = Literal["user_id", "area_id"]

STEPS = 2**30


@dataclass(frozen=True)
class Choices:
    """What some owners made of some stores. A person counts once per store, however often they came back."""

    clicked: sparse.csr_array
    """(owners, stores): people who clicked."""
    surprise: sparse.csr_array
    """(owners, stores): clicks beyond the owner's own rate. Without impressions, the clicks."""
    evidence: Floats
    """(owners,): the variance of the surprises, summed."""

    @classmethod
    def of(cls, past: Past, owner: Owner, owners: pa.Array, stores: pa.Array) -> Self:
        for name, ids in (("cce_owners", owners), ("cce_stores", stores)):
            past.db.register(name, pa.table({"id": ids, "place": np.arange(len(ids))}))
        # In whole steps, which add up the same in any order.
        pairs = past.db.sql(f"""
            select row, col, count(*) as people, count_if(steps > 0)::bigint as clickers, sum(steps) / {STEPS} as rate
            from (select o.place as row, s.place as col, ceil({STEPS} * count_if(clicked) / count(*))::bigint as steps
                  from events join cce_owners o on o.id = {owner} join cce_stores s on s.id = item_id
                  group by o.place, s.place, coalesce(user_id, request_id))
            group by all order by all
        """).fetchnumpy()
        row, rate, people = pairs["row"], pairs["rate"], pairs["people"]

        def matrix(values: Floats) -> sparse.csr_array:
            return sparse.csr_array((values, (row, pairs["col"])), (len(owners), len(stores)), np.float64)

        shown = np.bincount(row, people, len(owners))
        if "impressions" not in past.has:
            return cls(matrix(rate), matrix(rate), shown)
        usual = np.bincount(row, rate, len(owners)) / np.maximum(shown, 1)
        return cls(matrix(pairs["clickers"]), matrix(rate - people * usual[row]), shown * usual * (1 - usual))


@dataclass(frozen=True)
class Taste:
    """A Gaussian prior over owners' logistic weights, by the method of moments."""

    centre: Floats
    axes: Floats
    """(width, width): whitens store vectors, and makes the prior diagonal."""
    variances: Floats

    @classmethod
    def fit(cls, choices: Choices, stores: Floats) -> Self:
        popularity = choices.clicked.sum(0) + 1e-3
        centre = np.average(stores, 0, popularity)
        centred = stores - centre
        spread, axes = np.linalg.eigh(centred.T * popularity @ centred / popularity.sum())
        whiten = axes / np.sqrt(spread.clip(0) + 1e-4)
        white = centred @ whiten
        # Busy owners are measured better, but must not speak for all.
        weight = (choices.evidence + 5.0) ** -2
        scores = choices.surprise @ white
        # Only agreement between different stores shows a taste: a store's agreement with itself is noise or habit.
        noise = white.T * (weight @ choices.surprise.power(2)) @ white
        prior = (scores.T * weight @ scores - noise) / max(weight @ choices.evidence**2, 1.0)
        variances, turn = np.linalg.eigh(prior)
        return cls(centre, np.ascontiguousarray(whiten @ turn), variances.clip(0))

    @classmethod
    def read(cls, folder: Path, owner: Owner) -> Self:
        return cls(**load_file(folder / f"taste-{owner}.safetensors"))

    def save(self, folder: Path, owner: Owner) -> None:
        with staged(folder / f"taste-{owner}.safetensors") as draft:
            save_file(vars(self), draft)

    def __call__(self, choices: Choices, stores: Floats) -> Floats:
        """(owners, width): one Newton step from the prior's mean. Little evidence gives a short vector."""
        scores = choices.surprise @ ((stores - self.centre) @ self.axes)
        evidence = choices.evidence[:, None]
        # More than the evidence where single stores' appeal drives an owner's clicks, as in a busy area.
        noise = np.maximum(choices.surprise.power(2).sum(1)[:, None], evidence) + 1e-9
        return scores * evidence * self.variances / (noise + evidence**2 * self.variances) @ self.axes.T
