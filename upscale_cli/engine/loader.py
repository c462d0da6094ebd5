"""From a model's name and the user's options to an upscaler. Torch is imported only where it pays."""

import ctypes
import sys
import threading
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from upscale_cli import catalog
from upscale_cli.engine.interpolation import Bicubic, Nearest
from upscale_cli.engine.runner import Runner
from upscale_cli.engine.tiler import Tiler
from upscale_cli.errors import SrupError, UsageError
from upscale_cli.networks import chain
from upscale_cli.options import EngineOptions, Precision, check_device

if TYPE_CHECKING:
    from upscale_cli.networks.community import Foreign
    from upscale_cli.networks.network import Network

INT8_TOLERANCE = 0.03  # dB that int8 may lose, on the run's held-out pictures, and still be automatic


def _may_have_gpu() -> bool:
    """False only where there is surely none, which spares asking torch."""
    if sys.platform == "darwin" or Path("/dev/kfd").exists():  # Metal, ROCm
        return True
    try:
        return bool(ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


class Engine:
    """One model at all of its scales. Each is loaded when first asked for."""

    def __init__(self, options: EngineOptions) -> None:
        check_device(options.device)
        self._options, self.card = options, catalog.find(options.model)
        self.name = self.card.name
        self._network: Network | None = None
        self._upscalers: dict[int, Tiler] = {}
        self._lock = threading.Lock()

    @classmethod
    def of(cls, network: "Network", options: EngineOptions) -> Self:
        """Around a network in memory, trained or not."""
        engine = cls(replace(options, model=network.name))
        engine._network = network.eval().requires_grad_(False)
        return engine

    @property
    def scales(self) -> tuple[int, ...]:
        if self._network:
            return (self._network.scale,)
        return (self._foreign.scale,) if self.card.foreign else self.card.scales

    def at(self, scale: int) -> Tiler:
        with self._lock:
            if scale not in self.scales:
                raise UsageError(f"{self.name} enlarges only by {', '.join(map(str, self.scales))}")
            if scale not in self._upscalers:
                runner = self._runner(scale, self._options.precision)
                exact = lambda: self._runner(scale, Precision.FP32)  # noqa: E731
                self._upscalers[scale] = Tiler(runner, exact, self._options.tile)
            return self._upscalers[scale]

    @cached_property
    def _foreign(self) -> "Foreign":
        from upscale_cli.networks import community

        assert self.card.foreign
        return community.load(self.card.foreign)

    @cached_property
    def _on_cpu(self) -> bool:
        if self._options.device == "cpu" or (self._options.device == "auto" and not _may_have_gpu()):
            return True
        from upscale_cli.engine.devices import choose_device

        return choose_device(self._options.device).type == "cpu"

    def _runner(self, scale: int, precision: Precision) -> Runner:
        on_cpu, path = self._on_cpu, None if self._network else self.card.files.get(scale)
        if self.card.interpolation:
            return Bicubic(scale) if self.name == "bicubic" else Nearest(scale)
        if path and on_cpu and (runner := _without_torch(path, precision)):
            return runner
        if precision is Precision.INT8:
            raise UsageError("int8 is for swift and photo weights with an int8 form that this CPU can run")

        from upscale_cli.engine.devices import choose_device, choose_precision
        from upscale_cli.engine.torch_runners import ForeignRunner, NetworkRunner
        from upscale_cli.networks.files import load

        device = choose_device(self._options.device)
        if self.card.foreign:
            safe = {"fp16": self._foreign.supports_fp16, "bf16": self._foreign.supports_bf16}
            if not safe.get(precision, True):
                raise UsageError(f"{self.name} is not safe in {precision}")
            return ForeignRunner(self._foreign, device, choose_precision(device, precision, **safe))
        network = load(path) if path else self._network
        assert network
        return NetworkRunner(network, device, choose_precision(device, precision))


def _without_torch(path: Path, precision: Precision) -> Runner | None:
    header = catalog.read_header(path)
    if not header or header.network not in chain.NETWORKS or precision in (Precision.FP16, Precision.BF16):
        return None
    from safetensors.numpy import load_file

    from upscale_cli.engine.chain_runners import FloatChain, Int8Chain, has_vnni, runs_here

    try:
        folded = chain.Chain.of(load_file(path))
    except (KeyError, ValueError) as error:
        raise SrupError(f"{path}: its tensors do not fit the {header.network} that it describes") from error
    if precision is Precision.FP32:
        return FloatChain(folded, header.scale)
    wanted = precision is Precision.INT8 or header.training.get("int8_loss", 1) <= INT8_TOLERANCE
    if wanted and runs_here(folded.int8):
        return Int8Chain(folded, header.scale)
    if precision is Precision.AUTO and not has_vnni():  # nor bf16 then, which came later
        return FloatChain(folded, header.scale)
    return None
