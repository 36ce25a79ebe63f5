"""What MBGR does differently on a GPU or with long windows, against the plain float32 step on the CPU."""

import copy

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from tests.producers.mbgr.logs import random_clicks
from tests.producers.mbgr.test_routing import EveryItemEverywhere
from tiffin.config.mbgr import MbgrConfig
from tiffin.producers.mbgr import backbone, losses
from tiffin.producers.mbgr.lessons import Lessons
from tiffin.producers.mbgr.network import Items, Network
from tiffin.producers.mbgr.training import train
from tiffin.producers.mbgr.user_views import user_states

CONFIG = MbgrConfig(width=16, codebook_size=8, length=200, dropout=0)
CLICKS = random_clicks(0, count=800)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture
def network(monkeypatch):
    """With no dropout, since each device has random numbers of its own."""
    monkeypatch.setattr(losses, "RESIDUAL_DROPOUT", -1)
    torch.manual_seed(0)
    network = Network(CONFIG, businesses=3, slots=12)
    with torch.no_grad():
        for weights in network.parameters():
            weights.normal_(0, 0.3)
    return network


def on(device, network):
    items = Items(torch.arange(48, device=device).view(12, 4) % 9, torch.arange(12, device=device))
    return copy.deepcopy(network).to(device), items


def step(network, device="cpu", bfloat16=False, windows=3, length=150):
    """The loss, and each parameter's gradient."""
    network, items = on(device, network)
    clicks = CLICKS.offsets[:windows, None] + np.arange(length)
    [lesson] = Lessons(CLICKS, EveryItemEverywhere(), CONFIG).prepare(clicks, np.random.default_rng(0), device)
    loss = losses.total_loss(network, items, lesson, bfloat16)
    loss.backward()
    return {"loss": loss.detach()} | {name: weights.grad for name, weights in network.named_parameters()}


def plain_step(network, **shape):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backbone, "LONG_WINDOW", np.inf)
        return step(network, **shape)


def largest_error(found, expected):
    return max((found[name].cpu() - expected[name]).norm() / expected[name].norm() for name in expected)


def test_long_windows_keep_no_attention_matrices_and_get_the_same_gradients(network):
    def run(take_step):
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor) or tensor, lambda same: same):
            result = take_step(network)
        return result, sum(tensor.is_floating_point() and tensor.shape[-2:] == (150, 150) for tensor in kept)

    (found, matrices), (expected, plain_matrices) = run(step), run(plain_step)
    assert matrices == 0 < plain_matrices
    assert largest_error(found, expected) == 0


def test_bfloat16_stays_near_float32_and_gives_a_float32_loss(network):
    found = step(network, bfloat16=True)
    assert 0 < largest_error(found, plain_step(network)) < 0.05
    assert {value.dtype for value in found.values()} == {torch.float32}


def test_attention_is_compiled_once_for_all_lengths_and_agrees(network, monkeypatch):
    compiled = backbone.compiled_attention()
    monkeypatch.setattr(backbone, "recomputed_attention", compiled)
    # Traced as for a GPU, but run without the C++ compiler, which takes a minute.
    backend = CompileCounterWithBackend("aot_eager")
    with torch.compiler.set_stance(force_backend=backend):
        for shape in {}, {"windows": 2, "length": 200}, {"windows": 4, "length": 131}:
            assert largest_error(step(network, **shape), plain_step(network, **shape)) < 1e-4
    assert backend.frame_count == 1


@needs_gpu
@pytest.mark.parametrize(("bfloat16", "tolerance"), [(False, 1e-3), (True, 0.05)])
@pytest.mark.parametrize("length", [40, 150])
def test_a_step_on_the_gpu_equals_one_on_the_cpu(network, bfloat16, tolerance, length):
    assert largest_error(step(network, "cuda", bfloat16, length=length), plain_step(network, length=length)) < tolerance


@needs_gpu
def test_training_on_the_gpu_gives_the_cpus_user_states(network, tmp_path):
    states = []
    for device in "cpu", "cuda":
        trained, items = on(device, network)
        for epochs in 1, 2:
            train(trained, items, Lessons(CLICKS, EveryItemEverywhere(), CONFIG), epochs, tmp_path / device, seed=0)
        states.append(user_states(trained, items, CLICKS, torch.arange(1, 4, device=device)).cpu())
    assert torch.cosine_similarity(*states).min() > 0.99
