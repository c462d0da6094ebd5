"""Starting from trained weights, of another scale too."""

from pathlib import Path

from torch import Tensor, nn
from torch.nn import functional as F

from upscale_cli import catalog
from upscale_cli.errors import UsageError
from upscale_cli.networks.files import load
from upscale_cli.networks.network import Network
from upscale_cli.networks.photo import Photo
from upscale_cli.networks.swift import Swift


def find_start(name: str, scale: int) -> tuple[Path, catalog.Header]:
    """A model's weights at `scale`, or else at its nearest scale."""
    files = catalog.find(name).files
    path = files[min(files, key=lambda own: abs(own - scale))] if files else None
    if not path or not (header := catalog.read_header(path)):
        raise UsageError(f"--init needs one of srup's own trained networks, and '{name}' is none")
    return path, header


def _resampled(outputs: Tensor, old: int, new: int) -> Tensor:
    """A last layer's weights or biases for another grid of sub-pixels."""
    grids = outputs.reshape(3, old, old, -1).movedim(3, 1)
    grids = F.interpolate(grids, (new, new), mode="area" if old % new == 0 else "bilinear")
    return grids.movedim(1, 3).reshape(-1, *outputs.shape[1:])


def _grafted(chain: dict[str, Tensor], network: Photo) -> dict[str, Tensor]:
    """A plain chain as `photo`'s layers at full size. The branch and the levels add nothing at first."""
    state, early = network.state_dict(), len(network.body.before)
    state |= {key: 0 * state[key] for key in ("body.merge.weight", "body.merge.bias")}
    for key, value in chain.items():
        if key.startswith("body."):
            _, number, part = key.split(".")
            key = (
                f"body.before.{number}.{part}"
                if int(number) < early
                else f"body.after.{int(number) - early}.{part}"
            )
        state[key] = value
    return state


def warm_start(network: Network, path: Path) -> None:
    """Copy the weights. From another scale, a one-layer upsampler is resampled, and others start anew."""
    donor = load(path)
    state = donor.state_dict()
    if donor.scale != network.scale and isinstance(donor.tail, nn.Conv2d):
        for key in ("tail.weight", "tail.bias"):
            state[key] = _resampled(state[key], donor.scale, network.scale)
    elif donor.scale != network.scale:
        state = {key: value for key, value in state.items() if not key.startswith("tail.")}
        state |= {key: value for key, value in network.state_dict().items() if key.startswith("tail.")}
    if (
        isinstance(network, Photo)
        and isinstance(donor, Swift)
        and donor.config.layers == network.config.layers
    ):
        state = _grafted(state, network)
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        raise UsageError(
            f"{path} holds a {donor.name} whose layers do not fit this {network.name}"
        ) from error
