"""Generative Contextual Fusion, and the heads that follow it."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tiffin.workspace import EMBEDDING_FAMILIES

RANKS = {"static": 4, "dynamic": 12, "personal": 12, "collective": 4}

_PREFIXES = {
    "dynamic": ("context_", "dce_", "counts_age"),
    "personal": ("counts_user", "pce_"),
    "collective": ("cce_", "counts_area", "counts_business"),
}


def group_of(feature: str) -> str:
    """The kind of context that a feature is. The candidate's own features, and MBGR's, are static."""
    return next((group for group, prefixes in _PREFIXES.items() if feature.startswith(prefixes)), "static")


def silu(values: tf.Tensor) -> tf.Tensor:
    """Not tf.nn.silu, whose custom gradient makes every load of the SavedModel warn."""
    return values * tf.sigmoid(values)


def _initial(columns: Sequence[str], units: int, spread: float) -> keras.Initializer:
    """Random, but zero for the embedding families' columns.

    A ranker then starts as exactly its twin without embeddings, so the two differ by what these columns teach and
    hardly by chance.
    """
    plain = np.array([not name.startswith(EMBEDDING_FAMILIES) for name in columns])
    values = np.zeros((len(columns), units), np.float32)
    values[plain] = keras.initializers.RandomNormal(stddev=spread)((int(plain.sum()), units))
    return keras.initializers.Constant(values)


class Fusion(keras.layers.Layer):
    """A low-rank adapter per group (GCRank, Eq. 11), then the first layer of the MLP (Eq. 12).

    Since (e + e A B) W = e (W + A B W), the adapters are applied to the weights and not to every row. The sum then
    splits, and the request's columns are multiplied once for all its candidates.
    """

    def __init__(self, columns: Sequence[str], units: int, adapters: bool) -> None:
        """`columns` names the feature of each column: the request's, then the candidate's."""
        super().__init__()
        self.kernel = self.add_weight((len(columns), units), _initial(columns, units, spread=0.03))
        self.bias = self.add_weight((units,), "zeros")
        self.adapters = adapters
        if adapters:
            owners = np.repeat(list(RANKS), list(RANKS.values()))
            self.in_group = (np.array([group_of(name) for name in columns])[:, None] == owners).astype(np.float32)
            self.down = self.add_weight(self.in_group.shape, _initial(columns, len(owners), spread=0.1))
            self.up = self.add_weight(self.in_group.shape, "zeros")

    def call(self, request: tf.Tensor, candidate: tf.Tensor) -> tf.Tensor:
        """(requests, a), (requests, candidates, b) -> (requests * candidates, units)"""
        kernel = tf.convert_to_tensor(self.kernel)
        if self.adapters:
            kernel += (self.down * self.in_group) @ tf.matmul(self.up * self.in_group, kernel, transpose_a=True)
        of_request, of_candidate = tf.split(kernel, [request.shape[-1], candidate.shape[-1]])
        fused = tf.tensordot(candidate, of_candidate, 1) + (request @ of_request + self.bias)[:, None]
        return tf.reshape(fused, [-1, kernel.shape[1]])


class Heads(keras.layers.Layer):
    """The rest of the MLP, as several small members that train apart and are averaged, which steadies the result."""

    def __init__(self, members: int, width: int, priors: Sequence[float]) -> None:
        """`priors` are the logits to start from: a click's, then a conversion's if there are any."""
        super().__init__()
        self.kernel = self.add_weight((members, width, width), keras.initializers.RandomNormal(stddev=width**-0.5))
        self.bias = self.add_weight((members, 1, width), "zeros")
        self.out = self.add_weight((members, width, len(priors)), keras.initializers.RandomNormal(stddev=0.05))
        self.out_bias = self.add_weight((members, 1, len(priors)), "zeros")
        self.priors = np.array(priors, np.float32)

    def call(self, fused: tf.Tensor) -> tf.Tensor:
        """(rows, members * width) -> (members, rows, heads) logits"""
        hidden = tf.transpose(tf.reshape(silu(fused), [-1, *self.kernel.shape[:2]]), [1, 0, 2])
        hidden += silu(hidden @ self.kernel + self.bias)
        return hidden @ self.out + self.out_bias + self.priors
