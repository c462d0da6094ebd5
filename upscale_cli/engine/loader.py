"""From a model's name and the user's options to a tiler. Torch is imported only where it pays."""

import ctypes
import math
import platform
import sys
import threading
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Self

from upscale_cli import catalog
from upscale_cli.engine.interpolation import Bicubic, Nearest
from upscale_cli.engine.tiler import Tiler
from upscale_cli.engine.trials import wins
from upscale_cli.errors import UsageError, needs_torch
from upscale_cli.networks.stored import Forms, read_compact, read_forms
from upscale_cli.options import EngineOptions, Precision, check_device

if TYPE_CHECKING:
    from upscale_cli.networks.community import Foreign
    from upscale_cli.networks.network import Network

REPAYS_TORCH = 4e11  # MACs in one picture


def _has_nvidia() -> bool:
    try:
        return bool(ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


def _torch_device(name: str, notes: list[str]) -> str:
    """Asks torch only where it may have a GPU."""
    nvidia = name == "auto" and _has_nvidia()
    apple = (sys.platform, platform.machine()) == ("darwin", "arm64")
    if name == "auto" and not ((nvidia or apple or Path("/dev/kfd").exists()) and find_spec("torch")):
        return "cpu"
    needs_torch(f"the device {name}")
    import torch

    from upscale_cli.engine.devices import NO_CUDA, choose_device

    if nvidia and not torch.backends.cuda.is_built():
        notes.append(NO_CUDA)
    return str(choose_device(name, notes.append))


class Engine:
    """One model at all of its scales. Each is loaded when first asked for."""

    def __init__(self, options: EngineOptions) -> None:
        check_device(options.device)
        self.card, self._options = catalog.find(options.model), options
        self.name = self.card.name
        self.note: str | None = None  # why a GPU was passed over, once a scale is loaded
        self._tilers: dict[int, Tiler] = {}
        self._lock = threading.Lock()

    @classmethod
    def of(cls, network: "Network", options: EngineOptions) -> Self:
        """Around a network in memory, trained or not."""
        engine = cls(replace(options, model=network.name))
        engine._only = Forms(network.graph())
        return engine

    @cached_property
    def _only(self) -> "Forms | Foreign | None":
        """The model, if it has but one scale and no file of ours."""
        path = self.card.foreign
        if path is None:
            return None
        if compact := read_compact(path):
            return compact
        needs_torch(f"{path}, which is neither srup's own nor a Compact model in safetensors,")
        from upscale_cli.networks import community

        return community.load(path)

    @property
    def scales(self) -> tuple[int, ...]:
        return (self._only.scale,) if self._only else self.card.scales

    def at(self, scale: int) -> Tiler:
        with self._lock:
            if scale not in self.scales:
                raise UsageError(f"{self.name} enlarges only by {', '.join(map(str, self.scales))}")
            if scale not in self._tilers:
                self._tilers[scale] = self._load(scale)
            return self._tilers[scale]

    def _load(self, scale: int) -> Tiler:
        options, notes = self._options, list[str]()
        automatic = options.device == "auto" and options.precision is not Precision.INT8
        device = "cpu" if options.device == "auto" else options.device
        if device not in ("cpu", "webgpu") or (automatic and not self.card.interpolation):
            device = _torch_device(options.device, notes)
        if self.card.interpolation:
            runner = Bicubic(scale) if self.card.interpolation == "bicubic" else Nearest(scale)
            return Tiler.of(runner, options.tile)

        from upscale_cli.engine import webgpu
        from upscale_cli.engine.placed import Placed

        model = self._only or read_forms(self.card.files[scale])
        placed = Placed(model, partial(self.card.fingerprint, [scale]), options, device)
        if device == "webgpu":
            webgpu.required()
        elif automatic and device == "cpu" and placed.has_graph and webgpu.is_hardware():
            rivals = replace(placed, device="webgpu"), placed
            if placed.shown(
                (str(options.precision), *webgpu.identity()), partial(wins, *(each.runner for each in rivals))
            ):
                placed = rivals[0]
        if notes and not placed.device.startswith("cuda"):
            self.note = f"running on {placed.device}: {'; '.join(notes)}"
        large = REPAYS_TORCH / model.graph.macs if isinstance(model, Forms) else math.inf
        return Tiler(placed.runner, options.tile, large)
