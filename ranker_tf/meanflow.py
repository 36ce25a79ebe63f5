"""Instant interest: the user's average interest, carried to the request's time and place by one MeanFlow step."""

import keras
import numpy as np
import tensorflow as tf
from scipy.special import expit

from tiffin.arrays import Floats
from tiffin.ranker_tf.fusion import silu

HIDDEN = 64
SAMPLER_MEAN, SAMPLER_SPREAD = -0.4, 1.2
EQUAL_TIMES = 0.5
CONDITION_DROPOUT = 0.1


def flow_draws(random: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """(*shape, 3): the times r <= t (GCRank, 5.4), and whether the context is kept.

    The times are two logit-normal draws in order, and a share of them have r = t. They are drawn outside the graph,
    where random numbers would double the time that XLA takes to compile.
    """
    r, t = np.sort(expit(random.normal(SAMPLER_MEAN, SAMPLER_SPREAD, (2, *shape))), axis=0)
    r = np.where(random.random(shape) < EQUAL_TIMES, t, r)
    return np.stack([r, t, random.random(shape) >= CONDITION_DROPOUT], axis=-1, dtype=np.float32)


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
        return silu(self._hidden(z, r, t, source, context)) @ self.last

    def derivative(
        self, z: tf.Tensor, r: tf.Tensor, t: tf.Tensor, source: tf.Tensor, context: tf.Tensor, v: tf.Tensor
    ) -> tf.Tensor:
        """du/dt along dz/dt = v. Written out, since forward-mode autodiff adds seconds to every trace."""
        hidden = self._hidden(z, r, t, source, context)
        gate = tf.sigmoid(hidden)
        change = tf.concat([v, tf.ones_like(t)], 1) @ self.first[: z.shape[1] + 1]
        return (gate * (1 + hidden * (1 - gate)) * change) @ self.last

    def error(self, average: tf.Tensor, last: tf.Tensor, context: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        """The average before the last click, that click, its own context, `flow_draws` -> (requests,) squared errors"""
        average, last = tf.stop_gradient(average), tf.stop_gradient(last)
        if not self.flow:
            return tf.reduce_mean(tf.square(self.call(average, context) - last), 1)
        r, t, kept = tf.split(draws, 3, axis=1)
        z, v = (1 - t) * last + t * average, average - last
        unguided = self.velocity(z, t, t, average, 0 * context)
        context, guided = context * kept, v + kept * (self.guidance - 1) * (v - unguided)
        target = tf.stop_gradient(guided - (t - r) * self.derivative(z, r, t, average, context, guided))
        return tf.reduce_mean(tf.square(self.velocity(z, r, t, average, context) - target), 1)

    def _hidden(self, z: tf.Tensor, r: tf.Tensor, t: tf.Tensor, source: tf.Tensor, context: tf.Tensor) -> tf.Tensor:
        return tf.concat([z, t, r, source, context], 1) @ self.first + self.bias
