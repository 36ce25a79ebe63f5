"""Where PyTorch runs, and in which precision."""

from functools import partial
from typing import TypeVar

import torch
from torch import nn

Model = TypeVar("Model", bound=nn.Module)


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fast_bfloat16() -> bool:
    """Whether the device multiplies bfloat16 in hardware. Emulated, it is slower than float32."""
    if torch.cuda.is_available():
        return torch.cuda.is_bf16_supported(including_emulation=False)
    offered = torch.cpu.get_capabilities()
    return bool(offered.get("avx512_bf16") or offered.get("amx_bf16"))


def best_dtype(precision: str = "auto") -> torch.dtype:
    """The dtype for a `models.precision` setting."""
    reduced = fast_bfloat16() if precision == "auto" else precision == "bfloat16"
    return torch.bfloat16 if reduced else torch.float32


def prepacked(model: Model) -> Model:
    """For inference only. On x86, linear layers go through oneDNN, with weights laid out once and not at each call."""
    if not (torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx2")):
        return model
    for layer in model.modules():
        if type(layer) is nn.Linear and layer.weight.is_cpu and layer.weight.dtype in (torch.float32, best_dtype()):
            weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), batch_size=1024)
            layer.forward = partial(_linear, weight=weight, bias=layer.bias)  # type: ignore[method-assign]
    return model


def _linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
