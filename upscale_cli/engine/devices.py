"""Which device to use, and what it can do natively."""

import os

import torch

from upscale_cli.errors import UsageError

# oneDNN's own switch for leaving instructions unused. Below these it would emulate, which is slower than fp32.
_WITHOUT_VNNI = {"SSE41", "AVX", "AVX2", "AVX512_CORE"}
_WITHOUT_BF16 = _WITHOUT_VNNI | {"AVX2_VNNI", "AVX2_VNNI_2", "AVX512_CORE_VNNI"}


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    kind, _, number = name.partition(":")
    if kind == "cuda":
        index, count = int(number or 0), torch.cuda.device_count()
        if index >= count:
            raise UsageError(f"there is no device {name}: torch sees {count} CUDA devices")
        return torch.device(kind, index)
    if kind == "mps" and not torch.backends.mps.is_available():
        raise UsageError("there is no mps device: it needs Apple silicon")
    return torch.device(kind)


def _allowed(excluded: set[str]) -> bool:
    return torch.backends.mkldnn.is_available() and os.getenv("ONEDNN_MAX_CPU_ISA", "").upper() not in excluded


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() and _allowed(_WITHOUT_BF16)


def has_native_int8(device: torch.device) -> bool:
    """VNNI. Without it, oneDNN's 8-bit products saturate."""
    return device.type == "cpu" and torch.cpu._is_vnni_supported() and _allowed(_WITHOUT_VNNI)
