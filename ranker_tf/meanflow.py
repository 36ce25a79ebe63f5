"""Instant interest: the user's average interest, carried to the request's time and place by one MeanFlow step."""

import keras
import tensorflow as tf

HIDDEN = 64
SAMPLER_MEAN, SAMPLER_SPREAD = -0.4, 1.2
EQUAL_TIMES = 0.5
CONDITION_DROPOUT = 0.1


def sample_times(count: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """r <= t, each (count, 1): two logit-normal draws in order, and a share of pairs with r = t (GCRank, 5.4)."""
    draws = tf.sigmoid(tf.random.stateless_normal([count, 2], seed, SAMPLER_MEAN, SAMPLER_SPREAD))
    r, t = tf.reduce_min(draws, 1, keepdims=True), tf.reduce_max(draws, 1, keepdims=True)
    return tf.where(tf.random.stateless_uniform([count, 1], seed + 1) < EQUAL_TIMES, t, r), t


class InstantInterest(keras.layers.Layer):
    """GCRank's Eq. 9, as a mean velocity u(z, r, t) that also sees the source and the context.

    Time runs as in MeanFlow: the source, the user's average, is at t = 1, and the last click at t = 0.
    """

    def __init__(self, width: int, context_width: int, guidance: float, flow: bool) -> None:
        """Without `flow`, the same network is trained by plain regression on the one step that serving takes."""
        super().__init__()
        self.guidance, self.flow = guidance, flow
        self.first = self.add_weight((2 * width + context_width + 2, HIDDEN), "glorot_uniform")
        self.bias = self.add_weight((HIDDEN,), "zeros")
        self.last = self.add_weight((HIDDEN, width), "zeros")

    def call(self, average: tf.Tensor, context: tf.Tensor) -> tf.Tensor:
        """(requests, width), (requests, context_width) -> (requests, width)"""
        one = tf.ones_like(average[:, :1])
        return average - self.velocity(average, 0 * one, one, average, context)

    def velocity(self, z: tf.Tensor, r: tf.Tensor, t: tf.Tensor, source: tf.Tensor, context: tf.Tensor) -> tf.Tensor:
        return tf.nn.silu(self._hidden(z, r, t, source, context)) @ self.last

    def derivative(
        self, z: tf.Tensor, r: tf.Tensor, t: tf.Tensor, source: tf.Tensor, context: tf.Tensor, v: tf.Tensor
    ) -> tf.Tensor:
        """du/dt along dz/dt = v. Written out, since forward-mode autodiff adds seconds to every trace."""
        hidden = self._hidden(z, r, t, source, context)
        gate = tf.sigmoid(hidden)
        change = tf.concat([v, tf.ones_like(t)], 1) @ self.first[: z.shape[1] + 1]
        return (gate * (1 + hidden * (1 - gate)) * change) @ self.last

    def error(self, average: tf.Tensor, last: tf.Tensor, context: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """The average before the last click, that click, and its own context -> (requests,) squared errors"""
        average, last = tf.stop_gradient(average), tf.stop_gradient(last)
        if not self.flow:
            return tf.reduce_mean(tf.square(self.call(average, context) - last), 1)
        r, t = sample_times(tf.shape(average)[0], seed)
        z, v = (1 - t) * last + t * average, average - last
        unguided = self.velocity(z, t, t, average, 0 * context)
        kept = tf.random.stateless_uniform(tf.shape(t), seed + 2) >= CONDITION_DROPOUT
        context = tf.where(kept, context, 0.0)
        guided = tf.where(kept, self.guidance * v + (1 - self.guidance) * unguided, v)
        target = tf.stop_gradient(guided - (t - r) * self.derivative(z, r, t, average, context, guided))
        return tf.reduce_mean(tf.square(self.velocity(z, r, t, average, context) - target), 1)

    def _hidden(self, z: tf.Tensor, r: tf.Tensor, t: tf.Tensor, source: tf.Tensor, context: tf.Tensor) -> tf.Tensor:
        return tf.concat([z, t, r, source, context], 1) @ self.first + self.bias
