"""Prompts to vectors, by any Hugging Face causal language model."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file

from tiffin.arrays import Floats
from tiffin.config.cluster import RayConfig
from tiffin.producers.device import best_device, best_dtype, prepacked
from tiffin.producers.text.cache import cached_vectors
from tiffin.producers.text.checkpoints import Checkpoint, loading, locate
from tiffin.producers.text.forward import MAX_TOKENS, can_pack, packed_means, plain_means

PIN = "language-model.json"
ADAPTER = "adapter.safetensors"


@dataclass(frozen=True)
class LanguageModel:
    """A model's identity. Its weights are read when a prompt is first missed in the cache, and then stay loaded."""

    checkpoint: Checkpoint
    dtype: torch.dtype
    adapter: Path | None = None
    adapter_digest: str = ""

    @classmethod
    def of(cls, name: str, precision: str, folder: Path) -> Self:
        """The model of a family's `folder`: held to the revision recorded there, with the adapter left there."""
        checkpoint, adapter = locate(name, folder / PIN), folder / ADAPTER
        if not adapter.exists():
            return cls(checkpoint, best_dtype(precision))
        return cls(checkpoint, best_dtype(precision), adapter, hashlib.sha256(adapter.read_bytes()).hexdigest())

    def embed(self, prefix: str, texts: Sequence[str], cache: Path, ray: RayConfig | None = None) -> Floats:
        """(texts, hidden width): the mean last hidden state of each text's tokens, read after `prefix`."""
        identity = ["language", self.checkpoint.revision, str(self.dtype), self.adapter_digest, prefix]
        return cached_vectors(texts, identity, partial(self._encode, prefix), cache, ray)

    def warm_up(self) -> None:
        """Load now, so that the first prompt to miss the cache does not wait for it."""
        self._encode("Ready?", ["Yes"])

    def tokenize(self, prefix: str, texts: Sequence[str]) -> tuple[list[int], list[list[int]]]:
        """The prefix's tokens, and each text's, cut to fit. Text that spells a special token stays text."""
        tokenizer = _tokenizer(self.checkpoint)
        head = tokenizer.encode(prefix)
        if not texts:
            return head, []
        contents = tokenizer([text or "-" for text in texts], add_special_tokens=False, split_special_tokens=True)
        room = min(MAX_TOKENS, tokenizer.model_max_length) - len(head)
        return head, [content[:room] for content in contents["input_ids"]]

    def load(self) -> Any:
        """A fresh copy with its output head, and the adapter merged into its weights."""
        from transformers import AutoModelForCausalLM

        with loading(self.checkpoint) as folder:
            model, found = AutoModelForCausalLM.from_pretrained(
                folder,
                dtype=self.dtype,
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
            if found["missing_keys"]:
                raise ValueError(f"it is not a whole causal language model: {min(found['missing_keys'])} is missing.")
        if self.adapter:
            from peft import set_peft_model_state_dict

            weights = load_file(self.adapter)
            model = with_lora(model, rank=next(len(weight) for name, weight in weights.items() if "lora_A" in name))
            set_peft_model_state_dict(model, weights)
            model = model.merge_and_unload()
        return model.to(best_device()).eval()

    def _encode(self, prefix: str, texts: list[str]) -> Floats:
        head, contents = self.tokenize(prefix, texts)
        backbone = _backbone(self)
        means = packed_means if can_pack(backbone.config) else plain_means
        return means(backbone, [head + content for content in contents], len(head)).numpy()


def with_lora(model: Any, rank: int) -> Any:
    """The model frozen, with a trainable low-rank adapter on every linear layer but the head."""
    from peft import LoraConfig, get_peft_model
    from transformers.pytorch_utils import Conv1D

    transposed = any(isinstance(module, Conv1D) for module in model.modules())
    settings = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", fan_in_fan_out=transposed)
    return get_peft_model(model, settings)


def unload() -> None:
    _backbone.cache_clear()


@lru_cache(maxsize=2)
def _backbone(model: LanguageModel) -> Any:
    """Two stay loaded: CCE's tuned model and DCE's."""
    return prepacked(model.load().base_model)


@lru_cache(maxsize=2)
def _tokenizer(checkpoint: Checkpoint) -> Any:
    from transformers import AutoTokenizer

    with loading(checkpoint) as folder:
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
