"""Running a ranker on any number of requests and candidates, with one trace."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tiffin.arrays import Floats
from tiffin.features.counts_history import HISTORY, TARGET
from tiffin.features.examples import Examples
from tiffin.ranker_tf.layout import Layout
from tiffin.ranker_tf.model import Ranker

ROWS_AT_ONCE = 2048

MAX_LOGIT = 15
"""Keeps a float32 probability off 0 and 1."""


def input_specs(layout: Layout) -> dict[str, tf.TensorSpec]:
    shapes = {name: (None, *shape) for name, shape in layout.request.items()}
    shapes |= {name: (None, None, *shape) for name, shape in layout.candidate.items()}
    numbers = (*layout.scales, HISTORY[0], TARGET[0])
    return {
        name: tf.TensorSpec(shape, tf.float32 if name in numbers else tf.int32, name) for name, shape in shapes.items()
    }


def probabilities(ranker: Ranker, features: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """`ctr`, and `cvr` and `ctcvr` if the ranker has a head for conversions: each (requests, candidates)."""
    ctr, *cvr = tf.unstack(tf.sigmoid(tf.clip_by_value(ranker.call(features), -MAX_LOGIT, MAX_LOGIT)), axis=-1)
    return {"ctr": ctr, "cvr": cvr[0], "ctcvr": ctr * cvr[0]} if cvr else {"ctr": ctr}


class Predictor:
    """Feeds assembled examples to a function like `probabilities`."""

    def __init__(self, layout: Layout, function: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        self._layout, self._function = layout, function

    @classmethod
    def of(cls, ranker: Ranker) -> "Predictor":
        """It follows the ranker's weights as they change."""
        layout = ranker.blueprint.layout
        return cls(layout, tf.function(partial(probabilities, ranker), [input_specs(layout)], autograph=False))

    def __call__(self, examples: Examples) -> dict[str, Floats]:
        """One value per candidate. There must be at least one."""
        groups = examples.groups(examples.group_size(ROWS_AT_ONCE))
        step = ROWS_AT_ONCE // groups.shape[1]
        blocks = (self._layout.block(examples, groups[start : start + step]) for start in range(0, len(groups), step))
        answers = [self._function(block) for block in blocks]
        # Padding is -1, so it sorts first.
        slots = np.argsort(groups, axis=None, kind="stable")[-len(examples.request) :]
        return {name: np.concatenate([a[name].numpy() for a in answers]).ravel()[slots] for name in sorted(answers[0])}
