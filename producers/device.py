"""Where PyTorch runs, and in which precision."""

import torch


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
