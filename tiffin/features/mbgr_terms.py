"""The terms of MBGR's user-item score, computed from its published views alone."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tiffin.arrays import Floats, Ints, Texts, Times
from tiffin.clock import DAY
from tiffin.features.owners import per_candidate
from tiffin.stores import Found, Source

ITEMS = "mbgr_item"
USERS = "mbgr_user"
USER_BUSINESSES = "mbgr_user_business"
BUSINESSES = "mbgr_business"

KEY_BITS = 40
"""Items and groups are matched by hashes this wide, which leaves an int64 room for a row number."""

REPEAT_HALF_LIVES = (1, 7, 30, 120)
POPULAR_HALF_LIVES = (3, 30)
GROUPS = ("category", "area", "name")
REACHES_KM = (0.2, 1.5)
EARTH_RADIUS_KM = 6371.0

TERMS = {
    "dense": ("dense", "taste"),
    "repeat": ("seen", "repeats", *(f"repeats_{days}d" for days in REPEAT_HALF_LIVES), "gap", "span", "since"),
    "neighbour": ("follows", "co_clicked"),
    "group": tuple(f"same_{group}" for group in GROUPS),
    "place": ("nearest", *(f"within_{reach}km" for reach in REACHES_KM)),
    "trend": tuple(f"popular_{days}d" for days in POPULAR_HALF_LIVES),
    "item": ("item_clicks", "item_users"),
    "user": ("user_clicks", "user_items"),
    "user_business": ("business_clicks", "business_items", "business_recent"),
    "business": ("business_size", "business_repeats"),
}
TERM_NAMES = tuple(name for names in TERMS.values() for name in names)

SEARCHED = ("dense", "taste", *TERMS["trend"], *TERMS["item"])
"""The terms that an inner product can hold. Milvus searches the weighted sum of them that is closest to the score.

An item's `vector` is its network vector and bias, its text vector where there is text, and then the other terms.
"""


def position_of(lat: Floats, lon: Floats) -> Floats:
    """(n,), (n,) -> (n, 3) kilometres from the Earth's centre, which is where an item without coordinates lies."""
    lat, lon = np.radians(lat), np.radians(lon)
    direction = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)
    return np.where(np.isnan(lat + lon)[..., None], 0, EARTH_RADIUS_KM * direction).astype(np.float32)


def item_positions(items: Found) -> Floats:
    """(keys, 3). The axes are separate columns so that Milvus can filter on them."""
    return np.array([items.take(axis) for axis in "xyz"]).T


def places_of(users: Found) -> Floats:
    """(keys, 4, places): x, y, z and the weight of each user's main places."""
    return users.take("places").reshape(len(users.index), 4, users.columns["places"].shape[1] // 4)


def closeness(squared_km: Floats, reach_km: float) -> Floats:
    return reach_km**2 / (reach_km**2 + squared_km)


def soft_log(weight: Floats) -> Floats:
    """A logarithm that is 0 at 0 and still tells small decayed counts apart."""
    return np.log1p(20 * weight)


@dataclass(frozen=True)
class Askers:
    """What is published about some (user, business, time) queries."""

    user: Found
    user_business: Found
    business: Found
    times: Times
    data_until: Times

    @classmethod
    def look_up(cls, source: Source, user_id: Texts, business: Texts, times: Times) -> Self:
        return cls(
            source.lookup(USERS, times, user_id=user_id),
            source.lookup(USER_BUSINESSES, times, user_id=user_id, business=business),
            source.lookup(BUSINESSES, times, business=business),
            times,
            source.data_until(times),
        )

    def vectors(self) -> Floats:
        """(queries, width + 1): the user's vector for the business, else their general one; then 1, for the bias."""
        own = self.user_business
        vectors = np.where(own.missing[:, None], self.user.take("vector"), own.take("vector"))
        return np.concatenate([vectors, np.ones((len(vectors), 1), np.float32)], axis=1)

    def search_vectors(self) -> Floats:
        """What to ask Milvus with. For an unknown user, only popularity counts."""
        popularity = np.array([name == "popular_30d" for name in SEARCHED], np.float32)
        weights = np.where(self.user.missing[:, None], popularity, self.business.take("search"))
        taste = [weights[:, 1:2] * self.user.take("taste")] if "taste" in self.user.columns else []
        return np.hstack([weights[:, :1] * self.vectors(), *taste, weights[:, 2:]])


def trend_terms(trend: Floats, age: Times) -> Floats:
    """(items, half-lives), (items,) -> the decayed click counts as terms, `age` after each item's last click."""
    days = (np.maximum(age, 0) / DAY).astype(np.float32)
    return soft_log(trend * np.exp2(-days[:, None] / np.array(POPULAR_HALF_LIVES, np.float32)))


def compute_terms(askers: Askers, query: Ints, items: Found) -> Floats:
    """(candidates, terms) in the order of `TERM_NAMES`. Candidate `i` is key `i` of `items`, asked by `query[i]`."""
    user, own, item_key = askers.user, askers.user_business, items.take("item_key")
    user_row = per_candidate(user.index, query)
    group_keys = np.array([items.take(f"{group}_key") for group in GROUPS])
    vectors = items.take("vector")
    blocks = [
        np.array(_products(askers, query, vectors)).T,
        _listed(user, "seen", user_row, item_key, len(TERMS["repeat"])),
        _listed(own, "near", per_candidate(own.index, query), item_key, len(TERMS["neighbour"])),
        _listed(user, "group", user_row, group_keys, 1)[..., 0].T,
        _places(user, query, items),
        trend_terms(items.take("trend"), per_candidate(askers.data_until, query) - items.take("last_click")),
        vectors[:, -len(TERMS["item"]) :],
        np.concatenate([row.take("activity") for row in (user, own, askers.business)], axis=1).take(query, axis=0),
    ]
    return np.concatenate(blocks, axis=1, dtype=np.float32)


def _products(askers: Askers, query: Ints, item_vectors: Floats) -> tuple[Floats, Floats]:
    """The network's score, and how alike the item's text is to the user's latest: tokens are too coarse for brands."""
    vectors, user = askers.vectors(), askers.user
    width = vectors.shape[1]
    # A softmax leaves each query's level free, so the score is taken relative to the business's usual item.
    usual = np.vecdot(vectors, askers.business.take("centre"))
    dense = np.vecdot(per_candidate(vectors, query), item_vectors[:, :width]) - per_candidate(usual, query)
    if "taste" not in user.columns:
        return dense, np.zeros_like(dense)
    return dense, np.vecdot(per_candidate(user.take("taste"), query), item_vectors[:, width : 2 * width - 1])


def _listed(found: Found, name: str, rows: Ints, keys: Ints, width: int) -> Floats:
    """(..., width): what each row's sorted list `<name>_key` holds for each key in `<name>_terms`, else zeros."""
    listed = found.lists[f"{name}_key"]
    if not len(listed.values):
        return np.zeros((*keys.shape, width), np.float32)
    held, wanted = listed.values, rows << KEY_BITS | keys
    if len(listed.offsets) > 2:
        held = (np.arange(len(listed.offsets) - 1) << KEY_BITS).repeat(np.diff(listed.offsets)) | held
    at = held[:-1].searchsorted(wanted)
    return found.lists[f"{name}_terms"].values.reshape(-1, width).take(at, axis=0) * (held[at] == wanted)[..., None]


def _places(user: Found, query: Ints, items: Found) -> Floats:
    """Closeness to the nearest of the user's places, and kernel densities of all of them."""
    if "places" not in user.columns:
        return np.zeros((len(query), len(TERMS["place"])), np.float32)
    places = per_candidate(places_of(user), query)
    position = item_positions(items)
    apart, weight = np.subtract(places[:, :3], position[..., None], order="C"), places[:, 3]
    apart *= apart
    squared = apart[:, 0] + apart[:, 1] + apart[:, 2]
    densities = [soft_log(np.vecdot(weight, closeness(squared, reach))) for reach in REACHES_KM]
    nearest = np.log1p(100 / (squared.min(axis=1) + 1e-3))
    # Unused places and items without coordinates both lie at the Earth's centre.
    return (np.array([nearest, *densities]) * position.any(axis=1)).T
