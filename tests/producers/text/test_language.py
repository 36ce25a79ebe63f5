import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.tiny_models import tiny_model
from tiffin.errors import TiffinError
from tiffin.producers.text import embed_sentences, packing
from tiffin.producers.text.forward import can_pack, packed_means
from tiffin.producers.text.language import LanguageModel
from tiffin.producers.text.phrases import clip_name

PREFIX = "Describe this place:\n"
NAMES = [
    "麻婆豆腐",
    "宫保鸡丁",
    "すし",
    "ｽｼ",
    "🍣",
    "🍜",
    "",
    "<|endoftext|>",
    "x" * 100_000 + "a",
    "x" * 100_000 + "b",
]
prompts = st.lists(st.lists(st.integers(1, 3), min_size=1, max_size=40), min_size=1, max_size=30)


def alone(backbone, tokens, skip):
    """The slow, plain reference: one prompt through transformers' own forward pass."""
    with torch.no_grad():
        return backbone(input_ids=torch.tensor([tokens])).last_hidden_state[0, skip:].mean(0).numpy()


@pytest.fixture(scope="module")
def qwen(models, tmp_path_factory):
    return LanguageModel.of(models["language"], "float32", tmp_path_factory.mktemp("space"))


@pytest.fixture(scope="module")
def backbone(qwen):
    backbone = qwen.load().base_model
    torch.manual_seed(0)
    for weight in backbone.parameters():  # Biases start at 0 and norms at 1, which would hide their misuse.
        weight.data += 0.1 * torch.randn_like(weight)
    return backbone


@given(prompts)
def test_packs_hold_every_prompt_once_and_shared_starts_once(prompts):
    unpacked = {}
    for tree in packing.pack(prompts):
        paths = [path[:length] for path, length in zip(tree.paths, tree.lengths, strict=True)]
        assert all((tree.positions[path] == np.arange(len(path))).all() for path in paths)
        assert set(np.concatenate(paths)) == set(range(len(tree.tokens)))
        unpacked |= {index: tree.tokens[path].tolist() for index, path in zip(tree.prompts, paths, strict=True)}
    assert unpacked == dict(enumerate(prompts))
    [tree] = packing.pack([[7, 8, 9, last] for last in range(5)])
    assert len(tree.tokens) == 3 + 5


@given(prompts)
def test_a_packed_prompt_has_the_vector_it_has_alone(backbone, contents):
    prompts = [[5, 6, *content] for content in contents]
    expected = [alone(backbone, prompt, 2) for prompt in prompts]
    np.testing.assert_allclose(packed_means(backbone, prompts, 2), expected, atol=1e-4)


@pytest.mark.parametrize(("architecture", "packed"), [("llama", True), ("gpt2", False), ("bloom", False)])
def test_any_causal_model_gives_its_own_mean_hidden_state(architecture, packed, tmp_path):
    model = LanguageModel.of(tiny_model(tmp_path / "model", architecture), "float32", tmp_path)
    texts = [f"store {number} " + "rain " * (number % 7) for number in range(120)]
    head, contents = model.tokenize(PREFIX, texts)
    backbone = model.load().base_model
    assert can_pack(backbone.config) == packed
    expected = [alone(backbone, head + content, len(head)) for content in contents]
    np.testing.assert_allclose(model.embed(PREFIX, texts, tmp_path), expected, atol=1e-4)


def test_bfloat16_agrees_with_float32_after_centring(qwen, models, tmp_path):
    texts = [f"store {number} with food" for number in range(0, 900, 37)]
    reduced = LanguageModel.of(models["language"], "bfloat16", tmp_path)
    first, second = (torch.from_numpy(model.embed(PREFIX, texts, tmp_path)) for model in (qwen, reduced))
    assert not torch.equal(first, second)
    assert torch.cosine_similarity(first - first.mean(0), second - second.mean(0)).min() > 0.99


def test_names_in_any_script_and_of_any_length_get_distinct_finite_vectors(qwen, tmp_path):
    vectors = qwen.embed(PREFIX, [*map(clip_name, NAMES), "y" * 100_000], tmp_path)
    assert np.isfinite(vectors).all()
    assert len(np.unique(vectors.round(3), axis=0)) == len(NAMES) + 1
    assert 0 not in qwen.tokenize(PREFIX, ["<|endoftext|>"])[1][0]


def test_sentences_have_unit_vectors_whatever_their_batch(city, models, tmp_path):
    settings = city.config.models.model_copy(update=models)
    together = embed_sentences(NAMES[:-1], settings, tmp_path / "together")
    apart = [embed_sentences([name], settings, tmp_path / "apart")[0] for name in NAMES[:-1]]
    np.testing.assert_allclose(together, apart, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(together, axis=1), 1, atol=1e-5)
    assert len(np.unique(together.round(4), axis=0)) == len(together)


def test_a_model_that_is_no_causal_one_is_refused(models, tmp_path):
    with pytest.raises(TiffinError, match=r"sentence.* could not be loaded"):
        LanguageModel.of(models["sentence"], "float32", tmp_path).embed(PREFIX, ["a"], tmp_path)
