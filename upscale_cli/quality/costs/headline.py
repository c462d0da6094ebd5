"""The parameters and MACs that `eval` prints."""

import hashlib
import json
import math
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path
from safetensors.numpy import load_file

from upscale_cli import catalog
from upscale_cli.atomic import staged
from upscale_cli.networks import chain
from upscale_cli.quality.costs.subject import Subject

SIZE = (1280, 720)  # the input for which the ADSCPN paper counts


def headline_cost(model: str, fingerprint: str, scale: int) -> dict[str, int]:
    path = catalog.find(model).files.get(scale)
    if path and (header := catalog.read_header(path)) and header.network in chain.NETWORKS:
        return _chain_cost(path)
    return _remembered_cost(model, fingerprint, scale)


def _chain_cost(path: Path) -> dict[str, int]:
    """These run without torch, so they are counted without it: each weight works once for each pixel."""
    layers = chain.Chain.of(load_file(path)).layers
    weights = sum(layer.weight.size for layer in layers)
    return {"params": weights + sum(layer.bias.size for layer in layers), "macs": weights * math.prod(SIZE)}


def _remembered_cost(model: str, fingerprint: str, scale: int) -> dict[str, int]:
    """Counting with torch costs a second of imports, so each answer is kept."""
    key = hashlib.sha256(repr((version("srup"), fingerprint, scale)).encode()).hexdigest()
    path = user_cache_path("srup", appauthor=False) / "costs" / f"{key}.json"
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    total, _ = Subject(model, scale).count(*SIZE)
    cost = {"params": total["params"], "macs": total["macs"]}
    with suppress(OSError):  # a read-only home only loses the shortcut
        path.parent.mkdir(parents=True, exist_ok=True)
        with staged(path, overwrite=True) as file:
            file.write(json.dumps(cost).encode())
    return cost
