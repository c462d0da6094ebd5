"""Weight files: safetensors that describe themselves. Loading one runs no code from it."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from upscale_cli.atomic import staged
from upscale_cli.catalog import FORMAT_VERSION, HEADER_KEY, read_header
from upscale_cli.errors import SrupError
from upscale_cli.networks.build import build
from upscale_cli.networks.int8 import PREFIX
from upscale_cli.networks.network import Network


def save(
    network: Network, path: Path, training: Mapping[str, Any], int8: Mapping[str, np.ndarray] | None = None
) -> None:
    """Stores fp16, which halves the file and moves no score."""
    header = {
        "format": FORMAT_VERSION,
        "network": network.name,
        "scale": network.scale,
        "config": asdict(network.config),
        "training": dict(training),
    }
    tensors = {
        name: value.to("cpu", torch.float16).contiguous() for name, value in network.state_dict().items()
    }
    tensors |= {name: torch.from_numpy(value) for name, value in (int8 or {}).items()}
    with staged(path, overwrite=True) as file:
        file.write(safetensors.torch.save(tensors, {HEADER_KEY: json.dumps(header)}))


def load(path: Path) -> Network:
    header = read_header(path)
    if header is None:
        raise SrupError(f"{path}: not one of srup's own weight files")
    network = build(header.network, header.scale, header.config)
    try:
        tensors = safetensors.torch.load_file(path)
        network.load_state_dict({k: v for k, v in tensors.items() if not k.startswith(PREFIX)})
    except RuntimeError as error:
        raise SrupError(f"{path}: its tensors do not fit the {header.network} that it describes") from error
    return network.eval().requires_grad_(False)
