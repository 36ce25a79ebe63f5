"""Training batches: windows of clicks, their routed labels, and sampled negatives."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from tiffin.arrays import Floats, Ints
from tiffin.clock import DAY
from tiffin.config.mbgr import MbgrConfig
from tiffin.errors import TiffinError
from tiffin.producers.mbgr.catalogue import Catalogue
from tiffin.producers.mbgr.clicks import Clicks, equal_length_batches
from tiffin.producers.mbgr.network import ANY_BUSINESS
from tiffin.producers.mbgr.routing import Router

PAPER_DECAY_PER_DAY = 0.05
ANY_BUSINESS_SHARE = 0.1
"""Labels whose business is hidden from the network, which trains the user's general vector."""


class Lesson(NamedTuple):
    """Businesses are numbered as in the network: from 1."""

    item: Tensor
    business: Tensor
    time: Tensor
    """These three are (windows, length)."""
    position: Tensor
    """(labels,), counting through the flattened windows."""
    asked: Tensor
    target: Tensor
    weight: Tensor
    """(labels,): w_b * w_t of Eq. 15."""
    negative: Tensor
    """(negatives,)"""
    correction: Tensor
    """(negatives,): minus the log of the chance of being drawn."""
    barred: Tensor
    """(labels, negatives): of another business, or already clicked by the target's time."""


class Lessons:
    """With the additions, the labels are first clicks on an item: repeats are the mix's job, and would be memorised."""

    def __init__(self, clicks: Clicks, catalogue: Catalogue, config: MbgrConfig) -> None:
        self.clicks, self.catalogue, self.config = clicks, catalogue, config
        eligible = clicks.is_discovery if config.additions else np.ones(len(clicks), bool)
        self.router = Router(clicks, clicks.business * config.ldr, eligible)
        days_before_last = (clicks.last_time[clicks.user] - clicks.time) / DAY
        # Logs span days or years, so by default the oldest label of any log weighs 1/e.
        usual = 1 / days_before_last.max(initial=1) if config.additions else PAPER_DECAY_PER_DAY
        self.decay = usual if config.decay_per_day is None else config.decay_per_day
        self.weight = _business_weights(catalogue, config)[clicks.business] * np.exp(-self.decay * days_before_last)

        first = np.flatnonzero(clicks.is_discovery)
        # Counted from the end, so that the sparse matrix's zeros mean "never".
        self.discovered = sparse.csr_array(
            ((len(clicks) - first).astype(np.int32), (clicks.user[first], clicks.item[first])),
            shape=(len(clicks.user_id), len(catalogue)),
        )
        appeal = np.sqrt(np.bincount(clicks.item[first], minlength=len(catalogue)) + 1)[catalogue.offer_item]
        demand = np.sqrt(np.bincount(clicks.business, minlength=len(catalogue.businesses)))
        # Roots favour popular items and large businesses, and still leave draws for the others.
        share = demand / max(demand.sum(), 1) / np.bincount(catalogue.offer_business, appeal)
        self.chance = np.minimum(config.negatives * share[catalogue.offer_business] * appeal, 1)

    def epoch(self, random: np.random.Generator) -> list[Ints]:
        """Batches of (windows, length) click numbers that cover the log once, or `epoch_events` of it."""
        clicks, length = self.clicks, self.config.length
        # Cut from each user's last click backwards, so that the newest window is the one that serving reads.
        ends = np.flatnonzero((clicks.offsets[clicks.user + 1] - 1 - np.arange(len(clicks))) % length == 0) + 1
        ends = random.permutation(ends)
        starts = np.maximum(ends - length, clicks.offsets[clicks.user[ends - 1]])
        # A user's only click has no label.
        useful = starts + 1 < clicks.offsets[clicks.user[starts] + 1]
        useful &= ((ends - starts) * useful).cumsum() <= max(self.config.epoch_events, length)
        batches = list(equal_length_batches(starts[useful], ends[useful], self.config.batch_events))
        return [batches[number] for number in random.permutation(len(batches))]

    def prepare(self, windows: Ints, random: np.random.Generator, device: torch.device) -> Iterator[Lesson]:
        """The windows' lesson, if they have a label. Of the dense routed labels, one per event is drawn."""
        clicks, offers = self.clicks, self.catalogue
        routed = self.router.route(windows.reshape(-1, 1), np.arange(self.router.lanes), random)
        labels = random.permutation(np.flatnonzero(routed >= 0))[: windows.size]
        if not len(labels):
            return
        position, target = labels // self.router.lanes, routed.ravel()[labels]
        business = clicks.business[target]
        asked = np.where(random.random(len(target)) < ANY_BUSINESS_SHARE, ANY_BUSINESS, business + 1)

        drawn = np.flatnonzero(random.random(len(self.chance), np.float32) < self.chance)
        negative = offers.offer_item[drawn]
        discovered = self.discovered[clicks.user[windows[:, 0]]][:, negative].toarray()
        by_then = (len(clicks) - clicks.basket_end[target]).astype(np.int32)
        barred = discovered[position // windows.shape[1]] >= by_then[:, None]
        barred |= business.astype(np.int32)[:, None] != offers.offer_business[drawn].astype(np.int32)
        arrays = (
            *(clicks.item[windows], clicks.business[windows] + 1, clicks.time[windows]),
            *(position, asked, clicks.item[target], self.weight[target].astype(np.float32)),
            *(negative, -np.log(self.chance[drawn]).astype(np.float32), barred),
        )
        yield Lesson(*(torch.from_numpy(array).to(device) for array in arrays))


def _business_weights(catalogue: Catalogue, config: MbgrConfig) -> Floats:
    """w_b, normalised to sum to the number of businesses (section 6.5.2)."""
    if unknown := sorted(set(config.business_weights) - set(catalogue.businesses)):
        raise TiffinError(
            f'mbgr.business_weights in tiffin.toml names "{unknown[0]}", but the businesses are: '
            f"{', '.join(catalogue.businesses)}."
        )
    weights = np.array([config.business_weights.get(business, 1.0) for business in catalogue.businesses])
    return weights / weights.mean()
