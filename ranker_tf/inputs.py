"""From assembled features to dense vectors."""

from collections.abc import Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from tiffin.ranker_tf.layout import Scale
from tiffin.workspace import EMBEDDING_FAMILIES

SLOTS = 2**18
FAMILY_DROPOUT = 0.03
"""How often training sees an embedding family as missing, as serving sometimes will."""


def require_space(given: tf.Tensor, space: str) -> None:
    """Fail the graph's run unless every name in `given` is `space`."""
    tf.debugging.Assert(tf.reduce_all(given == space), [f"This model takes only the features of space {space}."])


class Numbers:
    """Named numeric features, standardised and side by side."""

    def __init__(self, scales: Mapping[str, Scale], axes: int) -> None:
        """`axes` is 1 for features of requests, and 2 for those of candidates."""
        self.axes = axes
        self.names = list(scales)
        self.columns = [name for name, scale in scales.items() for _ in scale.mean]
        self.mean, self.factor, self.low, self.high = (
            np.concatenate([getattr(scale, field) for scale in scales.values()], dtype=np.float32)
            for field in ("mean", "factor", "low", "high")
        )

    def __call__(self, features: Mapping[str, tf.Tensor], dropped: tf.Tensor | None = None) -> tf.Tensor:
        """-> (requests, columns) or (requests, candidates, columns). `dropped` (requests, families) flags
        the embedding families that are to look missing.
        """
        parts = [features[name] for name in self.names]
        values = tf.concat([part if len(part.shape) > self.axes else part[..., None] for part in parts], -1)
        if dropped is not None:
            member = [[name.startswith(family) for name in self.columns] for family in EMBEDDING_FAMILIES]
            absent = tf.cast(dropped, tf.float32) @ np.array(member, np.float32) > 0
            flags = np.array([name.endswith("_missing") for name in self.columns], np.float32)
            values = tf.where(absent if self.axes == 1 else absent[:, None], flags, values)
        return (tf.clip_by_value(values, self.low, self.high) - self.mean) * self.factor


class KeyEmbedding(keras.layers.Layer):
    """One table for all hashed IDs. Keys outside the vocabulary share its first row.

    A key's row is found by direct address, which XLA compiles well; a binary search it does not. Of two keys with
    one address, the more frequent keeps its embedding.
    """

    def __init__(self, vocabulary: Sequence[int], width: int) -> None:
        super().__init__()
        self.keys = np.array([0, *vocabulary], np.int32)
        self.rows = np.zeros(SLOTS, np.int32)
        slots, first = np.unique(self.keys % SLOTS, return_index=True)
        self.rows[slots] = first
        self.table = self.add_weight((len(self.keys), width), keras.initializers.RandomNormal(stddev=0.05))

    def call(self, keys: tf.Tensor) -> tf.Tensor:
        """(..., keys) -> (..., width), their sum"""
        rows = tf.gather(self.rows, tf.bitwise.bitwise_and(keys, SLOTS - 1))
        rows *= tf.cast(tf.gather(self.keys, rows) == keys, tf.int32)
        return tf.reduce_sum(tf.gather(tf.convert_to_tensor(self.table), rows), -2)
