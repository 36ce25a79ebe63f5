"""The `tf.distribute` strategy that the ranker trains under."""

from functools import cache

import tensorflow as tf


def current_strategy() -> tf.distribute.Strategy:
    """The one whose scope the caller is in. Outside any, the machine's GPUs are mirrored if it has several."""
    if tf.distribute.has_strategy() or len(tf.config.list_logical_devices("GPU")) < 2:
        return tf.distribute.get_strategy()
    return _all_gpus()


@cache
def _all_gpus() -> tf.distribute.Strategy:
    return tf.distribute.MirroredStrategy()
