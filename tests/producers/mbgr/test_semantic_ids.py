from dataclasses import replace

import numpy as np
import pytest

from tiffin.config.mbgr import MbgrConfig
from tiffin.errors import TiffinError
from tiffin.features.mbgr_terms import position_of
from tiffin.producers.mbgr.semantic_ids import Content, Tokenizer, codebook_figures

CONFIG = MbgrConfig(width=16, codebook_size=32)


def content_of(texts=300, items=300, located=True):
    random = np.random.default_rng(0)
    position = position_of(random.uniform(31, 31.2, items), random.uniform(121, 121.2, items)) * located
    sentence = np.arange(items) % texts if texts else np.full(items, -1)
    return Content(random.standard_normal((texts, 24), np.float32), sentence, position, np.zeros(items, np.int64))


def figures_of(content):
    tokenizer = Tokenizer.fit(content, CONFIG, 0)
    return codebook_figures(tokenizer, content, tokenizer.encode(content), "some-model")


@pytest.mark.parametrize("quantiser", ["product", "residual"])
def test_each_text_token_describes_the_text_better(quantiser):
    content = content_of(located=False)
    tokenizer = Tokenizer.fit(content, CONFIG.model_copy(update={"quantiser": quantiser}), 0)
    remainder = (content.sentences - tokenizer.mean) @ tokenizer.projection
    errors = [np.square(remainder).sum()]
    for book, codes in zip(tokenizer.text_books, tokenizer.encode(content).T, strict=True):
        remainder = remainder - book[codes - 1]
        errors.append(np.square(remainder).sum())
    assert (np.diff(errors) < 0).all() and errors[-1] < errors[0] / 2
    assert tokenizer.text_books[0].any(axis=0).sum() == {"product": 4, "residual": 16}[quantiser]


def test_an_items_code_does_not_depend_on_the_other_items():
    content = content_of()
    tokenizer = Tokenizer.fit(content, CONFIG, 0)
    one = Content(content.sentences[7:8], np.array([0]), content.position[7:8], content.area_key[7:8])
    assert (tokenizer.encode(one) == tokenizer.encode(content)[7]).all()


def test_items_that_share_a_place_token_are_near_each_other():
    content = content_of()
    cell = Tokenizer.fit(content, CONFIG, 0).encode(content)[:, -1]
    distance = np.linalg.norm(content.position[:, None] - content.position, axis=-1)
    assert distance[cell[:, None] == cell].mean() < distance.mean() / 4


def test_areas_stand_in_for_coordinates():
    content = replace(content_of(located=False), area_key=np.arange(300) % 3 * 1_000_003)
    place = Tokenizer.fit(content, CONFIG, 0).encode(content)[:, 2:]
    assert len(np.unique(place, axis=0)) == 3 and (place[:3] == place[3:6]).all() and not place[0].any()


@pytest.mark.parametrize("texts", [0, 1, 3])
def test_few_texts_or_none_are_collisions_and_not_a_collapse(texts):
    figures = figures_of(content_of(texts, located=False))
    assert figures["distinct_ids"] == max(texts, 1) and figures["collisions"] == 1
    assert [book["used"] for book in figures["books"]] == [texts] * 4


def test_a_sentence_model_that_gives_one_vector_is_named_as_the_cause():
    content = content_of()
    with pytest.raises(TiffinError, match=r"collapsed: 300 distinct.*some-model"):
        figures_of(replace(content, sentences=np.ones_like(content.sentences)))
