"""Which device to use, and what it can do natively."""

import torch

from upscale_cli.errors import UsageError
from upscale_cli.options import Precision, isa_allows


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


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() and isa_allows("bf16")


def choose_precision(device: torch.device, asked: Precision, fp16: bool = True, bf16: bool = True) -> str:
    """`fp16` and `bf16` say what the model is safe in."""
    if asked is not Precision.AUTO:
        return asked.value
    if fp16 and device.type != "cpu":
        return "fp16"
    return "bf16" if bf16 and has_native_bf16(device) else "fp32"
