"""Global interest: a user's history summarised for each candidate, by GCRank's attention or the baselines' ways."""

from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

EVENT_WIDTH = 8
"""What `events_of` adds to an item's embedding."""

NEAR_KM = 0.3
MATCHES = 3


class History(NamedTuple):
    """A request's earlier clicks, newest first."""

    events: tf.Tensor  # (requests, length, width)
    present: tf.Tensor  # (requests, length)


def events_of(items: tf.Tensor, fields: tf.Tensor, keys: tf.Tensor, now: tf.Tensor, area: tf.Tensor) -> History:
    """Each click's item, with its time and place relative to the request's.

    (requests, length, width), (..., EVENT_FIELDS), (..., EVENT_KEYS), (requests, 2) of hour and weekend, (requests,)
    """
    north, east, _, hour, weekend, age, converted = tf.unstack(fields, axis=-1)
    hours_apart = tf.cos((hour - now[:, :1]) * (np.pi / 12))
    position = np.log1p(np.arange(fields.shape[1], dtype=np.float32))
    context = [
        hours_apart,
        2 * hours_apart**2 - 1,
        tf.cast(weekend == now[:, 1:], tf.float32) - 0.5,
        tf.math.log1p(age) / 2 - 1,
        tf.broadcast_to(position / 2 - 1, tf.shape(age)),
        converted,
        tf.cast(keys[..., 2] == area[:, None], tf.float32),
        tf.math.log1p(north**2 + east**2) / 4,
    ]
    return History(tf.concat([items, tf.stack(context, -1)], -1), tf.cast(keys[..., 0] > 0, tf.float32))


def matches_of(fields: tf.Tensor, keys: tf.Tensor, target: tf.Tensor, target_keys: tf.Tensor) -> tf.Tensor:
    """-> (requests, candidates, MATCHES, length): whether a click had the candidate's item, category and place"""
    same = [tf.cast(keys[:, None, :, i] == target_keys[..., i, None], tf.float32) for i in (0, 1)]
    north, east = (fields[:, None, :, i] - target[..., i, None] for i in (0, 1))
    near = fields[:, None, :, 2] * target[..., 2, None] * NEAR_KM**2 / (NEAR_KM**2 + north * north + east * east)
    return tf.stack([*same, near], 2)


def mean_of(events: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
    """AvgPooling-DNN's summary: (requests, length, width), (requests, length) -> (requests, width)"""
    return tf.reduce_sum(events * present[..., None], 1) / tf.maximum(tf.reduce_sum(present, 1, keepdims=True), 1)


class TargetAttention(keras.layers.Layer):
    """The candidate attends over the user's earlier clicks (GCRank, Eq. 8).

    Each head starts out biased to one kind of match. A null token takes the weight that no click earns, so a head
    also says how much it found. The key and value projections are folded into the query and the next layer, which
    leaves no matrix product per click.
    """

    def __init__(self, query_width: int, width: int) -> None:
        super().__init__()
        self.width = MATCHES * (width + 1)
        self.query = self.add_weight((query_width, MATCHES * width), keras.initializers.RandomNormal(stddev=0.05))
        self.prior = self.add_weight((MATCHES * width,), "zeros")
        self.gain = self.add_weight((MATCHES, 1), "ones")

    def call(self, query: tf.Tensor, events: tf.Tensor, present: tf.Tensor, matches: tf.Tensor) -> tf.Tensor:
        """(requests, candidates, query_width), History, (requests, candidates, MATCHES, length) -> (..., width)"""
        requests, candidates = tf.shape(query)[0], tf.shape(query)[1]
        _, length, width = events.shape
        heads = tf.reshape(tf.tensordot(query, self.query, 1) + self.prior, [requests, -1, width])
        logits = tf.reshape(tf.matmul(heads, events, transpose_b=True), [requests, candidates, MATCHES, length])
        logits += 5 * self.gain * (matches - 1)
        weights = tf.exp(tf.minimum(logits, 20)) * present[:, None, None]
        total = 1 + tf.reduce_sum(weights, -1, keepdims=True)
        found = tf.reshape(tf.reshape(weights, [requests, -1, length]) @ events, [requests, candidates, MATCHES, width])
        return tf.reshape(tf.concat([found / total, tf.math.log(total)], -1), [requests, candidates, self.width])


class DinAttention(keras.layers.Layer):
    """DIN's local activation unit: an MLP weighs each click against the candidate, and no softmax follows."""

    def __init__(self, query_width: int, width: int, hidden: int = 32) -> None:
        super().__init__()
        self.width = width
        self.query = self.add_weight((query_width, width), "glorot_uniform")
        # The usual input [q, k, q - k, q * k] spans no more than these three.
        self.of_query, self.of_event, self.of_product = (
            self.add_weight((width, hidden), "glorot_uniform") for _ in range(3)
        )
        self.bias = self.add_weight((hidden,), "zeros")
        self.out = self.add_weight((hidden,), keras.initializers.RandomNormal(stddev=hidden**-0.5))

    def call(self, query: tf.Tensor, events: tf.Tensor, present: tf.Tensor, matches: tf.Tensor) -> tf.Tensor:
        """As `TargetAttention`. DIN finds its matches through the embeddings alone."""
        query = tf.tensordot(query, self.query, 1)
        hidden = tf.tensordot(query[:, :, None] * events[:, None], self.of_product, 1)
        hidden += tf.tensordot(events, self.of_event, 1)[:, None]
        hidden += (tf.tensordot(query, self.of_query, 1) + self.bias)[:, :, None]
        weights = tf.reduce_sum(tf.nn.silu(hidden) * self.out, -1) * present[:, None]
        return weights @ events * tf.math.rsqrt(1 + tf.reduce_sum(present, 1))[:, None, None]
