"""A release's scores for a batch: the one path of `tiffin score`, promotion's replay and the service."""

import numpy as np

from tiffin.arrays import Floats
from tiffin.errors import TiffinError
from tiffin.features.assemble import assemble
from tiffin.features.batch import Batch, Features
from tiffin.features.examples import Examples
from tiffin.ranker_tf.export import load, read_blueprint
from tiffin.stores import Source
from tiffin.workspace import FULL, Release, Workspace


class Scorer:
    """Safe to share between threads, if its source is."""

    def __init__(self, workspace: Workspace, release: Release, source: Source, variant: str = FULL) -> None:
        if source.space != release.space:
            raise TiffinError(
                f"Release {release.name} was trained on space {release.space}, and cannot score the vectors of "
                f"space {source.space}. Train a ranker on that space with `tiffin train-ranker --space`."
            )
        folder = release.model_folder(variant)
        if not folder.is_dir():
            raise TiffinError(f"Release {release.name} has no model at {folder}.")
        blueprint = read_blueprint(folder)
        self.source = source
        self.families = [
            name for name in workspace.space(release.space).families if blueprint.variant.takes(f"{name}_")
        ]
        self.outputs = ("ctr", "cvr", "ctcvr") if len(blueprint.priors) > 1 else ("ctr",)
        self._predictor = load(folder, source.space)

    def score(self, batch: Batch) -> dict[str, Floats]:
        """Each of `outputs`, per candidate."""
        if not len(batch.request):
            return {name: np.empty(0, np.float32) for name in self.outputs}
        return self.predict(batch, self.assemble(batch))

    def assemble(self, batch: Batch) -> Features:
        """The ranker's inputs. Those named `*_missing` say where it falls back."""
        return assemble(batch, self.source, self.families)

    def predict(self, batch: Batch, features: Features) -> dict[str, Floats]:
        scores = self._predictor(Examples(features, batch.request))
        return {name: scores[name] for name in self.outputs}
