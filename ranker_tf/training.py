"""Training with weight averaging, early stopping and calibration on later rows."""

import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy.optimize import minimize
from scipy.special import expit, logit

from tiffin.arrays import Floats, Ints
from tiffin.config.ranker import RankerConfig
from tiffin.features.examples import Labelled
from tiffin.progress import track
from tiffin.ranker_tf.inputs import FAMILY_DROPOUT
from tiffin.ranker_tf.layout import Layout
from tiffin.ranker_tf.meanflow import flow_draws
from tiffin.ranker_tf.model import Blueprint, Ranker
from tiffin.ranker_tf.serving import Predictor
from tiffin.ranker_tf.strategy import current_strategy
from tiffin.ranker_tf.variants import Variant
from tiffin.workspace import EMBEDDING_FAMILIES

HEADS = ("ctr", "cvr")

STEPS_PER_CALL = 20
CHECKS_PER_EPOCH = 2
PATIENCE = 3
MIN_CHECKS = 8

COMPILE_FROM_STEPS = 500
"""XLA takes seconds to compile, which a shorter job does not win back."""


def new_ranker(training: Labelled, config: RankerConfig, variant: Variant, seed: int) -> Ranker:
    keras.utils.set_random_seed(seed)
    rates = (np.nansum(training.labels, 0) + 0.5) / (np.isfinite(training.labels).sum(0) + 1)
    layout = Layout.of(training.examples, variant)
    return Ranker(Blueprint(config=config, variant=variant, layout=layout, priors=logit(rates).tolist()))


class Trainer:
    """Adam on batches of one fixed shape, with a running average of the weights.

    It trains a copy of the ranker, made under the current strategy. Each replica takes an equal share of a batch.
    """

    def __init__(self, ranker: Ranker, training: Labelled, config: RankerConfig, seed: int) -> None:
        self.training, self._random, self._strategy = training, np.random.default_rng(seed), current_strategy()
        replicas = self._strategy.num_replicas_in_sync
        self.groups = training.examples.groups(training.examples.group_size(most=64))
        self.groups_per_step = replicas * max(
            1, min(config.batch_size // self.groups.shape[1], len(self.groups)) // replicas
        )
        self.epoch_steps = math.ceil(len(self.groups) / self.groups_per_step)
        momentum = 1 - 1 / max(self.epoch_steps / 2, 10)
        with self._strategy.scope():
            self.ranker = Ranker(ranker.blueprint)
            self.optimizer = keras.optimizers.AdamW(
                config.learning_rate, config.weight_decay, use_ema=True, ema_momentum=momentum
            )
            self.optimizer.build(self.ranker.trainable_variables)
        self.ranker.set_weights(ranker.get_weights())
        # One XLA program cannot span devices.
        compiled = replicas == 1 and self.epoch_steps * config.epochs >= COMPILE_FROM_STEPS
        self._steps = tf.function(self._take_steps, jit_compile=compiled, autograph=False)
        self._blocks = self._shuffled_groups()

    def advance(self) -> None:
        """Take `STEPS_PER_CALL` steps."""
        groups = next(self._blocks)
        labels = np.where(groups[..., None] < 0, np.nan, self.training.labels[groups]).astype(np.float32)
        dropped = self._random.random((*groups.shape[:2], len(EMBEDDING_FAMILIES))) < FAMILY_DROPOUT
        features = self.ranker.blueprint.layout.block(self.training.examples, groups)
        self._steps(labels, features, dropped, flow_draws(self._random, groups.shape[:2]))

    def averaged_weights(self) -> list[Floats]:
        current = self.ranker.get_weights()
        self.optimizer.finalize_variable_values(self.ranker.trainable_variables)
        averaged = self.ranker.get_weights()
        self.ranker.set_weights(current)
        return averaged

    def _shuffled_groups(self) -> Iterator[Ints]:
        order = np.empty(0, np.int64)
        size = STEPS_PER_CALL * self.groups_per_step
        while True:
            while len(order) < size:
                order = np.append(order, self._random.permutation(len(self.groups)))
            yield self.groups[order[:size]].reshape(STEPS_PER_CALL, self.groups_per_step, -1)
            order = order[size:]

    def _take_steps(self, *blocks: Any) -> None:
        def step(index: tf.Tensor) -> list[tf.Tensor]:
            self._strategy.run(self._learn, tf.nest.map_structure(lambda block: block[index], blocks))
            return [index + 1]

        tf.while_loop(lambda index: index < STEPS_PER_CALL, step, [tf.constant(0)], parallel_iterations=1)

    def _learn(self, *batch: Any) -> None:
        """One replica's part of a step. The optimizer adds up the replicas' gradients."""
        replicas = self._strategy.num_replicas_in_sync
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        labels, *inputs = tf.nest.map_structure(
            lambda whole: tf.reshape(whole, [replicas, -1, *whole.shape[1:]])[replica], batch
        )
        targets = tf.reshape(labels, [-1, labels.shape[-1]])
        known = tf.math.is_finite(targets)
        with tf.GradientTape() as tape:
            logits, flow_loss = self.ranker.members(*inputs)
            losses = tf.nn.softplus(logits) - tf.where(known, targets, 0.0) * logits
            loss = (tf.reduce_sum(losses * tf.cast(known, tf.float32)) / targets.shape[0] + flow_loss) / replicas
        variables = self.ranker.trainable_variables
        self.optimizer.apply(list(map(tf.convert_to_tensor, tape.gradient(loss, variables))), variables)


def train(ranker: Ranker, training: Labelled, validation: Labelled, config: RankerConfig, seed: int) -> dict[str, Any]:
    """Leave the ranker with the averaged weights that did best on `validation`, calibrated there."""
    ranker.calibration.assign(np.zeros(ranker.calibration.shape))
    trainer = Trainer(ranker, training, config, seed)
    predictor = Predictor.of(ranker)
    calls = math.ceil(trainer.epoch_steps / CHECKS_PER_EPOCH / STEPS_PER_CALL)
    best, losses = ranker.get_weights(), list[float]()
    for check in track(range(max(config.epochs * CHECKS_PER_EPOCH, MIN_CHECKS)), "Training the ranker"):
        for _ in range(calls):
            trainer.advance()
        ranker.set_weights(trainer.averaged_weights())
        scores = predictor(validation.examples)
        fits = [
            calibrate(logit(scores[head]), labels) for head, labels in zip(HEADS, validation.labels.T, strict=False)
        ]
        losses.append(sum(loss for loss, _ in fits))
        if np.argmin(losses) == check:
            ranker.calibration.assign(np.array([line for _, line in fits]).T)
            best = ranker.get_weights()
        elif check - np.argmin(losses) >= PATIENCE:
            break
    ranker.set_weights(best)
    return {"validation_losses": losses, "steps": int(trainer.optimizer.iterations.numpy())}


def calibrate(logits: Floats, labels: Floats) -> tuple[float, Floats]:
    """Platt scaling: the loss per row, and the slope and intercept to add. A prior keeps few rows from moving them."""
    known = np.isfinite(labels)
    x, y = np.stack([logits[known], np.ones(known.sum())]).astype(np.float64), labels[known]

    def objective(line: Floats) -> tuple[float, Floats]:
        z = x[0] + line @ x
        loss = (np.logaddexp(0, z) - y * z).sum() + 10 * line @ line
        return loss / len(labels), (x @ (expit(z) - y) + 20 * line) / len(labels)

    # The slope stays positive, so that calibration never reverses a ranking.
    found = minimize(objective, np.zeros(2), jac=True, method="L-BFGS-B", bounds=[(-0.95, None), (None, None)])
    return float(found.fun), found.x
