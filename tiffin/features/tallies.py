"""A tally is what an owner (a user, item, area or business) did with one key (an item, a category, ...).

An owner's row lists its keys in order, with a tally for each. This module is the part that writers and readers
share: the keys, a tally's layout, and the features made from one.
"""

import hashlib
from functools import lru_cache
from itertools import repeat

import numpy as np

from tiffin.arrays import Flags, Floats, Ints, Texts
from tiffin.stores import Found, Ragged

KEY_BITS = 31
KEY_SQL = f"(md5_number_lower(facet || ':' || coalesce(value::varchar, '')) % {2**KEY_BITS})::integer"
"""The body of the DuckDB macro that equals `key`."""

RECENT_DAYS, LASTING_DAYS = 3, 30
"""Half-lives."""

HARMONICS = (1, 2, 3)

STATISTICS = (
    "shown", "expected", "clicks", "firsts", "conversions", "expected_conversions", "weekend",
    "recent", "lasting", "lasting_expected", "last_click",
    *(f"{wave}{harmonic}" for wave in ("cos", "sin") for harmonic in HARMONICS),
)  # fmt: skip
"""`expected` counts are what the businesses' usual rates would give. `firsts` are users' first clicks on an item.

A decayed count is held as the day on which it has faded to 1, so that a tally changes only when it gets an event.
"""

WIDTH = 12
"""Features per tally."""


@lru_cache(maxsize=65536)
def key(facet: str, value: object = None) -> int:
    """A value's hash. Zero stands for no key."""
    text = f"{facet}:{'' if value is None else value}"
    return int.from_bytes(hashlib.md5(text.encode(), usedforsecurity=False).digest()[8:], "little") % 2**KEY_BITS


def keys_of(facet: str, values: Texts) -> Ints:
    return np.fromiter(map(key, repeat(facet), values.tolist()), np.int32, len(values))


def spans(starts: Ints, lengths: Ints) -> Ints:
    """`arange(start, start + length)` of each pair, end to end."""
    return np.arange(lengths.sum()) + (starts - lengths.cumsum() + lengths).repeat(lengths)


def padded(found: Found, name: str, fields: int) -> Floats:
    """A list of records with `fields` values each -> (keys asked, longest or 1, fields), padded with zeros."""
    column, there = found.lists[name], ~found.missing
    starts, lengths = np.zeros((2, len(there)), np.int64)
    starts[there] = column.offsets[found.index[there]]
    lengths[there] = column.offsets[found.index[there] + 1] - starts[there]
    table = np.zeros((len(there), max(lengths.max(initial=0), fields)), column.values.dtype)
    table[np.arange(table.shape[1]) < lengths[:, None]] = column.values[spans(starts, lengths)]
    return table.reshape(len(there), table.shape[1] // fields, fields)


class Tallies:
    """The tallies of the owners that a look-up found."""

    def __init__(self, found: Found) -> None:
        keys: Ragged = found.lists["keys"]
        rows = np.unique(found.index[~found.missing]).astype(np.int64)
        lengths = keys.offsets[rows + 1] - keys.offsets[rows]
        self._index = found.index.astype(np.int64)
        self._places = spans(keys.offsets[rows], lengths)
        # The last entry is larger than any that can be asked for, so that a search never runs off the end.
        self._sorted = np.concatenate([(rows << KEY_BITS).repeat(lengths) | keys.values[self._places], [2**62]])
        self._values = found.lists["tallies"].values.reshape(-1, len(STATISTICS))

    def find(self, owners: Ints, keys: Ints) -> tuple[Flags, Floats]:
        """(n,) positions in the look-up, (facets, n) -> which exist (facets, n), their tallies (hits, statistics)"""
        wanted = self._index[owners] << KEY_BITS | keys
        at = self._sorted.searchsorted(wanted)
        hit = self._sorted[at] == wanted
        return hit, self._values.take(self._places[at[hit]], axis=0)


def describe(hit: Flags, tallies: Floats, today: Floats, hour: Floats, weekend: Flags) -> Floats:
    """(facets, n), (hits, statistics), and the snapshot's day and request's time for each of n -> (facets, n, WIDTH)

    Counts fade up to the snapshot, not up to the request: a stale snapshot says nothing of the days in between.
    """
    places = np.flatnonzero(hit)
    row = places % hit.shape[1]
    columns = np.ascontiguousarray(tallies.T)
    shown, expected, clicks, firsts, conversions, expected_conversions, weekend_clicks = columns[:7]
    ages = today.astype(np.float32)[row] - columns[7:11]
    half_lives = np.array([[RECENT_DAYS], [LASTING_DAYS], [LASTING_DAYS]], np.float32)
    recent, lasting, lasting_expected = np.exp2(np.maximum(-ages[:3] / half_lives, -60))

    # Fejér's kernel: never negative, 1 on average over the day, and about five hours wide.
    harmonics = np.array(HARMONICS, np.float32)[:, None]
    angles, weights = harmonics * (hour * (np.pi / 12)).astype(np.float32), 2 - 2 * harmonics / (len(HARMONICS) + 1)
    waves = np.concatenate([weights * np.cos(angles), weights * np.sin(angles)])
    at_this_hour = np.maximum(clicks + (waves.take(row, axis=1) * columns[11:]).sum(0), 0)
    on_such_days = np.where(weekend[row], weekend_clicks * (7 / 2), (clicks - weekend_clicks) * (7 / 5))

    ratios = [
        shown + 1,
        clicks + 1,
        (clicks + 0.3) / (expected + 0.3),
        (clicks + 8) / (expected + 8),
        (firsts + 0.5) / (expected + 0.5),
        (conversions + 5) / (expected_conversions + 5),
        4 * recent + 1,
        4 * lasting + 1,
        (lasting + 0.3) / (lasting_expected + 0.3),
        1 + (clicks > 0) * (500 / (np.maximum(ages[3], 0) + 1)),
        (at_this_hour + 1) / (clicks + 1),
        (on_such_days + 2) / (clicks + 2),
    ]
    features = np.zeros((hit.size, WIDTH), np.float32)
    features[places] = np.log(np.array(ratios, np.float32)).T
    return features.reshape(*hit.shape, WIDTH)
