"""From pooled hidden states, which all point nearly one way, to short vectors that differ."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save_file

from tiffin.arrays import Floats
from tiffin.files import staged

FILE = "projection.safetensors"


@dataclass(frozen=True)
class Projection:
    """One PCA for several kinds of prompt. Each kind has its own centre, or its wording would be the first axis."""

    centres: dict[str, Floats]
    axes: Floats
    """(hidden width, width)"""

    @classmethod
    def fit(cls, states: Mapping[str, Floats], width: int) -> Self:
        """From (prompts, hidden width) by kind. A kind with no prompts takes the others' centre."""
        present = {kind: rows.astype(np.float64) for kind, rows in states.items() if len(rows)}
        overall = np.concatenate(list(present.values())).mean(0)
        # A lone prompt would be its own centre and have no direction.
        centres = {kind: present[kind].mean(0) if len(rows) > 1 else overall for kind, rows in states.items()}
        centred = np.concatenate([rows - centres[kind] for kind, rows in present.items()])
        variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
        variances, axes = variances[::-1][:width], axes[:, ::-1][:, :width]
        # Half-way to whitening: the first axes stop drowning the rest, and rounding noise in the last is not blown up.
        scaled = axes * (variances.clip(0) + 1e-3 * variances[0] + 1e-12) ** -0.25
        padded = np.pad(scaled, [(0, 0), (0, width - scaled.shape[1])])
        return cls({kind: centre.astype(np.float32) for kind, centre in centres.items()}, padded.astype(np.float32))

    @classmethod
    def read(cls, folder: Path) -> Self:
        arrays = load_file(folder / FILE)
        axes = arrays.pop("axes")
        return cls(arrays, axes)

    def save(self, folder: Path) -> None:
        with staged(folder / FILE) as draft:
            save_file(self.centres | {"axes": np.ascontiguousarray(self.axes)}, draft)

    def __call__(self, kind: str, states: Floats) -> Floats:
        """(prompts, hidden width) -> (prompts, width), of unit length."""
        # In float64, so that a row's float32 result does not depend on how many rows came with it.
        centred = states.reshape(-1, len(self.axes)) - self.centres[kind]
        vectors = centred @ self.axes.astype(np.float64)
        vectors[~vectors.any(1), 0] = 1
        return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
