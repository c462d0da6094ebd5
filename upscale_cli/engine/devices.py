"""Torch's devices: which one to use, and what it can do natively."""

import warnings
from collections.abc import Callable

import torch

from upscale_cli.errors import UsageError
from upscale_cli.options import isa_allows

LEAST_FREE = 2**28  # bytes
NO_CUDA = "this torch has no CUDA; install one that has, as https://pytorch.org/get-started/locally/ says"


def _fault(device: torch.device) -> str | None:
    """Why torch cannot work there: the card may be too old for this build, or full."""
    try:
        with warnings.catch_warnings(action="ignore"):
            x = torch.ones(8, 8, 3, 3, device=device)
            torch.conv2d(x, x).sum().item()
            full = device.type == "cuda" and torch.cuda.mem_get_info(device)[0] < LEAST_FREE
    except RuntimeError as error:
        return str(error).strip().partition("\n")[0]
    return "its memory is full" if full else None


def choose_device(name: str, note: Callable[[str], object] = lambda _: None) -> torch.device:
    """`note` is told of each GPU that `auto` passes over."""
    if name == "webgpu":
        raise UsageError("webgpu only enlarges; this needs cpu, cuda or mps")
    if name == "cpu":
        return torch.device(name)
    with warnings.catch_warnings(action="ignore"):
        gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    gpus += ["mps"] * torch.backends.mps.is_available()
    wanted = f"cuda:{int(name[5:] or 0)}" if name.startswith("cuda") else name
    if name != "auto" and wanted not in gpus:
        seen = f"torch sees {len(gpus)} CUDA devices" if torch.backends.cuda.is_built() else NO_CUDA
        raise UsageError(f"there is no device {name}: {'it needs Apple silicon' if name == 'mps' else seen}")
    for gpu in gpus if name == "auto" else [wanted]:
        if not (fault := _fault(torch.device(gpu))):
            return torch.device(gpu)
        if name != "auto":
            raise UsageError(f"torch cannot use {gpu}: {fault}")
        note(f"torch cannot use {gpu}: {fault}")
    return torch.device("cpu")


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return (
        device.type == "cpu"
        and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
        and isa_allows("bf16")
    )
