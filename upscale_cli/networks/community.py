"""Other people's super-resolution models: read without running their code, recognised by spandrel."""

import warnings
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from upscale_cli.errors import SrupError, import_extra

# Made only of stride-1 convolutions and pointwise steps, so their reach is the sum of their kernels'.
_CHAINS = ("Compact", "SPAN")


@dataclass(frozen=True)
class Foreign:
    module: nn.Module  # RGB 0-1 NCHW -> RGB 0-1 NCHW, of any height and width
    scale: int
    architecture: str
    halves: tuple[str, ...]  # the 16-bit precisions that spandrel holds it safe in
    halo: int | None  # the reach in input pixels, where it can be known
    whole: bool  # must not be tiled
    width: int = 192  # about the most values alive at once for each input pixel


class AsRgb(nn.Module):
    """A spandrel model as a plain RGB module. The descriptor's call pads to the model's size rules."""

    def __init__(self, descriptor: Any) -> None:
        super().__init__()
        self.model = descriptor.model  # registered, so that `.to()` reaches the weights
        self.descriptor = descriptor

    def forward(self, x: Tensor) -> Tensor:
        count, _, height, width = x.shape
        channels = self.descriptor.input_channels
        if channels == 1:
            x = x.reshape(count * 3, 1, height, width)
        elif channels == 4:
            x = torch.cat([x, torch.ones_like(x[:, :1])], 1)
        # Some models, such as SwinIR, make fp32 masks as they run; autocast lets those meet narrower weights.
        with nullcontext() if x.dtype == torch.float32 else torch.autocast(x.device.type, x.dtype):
            # spandrel promises only batches of one.
            results = [self.descriptor(picture).to(x.dtype) for picture in x.split(1)]
        y = torch.cat(results) if len(results) > 1 else results[0]
        return y.reshape(count, 3, *y.shape[2:]) if channels == 1 else y[:, :3]


def load(path: Path) -> Foreign:
    tensors = _read_tensors(path)
    spandrel = import_extra("spandrel", "community", f"{path}, which is not an srup weight file,")
    try:
        with warnings.catch_warnings(action="ignore"):
            descriptor = spandrel.MAIN_REGISTRY.load(tensors)
    except spandrel.UnsupportedModelError as error:
        raise SrupError(f"{path}: neither srup nor spandrel knows this model's architecture") from error
    except Exception as error:  # each architecture fails in its own way on tensors that do not fit
        raise SrupError(f"{path}: the weights do not fit the architecture that they resemble") from error

    name = descriptor.architecture.name
    if descriptor.purpose not in ("SR", "Restoration"):
        raise SrupError(f"{path}: this {name} model neither enlarges nor cleans whole pictures")
    channels = descriptor.input_channels, descriptor.output_channels
    if channels not in ((1, 1), (3, 3), (4, 4)):
        raise SrupError(f"{path}: this {name} model turns {channels[0]} channels into {channels[1]}")
    if descriptor.architecture.id == "SPAN":
        _merge_span(descriptor.model)
    attends = any(isinstance(layer, nn.LayerNorm | nn.Softmax) for layer in descriptor.model.modules())
    return Foreign(
        module=AsRgb(descriptor).eval().requires_grad_(False),
        scale=descriptor.scale,
        architecture=name,
        halves=("fp16",) * descriptor.supports_half + ("bf16",) * descriptor.supports_bfloat16,
        halo=_reach(descriptor.model) if descriptor.architecture.id in _CHAINS else None,
        whole=descriptor.tiling is spandrel.ModelTiling.INTERNAL,
        width=192 if descriptor.architecture.id in _CHAINS else 5120 if attends else 2048,
    )


def _read_tensors(path: Path) -> dict[str, Any]:
    """spandrel's own reader is not used: it opens `.pt` files as TorchScript, which runs code."""
    try:
        if path.suffix.lower() == ".safetensors":
            tensors = load_file(path)
        else:
            with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
                tensors = torch.load(file, map_location="cpu", weights_only=True)
    except (FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except Exception as error:  # unpickling damaged bytes can raise anything
        raise SrupError(
            f"{path}: not a file of plain weights: it is damaged, or holds code, which srup never runs"
        ) from error
    if not isinstance(tensors, dict):
        raise SrupError(f"{path}: holds no named weights")
    return tensors


def _merge_span(model: nn.Module) -> None:
    """spandrel's SPAN merges its branches at every call, in the running precision. Do it once, in fp32."""
    for name, layer in list(model.named_modules()):
        if hasattr(layer, "eval_conv"):
            branches: Any = layer
            branches.update_params()
            model.set_submodule(name, branches.eval_conv)


def _reach(chain: nn.Module) -> int:
    return sum(max(layer.kernel_size) // 2 for layer in chain.modules() if isinstance(layer, nn.Conv2d))
