"""RecTools' sequential models on a task, run by `benchmarks.mbgr` in an environment of their own.

Reads clicks.parquet, items.parquet and queries.parquet from a folder, writes peer.parquet there, and prints the
seconds that training took.
"""

import argparse
import time
from pathlib import Path

import pandas as pd
from pytorch_lightning import Trainer, seed_everything
from rectools.dataset import Dataset
from rectools.models import SASRecModel
from rectools.models.nn.transformers.ligr import LiGRLayers

RECIPES = {
    "sasrec": {},
    "esasrec": {"loss": "sampled_softmax", "n_negatives": 64, "transformer_layers_type": LiGRLayers},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model", choices=RECIPES)
    parser.add_argument("epochs", type=int)
    parser.add_argument("--repeats", action="store_true", help="Longer sequences, and clicked items may come back.")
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
    model = SASRecModel(
        n_blocks=2,
        n_factors=64,
        n_heads=2,
        dropout_rate=0.3,
        lr=0.002,
        session_max_len=200 if args.repeats else 20,
        batch_size=32 if args.repeats else 128,
        get_trainer_func=lambda: Trainer(max_epochs=args.epochs, **quiet),
        **RECIPES[args.model],
    )
    started = time.perf_counter()
    model.fit(dataset)
    seconds = time.perf_counter() - started

    answers = [
        model.recommend(
            asked.user_id.to_numpy(object),
            dataset,
            k=10,
            filter_viewed=not args.repeats,
            items_to_recommend=clicks.item_id[clicks.business == business].drop_duplicates().to_numpy(object),
            on_unsupported_targets="ignore",
        ).assign(business=business)
        for business, asked in queries.groupby("business")
    ]
    pd.concat(answers).to_parquet(args.folder / "peer.parquet")
    print(seconds)


if __name__ == "__main__":
    main()
