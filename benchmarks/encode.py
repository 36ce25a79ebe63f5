"""Encoding stores: Tiffin against sentence-transformers, with the same language model, precision and prompts.

Times leave out loading the model, on both sides. The catalogue is generated: every store has a name of its own and no
category, so that prompts have little in common beyond the instruction.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

from tiffin.arrays import Floats
from tiffin.config.language import ModelsConfig
from tiffin.data import ingest
from tiffin.features.job import Job
from tiffin.pipeline.init import init
from tiffin.producers import cce
from tiffin.producers.cce.prompts import PREFIX, Prompts
from tiffin.producers.cce.stores import language_model, plan_stores
from tiffin.producers.device import best_device
from tiffin.producers.text.language import LanguageModel
from tiffin.producers.text.packing import pack

T = TypeVar("T")

SYLLABLES = "ba chen da el fe gus ha ivo jun kai le mo nia om pi raj sol tes um vic wen ya zed"
DISHES = "noodles dumplings curry tacos salad pizza sushi soup pastries barbecue pancakes falafel tea coffee fruit rice"
PRAISE = "fresh spicy cheap quick homemade healthy smoky crisp seasonal generous organic sweet"


def generate(stores: int, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    def words(choices: str, count: int) -> list[str]:
        return rng.choice(choices.split(), count).tolist()

    def name() -> str:
        return f"{''.join(words(SYLLABLES, 4)).title()}'s {words(DISHES, 1)[0]} house"

    def description() -> str:
        count = rng.integers(5, 12)
        return ", ".join(map(" ".join, zip(words(PRAISE, count), words(DISHES, count), strict=True)))

    items = pd.DataFrame(
        {
            "item_id": np.arange(stores).astype(str),
            "name": [name() for _ in range(stores)],
            "description": [description() for _ in range(stores)],
            "area_id": rng.integers(1 + stores // 100, size=stores).astype(str),
            "price": rng.lognormal(3, 0.5, stores),
        }
    )
    count = 20 * stores
    events = pd.DataFrame(
        {
            "user_id": rng.integers(2 * stores, size=count).astype(str),
            "item_id": rng.choice(items.item_id, count),
            "timestamp": pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(30 * 86400, size=count), "s"),
        }
    )
    return events, items


def job_for(folder: Path, events: pd.DataFrame, items: pd.DataFrame, model: str) -> Job:
    folder.mkdir()
    events.to_parquet(folder / "events.parquet")
    items.to_parquet(folder / "items.parquet")
    settings: dict[str, Any] = {"models": {"language": model}, "cce": {"tuning_tokens": 0}}
    workspace = init(folder, folder / "events.parquet", folder / "items.parquet", timezone="UTC", **settings)
    log = ingest(workspace)
    return Job(log.before(log.end), workspace.config, folder / "cce", workspace.cache, seed=0)


def timed(work: Callable[[], T]) -> tuple[T, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def peer(model: LanguageModel, texts: list[str]) -> tuple[Floats, float]:
    """sentence-transformers, at whichever batch size is quickest on a sample."""
    body = Transformer(
        str(model.checkpoint.folder),
        model_kwargs={"dtype": model.dtype, "use_safetensors": True},
        # Otherwise it wraps each prompt in the model's chat template, and has more tokens to read than Tiffin.
        modality_config={"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
        module_output_name="token_embeddings",
    )
    pooling = Pooling(body.get_embedding_dimension(), "mean", include_prompt=False)
    encoder = SentenceTransformer(modules=[body, pooling], device=str(best_device()))
    encode = partial(encoder.encode, prompt=PREFIX, show_progress_bar=False)
    # Prompts of one length, as in the batches of a large run.
    sample = sorted(texts, key=len)[len(texts) // 2 :][:64]
    encode(sample[:8])
    size = min((16, 32, 64), key=lambda size: timed(partial(encode, sample, batch_size=size))[1])
    return timed(partial(encode, texts, batch_size=size))


def matmul_rate(dtype: torch.dtype) -> float:
    """FLOP/s of a large square product, at its best."""
    square = torch.randn(2048, 2048, dtype=dtype, device=best_device())
    return 2 * 2048**3 / min(timed(lambda: (square @ square)[0, 0].item())[1] for _ in range(10))


def centred_cosines(first: Floats, second: Floats) -> Floats:
    one, other = (torch.from_numpy(states - states.mean(0)) for states in (first, second))
    return torch.cosine_similarity(one, other).numpy()


def measure(folder: Path, stores: int, name: str) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    events, items = generate(stores, rng)
    job = job_for(folder / "first", events, items, name)
    cce.fit(job)
    job = replace(job, cache=folder / "empty")
    views, full = timed(lambda: dict(cce.snapshot(job)))

    items.loc[rng.choice(stores, max(1, stores // 100), replace=False), "name"] += " express"
    later = replace(job, past=job_for(folder / "later", events, items, name).past, previous=views.get)
    _, refresh = timed(lambda: dict(cce.snapshot(later)))

    model, texts = language_model(job), plan_stores(job, Prompts(job.past, job.config.cce), None).texts
    expected, baseline = peer(model, texts)
    cosines = centred_cosines(model.embed(PREFIX, texts, job.cache), expected)
    head, contents = model.tokenize(PREFIX, texts)
    prompts = [head + content for content in contents]
    tokens, computed = sum(map(len, prompts)), sum(len(tree.tokens) for tree in pack(prompts))
    layers = model.load().base_model.modules()
    weights = sum(layer.weight.numel() for layer in layers if isinstance(layer, torch.nn.Linear))
    return {
        "stores": stores,
        "precision": str(model.dtype).removeprefix("torch."),
        "tokens": tokens,
        "shared_prefix": 1 - computed / tokens,
        "baseline_s": baseline,
        "snapshot_s": full,
        "speedup": baseline / full,
        "tokens_per_s": tokens / full,
        "matmul_share": 2 * weights * computed / full / matmul_rate(model.dtype),
        "centred_cosine": float(cosines.mean()),
        "least_centred_cosine": float(cosines.min()),
        "refresh_s": refresh,
        "refresh_speedup": full / refresh,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stores", type=int, default=2000)
    parser.add_argument("--model", default=ModelsConfig().language)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(measure(Path(folder), arguments.stores, arguments.model)))


if __name__ == "__main__":
    main()
