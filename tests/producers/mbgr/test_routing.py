from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.producers.mbgr.logs import random_clicks
from tiffin.clock import DAY
from tiffin.config.mbgr import MbgrConfig
from tiffin.errors import TiffinError
from tiffin.producers.mbgr.lessons import Lessons
from tiffin.producers.mbgr.routing import Router

seeds = st.integers(0, 1000)


class EveryItemEverywhere(SimpleNamespace):
    businesses = np.array(["a", "b", "c"], object)
    offer_item, offer_business = np.divmod(np.arange(36), 3)

    def __len__(self):
        return 12


def lessons_on(clicks, **settings):
    return Lessons(clicks, EveryItemEverywhere(), MbgrConfig(length=6, batch_events=24, **settings))


@given(seeds, st.booleans())
def test_routing_equals_a_plain_loop(seed, only_discoveries):
    clicks = random_clicks(seed)
    eligible = clicks.is_discovery | (not only_discoveries)
    router = Router(clicks, clicks.business, eligible)
    routed = router.route(np.arange(len(clicks))[:, None], np.arange(3), np.random.default_rng(0))
    for (position, business), target in np.ndenumerate(routed):
        later = [
            other
            for other in range(len(clicks))
            if clicks.user[other] == clicks.user[position]
            and clicks.business[other] == business
            and clicks.time[other] > clicks.time[position]
            and eligible[other]
        ]
        assert target in ([other for other in later if clicks.time[other] == clicks.time[later[0]]] or [-1])


def test_without_ldr_the_label_is_the_next_click_of_any_business():
    clicks = random_clicks(0)
    router = lessons_on(clicks, form="paper", ldr=False).router
    assert router.lanes == 1
    position = np.arange(len(clicks))
    target = router.route(position, np.zeros_like(position), np.random.default_rng(0))
    found = target >= 0
    assert (found == (clicks.time < clicks.last_time[clicks.user])).all()
    assert (clicks.time[target[found]] == clicks.time[clicks.basket_end[found] + 1]).all()


@given(seeds)
def test_an_epoch_reads_every_click_once_in_unpadded_windows_of_one_user(seed):
    clicks = random_clicks(seed)
    batches = lessons_on(clicks).epoch(np.random.default_rng(seed))
    assert sorted(np.concatenate([windows.ravel() for windows in batches])) == list(range(len(clicks)))
    assert all((clicks.user[windows] == clicks.user[windows[:, :1]]).all() for windows in batches)


def test_an_epoch_keeps_to_its_budget():
    batches = lessons_on(random_clicks(0), epoch_events=30).epoch(np.random.default_rng(0))
    assert 24 < sum(windows.size for windows in batches) <= 30


@given(seeds)
def test_a_label_is_never_its_own_negative(seed):
    lessons, random = lessons_on(random_clicks(seed)), np.random.default_rng(seed)
    for windows in lessons.epoch(random):
        for lesson in lessons.prepare(windows, random, torch.device("cpu")):
            assert lesson.barred[lesson.target[:, None] == lesson.negative].all()


def test_label_weights_decay_from_the_last_click_and_follow_the_business():
    clicks = random_clicks(0)
    weight = lessons_on(clicks, decay_per_day=0.5, business_weights={"b": 4}).weight
    days = (clicks.last_time[clicks.user] - clicks.time) / DAY
    np.testing.assert_allclose(weight, np.array([0.5, 2, 0.5])[clicks.business] * np.exp(-0.5 * days))


def test_a_weight_for_an_unknown_business_is_refused():
    with pytest.raises(TiffinError, match='names "d"'):
        lessons_on(random_clicks(0), business_weights={"d": 2})
