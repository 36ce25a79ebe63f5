"""Sentence embeddings: the source of MBGR's semantic IDs, and DCE's key encoder."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch

from tiffin.arrays import Floats
from tiffin.config.cluster import RayConfig
from tiffin.config.language import ModelsConfig
from tiffin.producers.device import best_device, best_dtype, prepacked
from tiffin.producers.text.cache import cached_vectors
from tiffin.producers.text.checkpoints import Checkpoint, loading, locate

PIN = "sentence-model.json"


def embed_sentences(
    texts: Sequence[str], models: ModelsConfig, cache: Path, folder: Path | None = None, ray: RayConfig | None = None
) -> Floats:
    """(texts, width), of unit length. The model is loaded only if a text is not in the cache.

    With a family's `folder`, the first call records the model's revision there and later calls are held to it.
    """
    checkpoint = locate(models.sentence, folder / PIN if folder else None)
    dtype = best_dtype(models.precision)
    identity = ["sentence", checkpoint.revision, str(dtype)]
    return cached_vectors(texts, identity, partial(_encode, checkpoint, dtype), cache, ray)


def _encode(checkpoint: Checkpoint, dtype: torch.dtype, texts: list[str]) -> Floats:
    model = _load(checkpoint, dtype)
    readable = _spell_unknown(texts, model.tokenizer)
    size = 16 if model.device.type == "cpu" else 128  # A CPU loses more to padding than it gains from a batch.
    vectors = model.encode(readable, batch_size=size, convert_to_tensor=True, show_progress_bar=False)
    return torch.nn.functional.normalize(vectors.float(), dim=-1).cpu().numpy()


def _spell_unknown(texts: list[str], tokenizer: Any) -> list[str]:
    """Name the characters that the vocabulary lacks. Left alone, sushi and ramen emoji would share one vector."""
    unknown = getattr(tokenizer, "unk_token_id", None)
    names = {
        ord(character): f" {unicodedata.name(character, str(ord(character))).lower()} "
        for character in set("".join(texts))
        if unknown is not None and unknown in tokenizer.encode(character, add_special_tokens=False)
    }
    return [text.translate(names).strip() or "-" for text in texts]


def unload() -> None:
    _load.cache_clear()


@lru_cache(maxsize=1)
def _load(checkpoint: Checkpoint, dtype: torch.dtype) -> Any:
    from sentence_transformers import SentenceTransformer

    with loading(checkpoint) as folder:
        model = SentenceTransformer(
            str(folder),
            device=str(best_device()),
            local_files_only=True,
            trust_remote_code=False,
            model_kwargs={"dtype": dtype, "use_safetensors": True},
        )
    return prepacked(model)
