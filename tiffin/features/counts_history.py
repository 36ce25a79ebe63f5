"""A user's last clicks as a sequence, and how near a candidate is to the places that the user goes to."""

import numpy as np

from tiffin.arrays import Floats, Times
from tiffin.clock import DAY
from tiffin.features.batch import Batch, Features
from tiffin.features.owners import per_candidate
from tiffin.features.tallies import keys_of, padded
from tiffin.stores import Found

KM_PER_DEGREE = 111.2
RADII_KM = (0.1, 0.4, 1.6)
PAIRS_AT_ONCE = 200_000

HISTORY = ("counts_history", "counts_history_keys")
TARGET = ("counts_target", "counts_target_keys")

EVENT_FIELDS = ("north", "east", "located", "hour", "weekend", "age", "converted")
"""Of an event in `counts_history`, newest first. `counts_target` has the first five, for the candidate.

Places are in kilometres from the request, or else from the user's last click. Ages are days before the snapshot.
"""

EVENT_KEYS = ("item", "category", "area")
"""Of an event in `counts_history_keys`, and of the candidate in `counts_target_keys`. Zeros pad a history."""


def history_features(batch: Batch, user: Found, item: Found, until: Times) -> Features:
    asked, request = batch.requests, batch.request
    history, position = padded(user, "history", len(EVENT_FIELDS)), item.take("position")
    keys = padded(user, "history_keys", len(EVENT_KEYS)).astype(np.int32)
    placed = np.isfinite(asked.lat + asked.lon)
    origin = np.where(placed[:, None], np.column_stack([asked.lat, asked.lon, placed]), history[:, 0, :3])
    origin = origin.astype(np.float32)

    history[..., :3] = _offsets(history[..., :3], origin[:, None])
    history[..., 5] = np.maximum((until / DAY)[:, None] - history[..., 5], 0) * (keys[..., 0] > 0)
    offsets = _offsets(position, per_candidate(origin, request))
    moment = np.column_stack([asked.hour, asked.day_type == "weekend"]).astype(np.float32)
    category = item.take("key_category") if "key_category" in item.columns else np.zeros(len(request))
    target_keys = [item.take("key_item"), category, keys_of("area", asked.area_id)[request]]
    distance = np.log1p(10 * np.hypot(offsets[:, 0], offsets[:, 1]))
    return Features(
        {"counts_history": history, "counts_history_keys": keys},
        {
            "counts_target": np.concatenate([offsets, moment[request]], axis=1),
            "counts_target_keys": np.array(target_keys, np.int32).T,
            "counts_distance": np.column_stack([distance, offsets[:, 2]]),
            "counts_user_nearness": _nearness(batch, padded(user, "places", 3), position),
        },
    )


def _offsets(points: Floats, origin: Floats) -> Floats:
    """(..., 3) of latitude, longitude and a flag for being known -> (..., 3) of north, east and the same flag"""
    known = points[..., 2] * origin[..., 2]
    north = (points[..., 0] - origin[..., 0]) * KM_PER_DEGREE
    east = ((points[..., 1] - origin[..., 1] + 180) % 360 - 180) * (KM_PER_DEGREE * np.cos(np.radians(origin[..., 0])))
    return np.stack([north * known, east * known, known], axis=-1)


def _nearness(batch: Batch, places: Floats, position: Floats) -> Floats:
    """(requests, places, 3), (n, 3) -> (n, radii + 1): the user's other places around the candidate, and the nearest"""
    lat, lon, weight = (np.ascontiguousarray(places[..., field]) for field in range(3))
    weight = np.sqrt(weight)
    nearness = np.zeros((len(position), len(RADII_KM) + 1), np.float32)
    step = max(1, PAIRS_AT_ONCE // places.shape[1])
    for start in range(0, len(position), step):
        request, at = batch.request[start : start + step], position[start : start + step]
        north = per_candidate(lat, request) - at[:, :1]
        east = (per_candidate(lon, request) - at[:, 1:2]) * np.cos(np.radians(at[:, :1]))
        squared = (north * north + east * east) * KM_PER_DEGREE**2
        weights = per_candidate(weight, request) * (squared > 0) * at[:, 2:]
        for column, radius in enumerate(RADII_KM):
            kernel = np.square(radius**2 / (radius**2 + squared))
            nearness[start : start + step, column] = np.log1p(10 * np.vecdot(kernel, weights))
        nearness[start : start + step, -1] = np.log1p(10 * np.sqrt(((weights > 0) / (squared + 1e-4)).max(axis=1)))
    return nearness
