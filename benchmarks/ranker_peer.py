"""torch-rechub's DIN on the rows that benchmarks/ranker.py saved. Runs in the peer's own environment."""

import sys
import time

import numpy as np
import torch
from torch_rechub.basic.features import SequenceFeature, SparseFeature
from torch_rechub.models.ranking import DIN

WARM_UP_STEPS = 5


def main(path: str, width: int, batch_size: int, steps: int) -> None:
    """Prints rows per second. Batches are cut from tensors in memory, which is faster than the library's loader."""
    columns = {name: torch.from_numpy(values) for name, values in np.load(path).items()}
    labels, request = columns.pop("labels"), columns.pop("request")
    sizes = {name: int(max(columns[name].max(), columns[f"{name}_history"].max())) + 1 for name in ("item", "category")}
    model = DIN(
        features=[SparseFeature("business", int(columns["business"].max()) + 1, width)],
        history_features=[
            SequenceFeature(f"{name}_history", size, width, pooling="concat", shared_with=name)
            for name, size in sizes.items()
        ],
        target_features=[SparseFeature(name, size, width) for name, size in sizes.items()],
        mlp_params={"dims": [256, 64]},
        attention_mlp_params={},
    )
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(-WARM_UP_STEPS, steps):
        if step == 0:
            started = time.perf_counter()
        rows = torch.randint(len(labels), (batch_size,))
        batch = {name: values[request[rows] if "history" in name else rows] for name, values in columns.items()}
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy(model(batch), labels[rows]).backward()
        optimizer.step()
    print(steps * batch_size / (time.perf_counter() - started))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
