"""RecTools' sequential models on a task, run by `benchmarks.mbgr` in an environment of their own.

Reads clicks.parquet, items.parquet and queries.parquet from a folder, writes peer.parquet there, and prints the
device and the seconds that training took.
"""

import argparse
import json
import time
from pathlib import Path

import pandas as pd
import torch
from pytorch_lightning import Trainer, seed_everything
from rectools.dataset import Dataset
from rectools.dataset.context import get_context
from rectools.models import HSTUModel, SASRecModel
from rectools.models.nn.transformers.ligr import LiGRLayers

RECIPES = {
    "sasrec": (SASRecModel, {}),
    "esasrec": (SASRecModel, {"loss": "sampled_softmax", "n_negatives": 64, "transformer_layers_type": LiGRLayers}),
    "hstu": (HSTUModel, {"loss": "sampled_softmax", "n_negatives": 64}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model", choices=RECIPES)
    parser.add_argument("epochs", type=int)
    parser.add_argument("--repeats", action="store_true", help="Longer sequences, and clicked items may come back.")
    parser.add_argument("--size", type=json.loads, help="[mbgr] settings as JSON, whose sizes the model takes.")
    args = parser.parse_args()
    clicks, items, queries = (
        pd.read_parquet(args.folder / f"{name}.parquet") for name in ("clicks", "items", "queries")
    )

    seed_everything(0, verbose=False)
    items = items[items.item_id.isin(clicks.item_id)].rename(columns={"item_id": "id"})
    features = [name for name in ("category", "business") if name in items]
    dataset = Dataset.construct(
        pd.DataFrame(
            {
                "user_id": clicks.user_id.astype(object),
                "item_id": clicks.item_id.astype(object),
                "weight": 1.0,
                "datetime": clicks.timestamp.dt.tz_localize(None),
            }
        ),
        item_features_df=items.melt("id", features, "feature").dropna().astype(object),
        cat_item_features=features,
    )
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    length, sequences = (200, 32) if args.repeats else (20, 128)
    size = args.size or {"layers": 2, "width": 64, "heads": 2, "length": length, "batch_events": length * sequences}
    device, precision = ("cuda", "bf16-mixed") if torch.cuda.is_available() else ("cpu", "32-true")
    kind, recipe = RECIPES[args.model]
    model = kind(
        n_blocks=size["layers"],
        n_factors=size["width"],
        n_heads=size["heads"],
        dropout_rate=0.3,
        lr=size.get("learning_rate", 0.002),
        session_max_len=size["length"],
        batch_size=size["batch_events"] // size["length"],
        get_trainer_func=lambda: Trainer(
            accelerator=device, devices=1, precision=precision, max_epochs=args.epochs, **quiet
        ),
        **recipe,
    )
    started = time.perf_counter()
    model.fit(dataset)
    seconds = time.perf_counter() - started

    # HSTU wants the time of the request. Like Tiffin, it knows only when the log ends.
    context = get_context(queries[["user_id"]].astype(object).assign(datetime=clicks.timestamp.max().tz_localize(None)))
    answers = [
        model.recommend(
            asked.user_id.to_numpy(object),
            dataset,
            k=10,
            filter_viewed=not args.repeats,
            items_to_recommend=clicks.item_id[clicks.business == business].drop_duplicates().to_numpy(object),
            on_unsupported_targets="ignore",
            context=context if model.require_recommend_context else None,
        ).assign(business=business)
        for business, asked in queries.groupby("business")
    ]
    pd.concat(answers).to_parquet(args.folder / "peer.parquet")
    print(device, seconds)


if __name__ == "__main__":
    main()
