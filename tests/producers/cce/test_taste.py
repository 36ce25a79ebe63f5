import numpy as np
import pytest
from scipy import sparse

from tiffin.producers.cce.taste import Choices, Taste


def choices_of(logits, rng):
    clicked = (rng.random(logits.shape) < 1 / (1 + np.exp(-logits))).astype(float)
    rate = clicked.mean(1)
    evidence = logits.shape[1] * rate * (1 - rate)
    return Choices(sparse.csr_array(clicked), sparse.csr_array(clicked - rate[:, None]), evidence)


@pytest.mark.parametrize("seed", range(3))
def test_taste_finds_a_faint_axis_that_matters_and_nothing_in_noise(seed):
    rng = np.random.default_rng(seed)
    stores = rng.normal(size=(200, 8)) * ([0.1] + [1.0] * 7)
    logits = np.outer(rng.normal(size=500), 7 * stores[:, 0])

    def estimate(choices):
        return Taste.fit(choices, stores)(choices, stores) @ stores.T

    found = estimate(choices_of(logits - 1, rng))
    assert np.corrcoef(found.ravel(), logits.ravel())[0, 1] > 0.9
    assert estimate(choices_of(0 * logits - 1, rng)).std() < 0.15 * found.std()
