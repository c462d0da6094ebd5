"""A model on a device: the facts that `choose` reads, and the runners that it chose."""

import os
import platform
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

from upscale_cli.engine import webgpu
from upscale_cli.engine.choice import Choice, Work, choose
from upscale_cli.engine.onnx_runner import X86, OnnxRunner, has_vnni
from upscale_cli.engine.runner import Runner
from upscale_cli.engine.trials import TRIED_SIDE, agrees
from upscale_cli.errors import UsageError, needs_torch
from upscale_cli.networks.int8 import narrow
from upscale_cli.networks.stored import Forms
from upscale_cli.options import EngineOptions, Precision

if TYPE_CHECKING:
    from upscale_cli.networks.community import Foreign


@dataclass
class Placed:
    model: "Forms | Foreign"
    fingerprint: Callable[[], str]
    options: EngineOptions
    device: str
    _runners: dict[tuple[int, Choice], Runner] = field(default_factory=dict, init=False)

    @property
    def has_graph(self) -> bool:
        return isinstance(self.model, Forms)

    @cached_property
    def int8_loss(self) -> float | None:
        if not (isinstance(self.model, Forms) and self.model.int8 and X86 and self.device == "cpu"):
            return None
        return self.model.int8_loss if has_vnni() or narrow(self.model.int8) else None

    @cached_property
    def half(self) -> str | None:
        if self.device == "webgpu":
            return "fp16" if self.shown(("fp16", *webgpu.identity()), self._webgpu_has_fp16) else None
        if self.device == "cpu" and not (find_spec("torch") and has_vnni()):  # bf16 came after VNNI
            return None
        import torch

        from upscale_cli.engine.devices import has_native_bf16

        native = ["fp16"] * (self.device != "cpu") + ["bf16"] * has_native_bf16(torch.device(self.device))
        if isinstance(self.model, Forms):
            return next(iter(native), None)
        # Some models compute pixels' coordinates, which 16 bits hold only in a narrow picture.
        side = max(self.options.tile or 0, TRIED_SIDE) + 64
        place = platform.node(), self.device, torch.__version__, side

        def trial(precision: str) -> bool:
            return agrees(
                self._made(Choice("torch", precision)), self._made(Choice("torch", "fp32")), 16, side
            )

        safe = [each for each in native if each in self.model.halves and not self.model.whole]
        return next((each for each in safe if self.shown((each, *place), partial(trial, each))), None)

    def _webgpu_has_fp16(self) -> bool:
        assert isinstance(self.model, Forms)
        return agrees(self._made(Choice("onnx", "fp16")), OnnxRunner(self.model.graph, "fp32"), 12, 12)

    def shown(self, key: tuple, trial: Callable[[], bool]) -> bool:
        """The outcome of a trial of this model, which is run once on each machine."""
        from upscale_cli.remembered import remembered

        return bool(remembered((*key, self.fingerprint()), trial, on_crash=False))

    def runner(self, work: Work) -> Runner:
        return self._made(choose(self.options.precision, work, self))

    def _made(self, choice: Choice) -> Runner:
        key = os.getpid(), choice  # after a fork, the parent's runners have lost their threads
        if key not in self._runners:
            self._runners[key] = self._make(choice)
        return self._runners[key]

    def _make(self, choice: Choice) -> Runner:
        model, precision = self.model, choice.precision
        if isinstance(model, Forms) and choice.backend == "onnx":
            adapter = webgpu.required() if self.device == "webgpu" else None
            return OnnxRunner(model.graph, precision, model.int8, adapter)
        needs_torch(f"{precision} on {self.device}")
        from upscale_cli.engine.torch_runners import ForeignRunner, TorchGraphRunner

        if isinstance(model, Forms):
            return TorchGraphRunner(model.graph, self.device, precision)
        if self.options.precision is not Precision.AUTO and precision not in ("fp32", *model.halves):
            raise UsageError(f"{model.architecture} models are not safe in {precision}")
        return ForeignRunner(model, self.device, precision)
