"""Who is timed: our models, and peers given by path."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from benchmarks.published import SCALE, load_peer
from upscale_cli.engine.devices import has_native_bf16
from upscale_cli.engine.loader import Engine
from upscale_cli.engine.tiler import Tiler
from upscale_cli.engine.torch_runners import ForeignRunner
from upscale_cli.options import EngineOptions, Precision
from upscale_cli.quality.costs.subject import Subject


@dataclass(frozen=True)
class Contender:
    name: str
    upscale: Callable[[np.ndarray], np.ndarray]  # RGB uint8, array to array
    precision: str = "fp32"
    macs: int | None = None  # run for a 1280×720 input


def ours(model: str, precision: Precision = Precision.AUTO) -> Contender:
    upscaler = Engine(EngineOptions(model, "cpu", precision)).at(SCALE)
    macs = Subject(model, SCALE).count(1280, 720)[0]["run_macs"]
    name = model if precision is Precision.AUTO else f"{model} --precision {precision}"
    return Contender(name, upscaler.upscale, upscaler.precision_for(np.uint8, 1280 * 720), macs)


def in_our_engine(path: Path) -> Contender:
    if path.suffix == ".py":
        precision = "bf16" if has_native_bf16(torch.device("cpu")) else "fp32"
        tiler = Tiler.of(ForeignRunner(load_peer(path), "cpu", precision))
    else:
        tiler = Engine(EngineOptions(str(path), "cpu")).at(SCALE)
    return Contender(f"{path.stem} in srup", tiler.upscale, tiler.precision_for(np.uint8, 1280 * 720))
