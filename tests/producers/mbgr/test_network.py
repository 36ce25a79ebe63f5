import numpy as np
import pytest
import torch
from torch.nn.functional import silu

from tests.producers.mbgr.logs import random_clicks
from tiffin.config.mbgr import MbgrConfig
from tiffin.producers.mbgr.experts import SharedExperts
from tiffin.producers.mbgr.lessons import Lesson
from tiffin.producers.mbgr.losses import item_info_nce, reconstruction_loss, token_info_nce
from tiffin.producers.mbgr.network import Items, Network
from tiffin.producers.mbgr.user_views import user_states

backbones = pytest.mark.parametrize("backbone", ["hstu", "transformer"])


def random_network(**settings):
    torch.manual_seed(0)
    network = Network(MbgrConfig(width=16, codebook_size=8, length=30, **settings), businesses=3, slots=12).eval()
    with torch.no_grad():
        for weights in network.parameters():
            weights.normal_(0, 0.3)
        network.residuals.weight[0] = 0
    slot = torch.arange(12) * network.config.additions
    return network, Items(torch.randint(0, 9, (12, 4)), slot)


@backbones
def test_later_events_change_no_earlier_state(backbone):
    network, _ = random_network(backbone=backbone)
    events, times = torch.randn(2, 9, 16), torch.randint(0, 10**11, (2, 9)).cumsum(dim=1)
    states = network.read(events, times)
    torch.testing.assert_close(network.read(events[:, :5], times[:, :5]), states[:, :5])
    events[:, 5:], times[:, 5:] = torch.randn(2, 4, 16), times[:, 5:] * 2
    changed = network.read(events, times)
    torch.testing.assert_close(changed[:, :5], states[:, :5])
    assert not torch.allclose(changed[:, 5:], states[:, 5:])


@backbones
def test_a_users_state_does_not_depend_on_who_shares_the_batch(backbone):
    network, items = random_network(backbone=backbone)
    clicks, businesses = random_clicks(0, count=83, users=6), torch.arange(1, 4)
    alone = [user_states(network, items, clicks.where(clicks.user == user), businesses) for user in range(6)]
    torch.testing.assert_close(user_states(network, items, clicks, businesses), torch.cat(alone))


def test_hstu_reads_the_gaps_between_events_and_not_the_date():
    network, _ = random_network()
    events, times = torch.randn(1, 6, 16), torch.arange(6)[None] * 10**7
    assert torch.equal(network.read(events, times), network.read(events, times + 10**15))
    assert not torch.allclose(network.read(events, times), network.read(events, times * 1000))


def test_experts_equal_the_gated_sum_of_separate_networks():
    experts, state, business = SharedExperts(8, 3, experts=5), torch.randn(4, 8), torch.randn(4, 3)
    fused = torch.cat([state, business], dim=1)
    hidden, outputs = silu(experts.expand(fused)).chunk(5, dim=1), experts.contract.weight.chunk(5, dim=1)
    expected = sum(silu(experts.gate(fused))[:, [k]] * (hidden[k] @ outputs[k].T) for k in range(5))
    torch.testing.assert_close(experts(state, business), expected)


@pytest.mark.parametrize(("bid", "mbp"), [(True, True), (True, False), (False, True), (False, False)])
def test_the_business_reaches_an_item_by_bid_and_a_prediction_by_bid_or_mbp(bid, mbp):
    network, _ = random_network(form="paper", bid=bid, mbp=mbp)
    same, businesses = torch.randn(1, 16).expand(2, -1), torch.tensor([1, 2])
    assert torch.allclose(*network.encode(same, businesses), atol=1e-5) != bid
    assert torch.allclose(*network.predict(same, businesses), atol=1e-5) != (bid or mbp)


def test_in_the_papers_form_inner_products_are_summed_token_log_probabilities():
    network, items = random_network(form="paper")
    predicted = network.predict(torch.randn(1, 16), torch.tensor([1]))
    gap = network.item_vectors(items)[:, :-1] @ predicted[0] + token_info_nce(
        network, predicted.expand(12, -1), items.codes
    )
    torch.testing.assert_close(gap, gap[:1].expand(12), atol=1e-4, rtol=0)


def test_reconstruction_trains_the_decoder_and_does_not_move_its_target():
    network, _ = random_network(form="paper")
    tokens, encoded = torch.randn(5, 16, requires_grad=True), torch.randn(5, 16, requires_grad=True)
    reconstruction_loss(network, tokens, encoded, torch.ones(5, dtype=torch.long)).backward()
    assert tokens.grad is None and encoded.grad.any()
    assert all(weights.grad.any() for weights in network.decoder.parameters())


def test_with_every_item_drawn_the_sampled_softmax_is_the_full_one():
    network, items = random_network()
    predicted, target = torch.randn(3, 16), torch.tensor([0, 5, 7])
    lesson = Lesson(*[None] * 5, target, None, torch.arange(12), torch.zeros(12), target[:, None] == torch.arange(12))
    vectors = network.item_vectors(items)
    full = torch.nn.functional.cross_entropy(predicted @ vectors[:, :-1].T + vectors[:, -1], target, reduction="none")
    np.testing.assert_allclose(item_info_nce(network, items, predicted, lesson).detach(), full.detach(), rtol=1e-5)
