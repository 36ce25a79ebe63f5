"""MBGR's views of users, in general and in each business."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import torch

from tiffin.arrays import Floats, Ints
from tiffin.clock import DAY
from tiffin.features.mbgr_terms import USER_BUSINESSES, USERS, soft_log
from tiffin.producers.mbgr.catalogue import numbers_in
from tiffin.producers.mbgr.clicks import Clicks, equal_length_batches
from tiffin.producers.mbgr.groups import steady
from tiffin.producers.mbgr.histories import Histories, Reach
from tiffin.producers.mbgr.model import Encoded, Model
from tiffin.producers.mbgr.network import ANY_BUSINESS, Items, Network
from tiffin.spread import Tables
from tiffin.stores import view_table

CLICKS_AT_ONCE = 40_000
"""Each click reaches up to a hundred neighbouring items, and those take the memory."""
ROWS_AT_ONCE = 4096


class UserViews:
    """What depends on the catalogue alone is worked out once, for any number of users."""

    def __init__(self, model: Model, encoded: Encoded) -> None:
        self._model, self._encoded, self._catalogue = model, encoded, encoded.catalogue
        self._reach = Reach.of(model, encoded.catalogue)
        self._numbers = model.business_numbers(encoded.catalogue.businesses)

    def __call__(self, clicks: Clicks) -> Tables:
        """In pieces of bounded size, and at least one."""
        starts = np.unique(clicks.offsets[clicks.user[::CLICKS_AT_ONCE]])
        for start, end in pairwise([0, *starts[1:], len(clicks)]):
            some = clicks.where(slice(start, end))
            states = user_states(self._model.network, self._encoded.items, some, self._numbers)
            histories = Histories.of(some, self._catalogue)
            yield USERS, self._in_general(some, states, histories)
            yield USER_BUSINESSES, self._by_business(some, states, histories)

    def _in_general(self, clicks: Clicks, states: torch.Tensor, histories: Histories) -> pa.Table:
        users, tokenizer, catalogue = len(clicks.user_id), self._model.tokenizer, self._catalogue
        return view_table(
            user_id=clicks.user_id,
            vector=self._vectors(states, np.arange(users), self._numbers.new_full((users,), ANY_BUSINESS)),
            activity=_activity(clicks, clicks.user, users),
            **histories.repeats(catalogue),
            **histories.groups(catalogue),
            **({"taste": histories.tastes(self._encoded.meaning)} if tokenizer.has_text else {}),
            **({"places": histories.places(catalogue)} if tokenizer.has_coordinates else {}),
        )

    def _by_business(self, clicks: Clicks, states: torch.Tensor, histories: Histories) -> pa.Table:
        model, names = self._model, self._catalogue.businesses
        clicked = clicks.user * len(names) + clicks.business
        for_everyone = np.flatnonzero(numbers_in(model.businesses[model.for_everyone], names) >= 0)
        pairs = np.union1d(clicked, np.arange(len(clicks.user_id))[:, None] * len(names) + for_everyone)
        user, business = np.divmod(pairs, len(names))
        pair = pairs.searchsorted(clicked)
        recent = np.bincount(pair, np.exp2((clicks.time - clicks.last_time[clicks.user]) / (30 * DAY)), len(pairs))
        return view_table(
            user_id=clicks.user_id[user],
            business=names[business],
            vector=self._vectors(states, user, self._numbers[business]),
            activity=np.column_stack([_activity(clicks, pair, len(pairs)), soft_log(recent)]),
            **histories.neighbourhoods(self._reach, self._catalogue, pairs),
        )

    @torch.no_grad()
    def _vectors(self, states: torch.Tensor, user: Ints, business: torch.Tensor) -> Floats:
        pieces = zip(self._model.tensor(user).split(ROWS_AT_ONCE), business.split(ROWS_AT_ONCE), strict=True)
        vectors = [self._model.network.predict(states[rows], asked) for rows, asked in pieces]
        return steady(torch.cat(vectors).cpu().numpy())


@torch.no_grad()
def user_states(network: Network, items: Items, clicks: Clicks, business: torch.Tensor) -> torch.Tensor:
    """(users, width): the backbone's state after each user's last click. `business` maps to the network's numbers."""
    ends = clicks.offsets[1:]
    starts = np.maximum(ends - network.config.length, clicks.offsets[:-1])
    states = network.tokens.new_zeros(len(ends), network.config.width)
    for windows in equal_length_batches(starts, ends, ROWS_AT_ONCE):
        item, asked, time, user = (
            torch.from_numpy(column[windows]).to(states.device)
            for column in (clicks.item, clicks.business, clicks.time, clicks.user)
        )
        states[user[:, -1]] = network.read(network.encode(network.embed(items.at(item)), business[asked]), time)[:, -1]
    return states


def _activity(clicks: Clicks, group: Ints, groups: int) -> Floats:
    """(groups, 2): logs of the number of clicks and of first clicks."""
    return np.log1p(np.column_stack([np.bincount(group, flags, groups) for flags in (None, clicks.is_discovery)]))
