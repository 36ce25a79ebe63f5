from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tiffin.errors import TiffinError
from tiffin.producers.text.cache import CHUNK, cached_vectors


class Encoder:
    def __init__(self, limit=np.inf):
        self.seen, self.limit = [], limit

    def __call__(self, texts):
        if len(self.seen) >= self.limit:
            raise KeyboardInterrupt
        self.seen += texts
        return np.array([[float(text), 1] for text in texts])


def test_a_text_is_encoded_once_per_identity(tmp_path):
    encode = Encoder()
    assert cached_vectors(["2", "1", "2"], ["a"], encode, tmp_path)[:, 0].tolist() == [2, 1, 2]
    assert cached_vectors(["3", "1"], ["a"], encode, tmp_path)[:, 0].tolist() == [3, 1]
    cached_vectors(["1"], ["b"], encode, tmp_path)
    assert encode.seen == ["1", "2", "3", "1"]


def test_an_interrupted_run_keeps_what_it_finished(tmp_path):
    texts = [str(number) for number in range(CHUNK + 10)]
    with pytest.raises(KeyboardInterrupt):
        cached_vectors(texts, ["a"], Encoder(limit=CHUNK), tmp_path)
    encode = Encoder()
    assert cached_vectors(texts, ["a"], encode, tmp_path)[:, 0].tolist() == list(range(CHUNK + 10))
    assert len(encode.seen) == 10


def test_several_writers_share_one_cache(tmp_path):
    def write(start):
        return cached_vectors([str(number) for number in range(start, start + 500)], ["a"], Encoder(), tmp_path)

    with ThreadPoolExecutor(4) as pool:
        assert [vectors[-1, 0] for vectors in pool.map(write, range(0, 800, 100))] == list(range(499, 1299, 100))


def test_values_that_are_not_finite_are_refused_and_not_kept(tmp_path):
    with pytest.raises(TiffinError, match="not finite"):
        cached_vectors(["1"], ["a"], lambda texts: np.full((1, 2), np.nan), tmp_path)
    assert cached_vectors(["1"], ["a"], Encoder(), tmp_path).tolist() == [[1, 1]]


def test_a_damaged_cache_is_named(tmp_path):
    (tmp_path / "vectors.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(TiffinError, match=r"vectors\.sqlite.*delete it"):
        cached_vectors(["1"], ["a"], Encoder(), tmp_path)
