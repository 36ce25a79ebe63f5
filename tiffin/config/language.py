"""Settings of the language models, CCE and DCE."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from tiffin.config.section import Section

Name = Annotated[str, Field(min_length=1)]
Width = Annotated[int, Field(ge=2, le=4096)]

LANGUAGE_PRESET: dict[str, dict[str, Any]] = {
    "models": {
        "language": "Qwen/Qwen1.5-0.5B",
        # DeepSeek-R1 itself does not fit on one device.
        "context": "deepseek-ai/DeepSeek-R1-Distill-Qwen-7B",
        "sentence": "BAAI/bge-small-zh-v1.5",
    },
    "cce": {"width": 128, "tuning_tokens": 5_000_000, "max_stores": 1_000_000, "max_areas": 100_000},
    "dce": {"width": 128, "max_entries": 100_000},
}
"""GCRank's models, with budgets for a GPU."""


class ModelsConfig(Section):
    """Each model is a Hugging Face name or a folder, with safetensors weights."""

    language: Name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    context: Name | None = None
    """DCE's language model, where it differs from CCE's."""
    sentence: Name = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    precision: Literal["auto", "bfloat16", "float32"] = "auto"

    @property
    def context_model(self) -> str:
        return self.context or self.language


class CceConfig(Section):
    width: Width = 32
    beta: Annotated[float, Field(ge=0, le=1)] = 0.5
    window_days: Annotated[float, Field(gt=0, le=36_500)] = 60.0
    min_group: PositiveInt = 5
    renewal: Annotated[float, Field(ge=0, le=1)] = 0.5
    max_stores: PositiveInt = 15_000
    max_areas: PositiveInt = 2_000
    tuning_tokens: NonNegativeInt = 6_000
    lora_rank: PositiveInt = 8
    learning_rate: PositiveFloat = 1e-3


class DceConfig(Section):
    width: Width = 16
    max_entries: PositiveInt = 1_500
    max_categories: PositiveInt = 127
    min_support: PositiveInt = 10
    threshold: Annotated[float, Field(gt=0, le=1)] | None = None
    """Algorithm 1's τ. By default it is calibrated for the sentence model."""
