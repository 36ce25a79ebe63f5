"""Settings of the language models, CCE and DCE."""

from typing import Literal

from tiffin.config.section import Section


class ModelsConfig(Section):
    """Each model is a Hugging Face name or a folder, with safetensors weights."""

    language: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    sentence: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    precision: Literal["auto", "bfloat16", "float32"] = "auto"


class CceConfig(Section):
    pass


class DceConfig(Section):
    pass
