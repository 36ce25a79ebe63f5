"""Counts as ranker inputs: each owner's tallies crossed with the candidate, and the static attributes."""

from collections.abc import Iterable

import numpy as np

from tiffin.arrays import Flags, Floats, Ints
from tiffin.clock import DAY
from tiffin.features.batch import Batch, Features
from tiffin.features.counts_history import history_features
from tiffin.features.tallies import Tallies, describe, key, keys_of
from tiffin.stores import Found, Source

CROSSED_ATTRIBUTES = 6
"""Later attributes of an item are still inputs of the ranker, but get no tallies."""


def crossed_facets(owner: str, facets: Iterable[str]) -> list[str]:
    """Those of an item's facets that a user, an area or a business keeps tallies for."""
    attributes = [f"attribute{number}" for number in range(CROSSED_ATTRIBUTES)]
    kept = {
        "user": ["item", "category", "place", *attributes],
        "area": ["item", "category", "place"],
        "business": ["category", *attributes],
    }
    return [facet for facet in kept[owner] if facet in facets]


def counts_features(batch: Batch, source: Source) -> Features:
    """`counts_<owner>_<facet>` is a tally, as `tallies.describe` gives it. Integer features are hashed IDs."""
    asked, times = batch.requests, batch.timestamp
    until = source.data_until(asked.timestamp)
    user = source.lookup("counts_user", asked.timestamp, user_id=asked.user_id)
    item = source.lookup("counts_item", times, item_id=batch.item_id)
    keys = _keys(item) | {"business": keys_of("business", batch.business), "all": np.full(len(times), key("all"))}
    request_keys = {"all": np.full(len(until), key("all")), "area": keys_of("area", asked.area_id)}

    of_request, of_candidate = _Collector(np.arange(len(until))), _Collector(batch.request)
    users = Tallies(user)
    of_request.cross("user", users, request_keys, ["all", "area"])
    of_candidate.cross("user", users, keys, [*crossed_facets("user", keys), "business"])
    of_candidate.add("item", item)
    if source.has("counts_offer"):
        of_candidate.add("offer", source.lookup("counts_offer", times, item_id=batch.item_id, business=batch.business))
    if source.has("counts_area"):
        areas = Tallies(source.lookup("counts_area", asked.timestamp, area_id=asked.area_id))
        of_request.cross("area", areas, request_keys, ["all"])
        of_candidate.cross("area", areas, keys, crossed_facets("area", keys))
    businesses = Tallies(source.lookup("counts_business", times, business=batch.business))
    of_candidate.cross("business", businesses, keys, ["all", *crossed_facets("business", keys)], np.arange(len(times)))

    moment = until / DAY, asked.hour, asked.day_type == "weekend"
    age = np.where(until < 0, 0, np.log1p(np.maximum(asked.timestamp - until, 0) / DAY))
    del keys["all"], keys["item"]
    counts = Features(
        of_request.features(*moment) | _statics("user", user, _keys(user)) | {"counts_age": age.astype(np.float32)},
        of_candidate.features(*moment) | _statics("item", item, keys),
    )
    return counts | history_features(batch, user, item, until)


class _Collector:
    """Collects the tallies of requests or of candidates, so that all become features in one pass."""

    def __init__(self, request: Ints) -> None:
        self._request = request
        self._names: list[str] = []
        self._parts: list[tuple[Flags, Floats]] = []

    def cross(
        self, owner: str, tallies: Tallies, keys: dict[str, Ints], facets: list[str], owners: Ints | None = None
    ) -> None:
        """The owner is the request's, unless `owners` gives each row its own."""
        self._names += [f"counts_{owner}_{facet}" for facet in facets]
        wanted = np.array([keys[facet] for facet in facets])
        self._parts.append(tallies.find(self._request if owners is None else owners, wanted))

    def add(self, owner: str, found: Found) -> None:
        self._names.append(f"counts_{owner}_all")
        self._parts.append((~found.missing[None], found.columns["tally"].take(found.index[~found.missing], axis=0)))

    def features(self, today: Floats, hour: Floats, weekend: Flags) -> dict[str, Floats]:
        hit, tallies = (np.concatenate(arrays) for arrays in zip(*self._parts, strict=True))
        values = describe(hit, tallies, today[self._request], hour[self._request], weekend[self._request])
        return dict(zip(self._names, values, strict=True))


def _keys(found: Found) -> dict[str, Ints]:
    return {name.removeprefix("key_"): found.take(name) for name in sorted(found.columns) if name.startswith("key_")}


def _statics(owner: str, found: Found, keys: dict[str, Ints]) -> dict[str, Floats]:
    """The owner's IDs and text attributes as keys, and each number with a flag for its absence."""
    features: dict[str, Floats] = {f"counts_{owner}_missing": found.missing.astype(np.float32)}
    if keys:
        features[f"counts_{owner}_keys"] = np.array(list(keys.values()), np.int32).T
    if numbers := [found.take(name) for name in sorted(found.columns) if name.startswith("number_")]:
        features[f"counts_{owner}_numbers"] = np.concatenate(numbers, axis=1)
    return features
