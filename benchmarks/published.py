"""Networks as papers publish them: plain torch, fp32, the whole picture.

They run in a process of their own, since srup's allocator settings would speed them up too.
"""

import os
import runpy
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

from upscale_cli import catalog
from upscale_cli.networks import community, files

SCALE = 4


def load_peer(path: Path) -> community.Foreign:
    """Weights that spandrel knows, or a Python file with `network()`, RGB 0-1 at ×4, and its `HALO`."""
    if path.suffix != ".py":
        return community.load(path)
    names = runpy.run_path(str(path))
    network = names["network"]().eval().requires_grad_(False)
    return community.Foreign(network, SCALE, path.stem, ("fp16", "bf16"), names.get("HALO"), whole=False)


def as_published(path: Path) -> Callable[[np.ndarray], np.ndarray]:
    """Of a peer, or of one of our own weight files with its layers as drawn."""
    return lambda pixels: _process().submit(_upscale, path, pixels).result()


@cache
def _process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"), os.unsetenv, ("THP_MEM_ALLOC_ENABLE",))


@cache
def _network(path: Path) -> torch.nn.Module:
    ours = path.suffix == ".safetensors" and catalog.read_header(path)
    return files.load(path).as_drawn() if ours else load_peer(path).module


def _upscale(path: Path, pixels: np.ndarray) -> np.ndarray:
    network, x = _network(path), torch.tensor(pixels).permute(2, 0, 1)[None].contiguous() / 255
    with torch.inference_mode():
        return network(x)[0].mul(255).round_().clamp_(0, 255).byte().permute(1, 2, 0).contiguous().numpy()
