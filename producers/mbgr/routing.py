"""Label Dynamic Routing (MBGR, Eq. 13)."""

import numpy as np

from tiffin.arrays import Flags, Ints
from tiffin.producers.mbgr.clicks import Clicks


class Router:
    """Finds the user's nearest strictly later click in a lane. With LDR a lane is a business; without, there is one."""

    def __init__(self, clicks: Clicks, lane: Ints, eligible: Flags) -> None:
        self.lanes = int(lane.max(initial=0)) + 1
        self._clicks = clicks
        targets = np.flatnonzero(eligible)
        keys = self._lane_start(targets, lane[targets]) + targets
        self._keys = np.append(np.sort(keys), np.iinfo(np.int64).max)

    def route(self, position: Ints, lane: Ints, random: np.random.Generator) -> Ints:
        """The target click for each position and lane, or -1. Among clicks of one basket, one is drawn."""
        start, basket_end = self._lane_start(position, lane), self._clicks.basket_end
        first = self._keys.searchsorted(start + basket_end[position], side="right")
        found = self._keys[first] < start + len(self._clicks)
        start, first = start[found], first[found]
        beyond = self._keys.searchsorted(start + basket_end[self._keys[first] - start], side="right")
        targets = np.full(found.shape, -1)
        targets[found] = self._keys[random.integers(first, beyond)] - start
        return targets

    def _lane_start(self, position: Ints, lane: Ints) -> Ints:
        """Each (user, lane) owns a range of keys, in which a click's key is its number."""
        return (self._clicks.user[position] * self.lanes + lane) * len(self._clicks)
