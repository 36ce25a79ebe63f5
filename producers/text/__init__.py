"""Pretrained text models behind one cache."""

import gc
from collections.abc import Iterable

from tiffin.config.language import ModelsConfig
from tiffin.producers.text import language, sentences
from tiffin.producers.text.checkpoints import locate
from tiffin.producers.text.sentences import embed_sentences

__all__ = ["embed_sentences", "require_models", "unload_models"]


def require_models(models: ModelsConfig, families: Iterable[str]) -> None:
    """Have the families' models on disk, or say which cannot be had. Loads none of them."""
    needs = {"mbgr": [models.sentence], "cce": [models.language], "dce": [models.context_model, models.sentence]}
    for name in dict.fromkeys(name for family in families for name in needs.get(family, [])):
        locate(name)


def unload_models() -> None:
    """Free their memory for the stores and the ranker."""
    language.unload()
    sentences.unload()
    gc.collect()
