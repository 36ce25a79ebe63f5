"""The layer that takes Tiffin's features into a team's own Keras model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import keras
import tensorflow as tf

from tiffin.errors import TiffinError
from tiffin.features.assemble import PREFIXES, SPACE
from tiffin.features.counts_history import HISTORY, TARGET
from tiffin.ranker_tf.datasets import load_training_set
from tiffin.ranker_tf.inputs import FAMILY_DROPOUT, Numbers, require_space
from tiffin.ranker_tf.layout import SAMPLE, Scale
from tiffin.workspace import EMBEDDING_FAMILIES


@keras.saving.register_keras_serializable("tiffin")
class TiffinFeatures(keras.layers.Layer):
    """A dict of `tiffin training-set` columns -> (rows, width): the numeric features and missing flags, standardised.

    Rows of another space are refused. In training, families are made to look missing at random, so that the model
    copes when a store is down.
    """

    def __init__(self, space: str, scales: Mapping[str, Mapping[str, Any]], seed: int = 0, **options: Any) -> None:
        super().__init__(**options)
        self.space, self.seed = space, seed
        self.scales = {name: Scale.model_validate(scale) for name, scale in scales.items()}
        self.numbers = Numbers(self.scales, axes=1)
        self.random = keras.random.SeedGenerator(seed)
        self.supports_jit = False  # XLA has no strings.

    @classmethod
    def adapted(cls, path: str | Path, families: Sequence[str] = PREFIXES, **options: Any) -> Self:
        """For these families, scaled by the first 50,000 rows of a file from `tiffin training-set`."""
        columns: dict[str, tf.Tensor] = next(iter(load_training_set(path, batch_size=SAMPLE)), {})
        if SPACE not in columns:
            raise TiffinError(f"{path} has no rows with a {SPACE} column. Make it with `tiffin training-set`.")
        prefixes = tuple(f"{family}_" for family in families)
        scales = {
            name: Scale.of(name, values.numpy()).model_dump()
            for name, values in sorted(columns.items())
            if name.startswith(prefixes) and values.dtype == tf.float32 and name not in (*HISTORY, *TARGET)
        }
        if not any(any(scale["factor"]) for name, scale in scales.items() if not name.endswith("_missing")):
            raise TiffinError(
                f"{path}: the first rows have no features of {', '.join(families)}. Rows before the space's first "
                "snapshot get none: start the rows after its trained_until, which `tiffin status` gives."
            )
        return cls(columns[SPACE][0].numpy().decode(), scales, **options)

    def inputs(self) -> dict[str, keras.KerasTensor]:
        """A `keras.Input` for each column that the layer reads."""
        shapes = {name: (len(scale.mean),) if len(scale.mean) > 1 else () for name, scale in self.scales.items()}
        numbers = {name: keras.Input(shape, name=name) for name, shape in shapes.items()}
        return numbers | {SPACE: keras.Input((), dtype="string", name=SPACE)}

    def call(self, columns: Mapping[str, tf.Tensor], training: bool = False) -> tf.Tensor:
        require_space(columns[SPACE], self.space)
        dropped = None
        if training:
            shape = (tf.shape(columns[SPACE])[0], len(EMBEDDING_FAMILIES))
            dropped = keras.random.uniform(shape, seed=self.random) < FAMILY_DROPOUT
        return self.numbers(columns, dropped)

    def compute_output_spec(self, columns: Mapping[str, Any], training: bool = False) -> keras.KerasTensor:
        return keras.KerasTensor((None, len(self.numbers.columns)), "float32")

    def get_config(self) -> dict[str, Any]:
        scales = {name: scale.model_dump() for name, scale in self.scales.items()}
        return super().get_config() | {"space": self.space, "scales": scales, "seed": self.seed}
