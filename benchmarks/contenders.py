"""Who is timed: our models, and peers given by path."""

import runpy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from upscale_cli.engine.devices import choose_precision
from upscale_cli.engine.loader import Engine
from upscale_cli.engine.torch_runners import ForeignRunner
from upscale_cli.engine.upscaler import Upscaler
from upscale_cli.networks import community
from upscale_cli.options import EngineOptions, Precision
from upscale_cli.quality.subject import Subject

SCALE = 4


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
    return Contender(name, upscaler.upscale, upscaler.precision, macs)


def load_peer(path: Path) -> community.Foreign:
    """Weights that spandrel knows, or a Python file with `network()`, RGB 0-1 at ×4, and its `HALO`."""
    if path.suffix != ".py":
        return community.load(path)
    names = runpy.run_path(str(path))
    network = names["network"]().eval().requires_grad_(False)
    return community.Foreign(network, SCALE, path.stem, True, True, names.get("HALO"), whole=False)


def in_plain_torch(name: str, network: torch.nn.Module) -> Contender:
    """As papers publish them: fp32, on the whole picture."""

    @torch.inference_mode()
    def upscale(pixels: np.ndarray) -> np.ndarray:
        x = torch.tensor(pixels).permute(2, 0, 1)[None].contiguous() / 255
        return network(x)[0].mul(255).round_().clamp_(0, 255).byte().permute(1, 2, 0).contiguous().numpy()

    return Contender(name, upscale)


def in_our_engine(name: str, peer: community.Foreign) -> Contender:
    cpu = torch.device("cpu")
    precision = choose_precision(cpu, Precision.AUTO, bf16=peer.supports_bf16)
    upscaler = Upscaler(ForeignRunner(peer, cpu, precision), lambda: ForeignRunner(peer, cpu, "fp32"))
    return Contender(name, upscaler.upscale, precision)
