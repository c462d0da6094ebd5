"""Graphs from weight files, without torch."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError
from safetensors.numpy import load_file

from upscale_cli.catalog import read_header
from upscale_cli.errors import SrupError
from upscale_cli.networks import int8
from upscale_cli.networks.graph import Graph
from upscale_cli.networks.lowering import lower, lower_compact


class Forms(NamedTuple):
    graph: Graph
    int8: Graph | None = None
    int8_loss: float = 1  # dB, on its run's held-out pictures

    @property
    def scale(self) -> int:
        return self.graph.scale


def read_forms(path: Path) -> Forms:
    header = read_header(path)
    if header is None:
        raise SrupError(f"{path}: not one of srup's own weight files")
    try:
        tensors = load_file(path)
        floats = {name: value for name, value in tensors.items() if not name.startswith(int8.PREFIX)}
        graph = lower(header.network, header.scale, header.config, floats)
        form = int8.restored(graph, tensors) if len(floats) < len(tensors) else None
        return Forms(graph, form, float(header.training.get("int8_loss", 1)))
    except (LookupError, ValueError, TypeError, AttributeError) as error:
        raise SrupError(f"{path}: its tensors do not fit the {header.network} that it describes") from error


def read_compact(path: Path) -> Forms | None:
    """None for any other community model, which is then spandrel's to recognise."""
    if path.suffix.lower() == ".safetensors":
        with suppress(SafetensorError, LookupError, ValueError, TypeError, AttributeError):
            return Forms(lower_compact(load_file(path)))
    return None
