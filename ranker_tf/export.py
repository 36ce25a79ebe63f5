"""A trained ranker on disk: a SavedModel to serve, with a checkpoint to continue from."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from tiffin.features.assemble import SPACE
from tiffin.ranker_tf.inputs import require_space
from tiffin.ranker_tf.model import Blueprint, Ranker
from tiffin.ranker_tf.serving import Predictor, input_specs, probabilities

SIGNATURE = "rank"

# TensorFlow Serving ignores this folder of a SavedModel.
BLUEPRINT, CHECKPOINT = "assets.extra/blueprint.json", "assets.extra/checkpoint.npz"


def export(ranker: Ranker, space: str, folder: Path) -> None:
    """The signature `rank` scores, and fails unless `tiffin_space` names this space. `space` returns that name."""
    weights = ranker.get_weights()

    def rank(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        require_space(inputs.pop(SPACE), space)
        # As constants, so that TensorFlow folds the adapters into the first layer once, on loading.
        with keras.StatelessScope(list(zip(ranker.weights, map(tf.constant, weights), strict=True))):
            return probabilities(ranker, inputs)

    specs = input_specs(ranker.blueprint.layout) | {SPACE: tf.TensorSpec(None, tf.string, SPACE)}
    signatures = {
        SIGNATURE: tf.function(rank, autograph=False).get_concrete_function(**specs),
        "space": tf.function(lambda: {SPACE: tf.constant(space)}, autograph=False).get_concrete_function(),
    }
    tf.saved_model.save(tf.Module(), str(folder), signatures)
    (folder / BLUEPRINT).parent.mkdir()
    (folder / BLUEPRINT).write_text(ranker.blueprint.model_dump_json(), encoding="utf-8")
    np.savez(folder / CHECKPOINT, *weights)


def read_blueprint(folder: Path) -> Blueprint:
    return Blueprint.model_validate_json((folder / BLUEPRINT).read_bytes())


def restore(folder: Path) -> Ranker:
    """The ranker as it was exported, ready to train on."""
    ranker = Ranker(read_blueprint(folder))
    with np.load(folder / CHECKPOINT, allow_pickle=False) as checkpoint:
        ranker.set_weights(list(checkpoint.values()))
    return ranker


def load(folder: Path, space: str) -> Predictor:
    """The SavedModel, for features of `space`."""
    signature = tf.saved_model.load(str(folder)).signatures[SIGNATURE]
    return Predictor(read_blueprint(folder).layout, lambda inputs: signature(**inputs, **{SPACE: tf.constant(space)}))
