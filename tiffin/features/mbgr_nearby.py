"""The items around a user's places. The score favours them, and an inner product cannot find them."""

from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from scipy.spatial import KDTree

from tiffin.arrays import Texts
from tiffin.features.mbgr_candidates import best_of
from tiffin.features.mbgr_terms import ITEMS, REACHES_KM, closeness, places_of
from tiffin.stores import Found, read_view
from tiffin.workspace import Space

PER_PLACE, PER_QUERY = 16, 64


class Nearby:
    """Each business's open items that have coordinates."""

    def __init__(self, items: pa.Table | None) -> None:
        """`items` is the view of that name, if there is one."""
        self._businesses: dict[str, tuple[Texts, KDTree]] = {}
        if items is not None:
            ids, positions = items["item_id"].to_numpy(), np.column_stack([items[axis] for axis in "xyz"])
            item, business = pc.list_parent_indices(items["businesses"]), pc.list_flatten(items["businesses"])
            offers = pa.table({"item": item, "business": business}).filter(positions[item.to_numpy()].any(axis=1))
            for name, rows in offers.to_pandas().groupby("business")["item"]:
                self._businesses[name] = ids[rows], KDTree(positions[rows])

    @classmethod
    def read(cls, space: Space) -> Self:
        """As of the latest snapshot. Until the next, a store that a hot update adds is found through Milvus alone."""
        return cls(read_view(space, ITEMS, columns=["businesses", *"xyz"]))

    def around(self, users: Found, business: str) -> Texts:
        """(users, at most PER_QUERY): the items closest to most of each user's places, padded with None."""
        if business not in self._businesses or "places" not in users.columns:
            return np.empty((len(users.index), 0), object)
        (ids, tree), places = self._businesses[business], places_of(users)
        user, place = np.nonzero(places[:, 3])
        distance, item = tree.query(places[user, :3, place], range(1, min(PER_PLACE, len(ids)) + 1))
        pull = places[user, 3, place, None] * closeness(distance**2, REACHES_KM[0])
        pairs = user.repeat(item.shape[1]), item.ravel()
        summed = sparse.csr_array((pull.ravel(), pairs), (len(places), len(ids))).tocoo()
        chosen, rank = best_of(summed.row, summed.data, PER_QUERY)
        found = np.full((len(places), PER_QUERY), None)
        found[summed.row[chosen], rank - 1] = ids[summed.col[chosen]]
        return found
