"""Running a ranker on any number of requests and candidates, with one trace."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tiffin.arrays import Floats
from tiffin.features.batch import Features
from tiffin.features.counts_history import HISTORY, TARGET
from tiffin.features.examples import Examples, resized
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


def use_one_thread() -> None:
    """For a process that scores single requests: sharing out operations that small takes longer than they do.

    Once TensorFlow has run something in the process, its threads stay as they are.
    """
    with suppress(RuntimeError):
        tf.config.threading.set_intra_op_parallelism_threads(1)


class Predictor:
    """Feeds assembled examples to a function like `probabilities`. It is traced, and run once, on creation.

    The inputs cross into TensorFlow as one float and one integer buffer. Passing sixty tensors by name would take
    longer than the model does.
    """

    def __init__(self, layout: Layout, function: Callable[[dict[str, tf.Tensor]], dict[str, tf.Tensor]]) -> None:
        specs = input_specs(layout)
        self._layout = layout
        self._names = [[name for name in specs if specs[name].dtype == dtype] for dtype in (tf.float32, tf.int32)]

        def unpacked(numbers: tf.Tensor, keys: tf.Tensor, size: tf.Tensor) -> dict[str, tf.Tensor]:
            """`size` is the numbers of requests and of candidates in each."""
            inputs = {}
            for names, buffer in zip(self._names, (numbers, keys), strict=True):
                shapes = [(layout.request | layout.candidate)[name] for name in names]
                rows = tf.where([name in layout.request for name in names], size[0], size[0] * size[1])
                parts = tf.split(buffer, rows * [math.prod(shape) for shape in shapes], num=len(names))
                for name, shape, part in zip(names, shapes, parts, strict=True):
                    inputs[name] = tf.reshape(part, [-1, *shape] if name in layout.request else [-1, size[1], *shape])
            return function(inputs)

        signature = [tf.TensorSpec([None], tf.float32), tf.TensorSpec([None], tf.int32), tf.TensorSpec([2], tf.int32)]
        self._function = tf.function(unpacked, autograph=False).get_concrete_function(*signature)
        self._run({
            name: np.zeros([size or 1 for size in spec.shape], spec.dtype.as_numpy_dtype)
            for name, spec in specs.items()
        })  # fmt: skip

    @classmethod
    def of(cls, ranker: Ranker) -> "Predictor":
        """It follows the ranker's weights as they change."""
        return cls(ranker.blueprint.layout, partial(probabilities, ranker))

    def __call__(self, examples: Examples) -> dict[str, Floats]:
        """One value per candidate. There must be at least one."""
        if examples.requests == 1 and len(examples.request) <= ROWS_AT_ONCE:
            return {name: values[0] for name, values in self._run(self._whole(examples.features)).items()}
        groups = examples.groups(examples.group_size(ROWS_AT_ONCE))
        step = ROWS_AT_ONCE // groups.shape[1]
        blocks = (self._layout.block(examples, groups[start : start + step]) for start in range(0, len(groups), step))
        answers = [self._run(block) for block in blocks]
        # Padding is -1, so it sorts first.
        slots = np.argsort(groups, axis=None, kind="stable")[-len(examples.request) :]
        return {
            name: np.concatenate([answer[name] for answer in answers]).ravel()[slots] for name in sorted(answers[0])
        }

    def _whole(self, features: Features) -> dict[str, Any]:
        """One request is a block as it stands."""
        block = features.request | {name: values[None] for name, values in features.candidate.items()}
        return block | {name: resized(block[name], self._layout.request[name][0]) for name in HISTORY}

    def _run(self, block: Mapping[str, Any]) -> dict[str, Floats]:
        buffers = [np.concatenate([block[name] for name in names], axis=None) for names in self._names]
        size = np.array(block[TARGET[0]].shape[:2], np.int32)
        # In the caller's thread. The default executor hands each of some 400 operations to a pool.
        with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
            answers = self._function(*map(tf.constant, (*buffers, size)))
        return {name: values.numpy() for name, values in answers.items()}
