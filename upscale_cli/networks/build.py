"""An untrained network from its name, scale and options."""

from collections.abc import Iterable, Mapping
from typing import Any

from upscale_cli.catalog import SCALES
from upscale_cli.errors import UsageError
from upscale_cli.fields import from_table, parse_assignments
from upscale_cli.networks.adscpn import Adscpn, AdscpnConfig
from upscale_cli.networks.cans import Cans, CansConfig
from upscale_cli.networks.network import Network
from upscale_cli.networks.photo import PhotoConfig, photo
from upscale_cli.networks.swift import Swift, SwiftConfig

_NETWORKS: dict[str, tuple[Any, type]] = {
    "photo": (photo, PhotoConfig),
    "swift": (Swift, SwiftConfig),
    "adscpn": (Adscpn, AdscpnConfig),
    "cans": (Cans, CansConfig),
}
LARGEST_OPTION = 1024  # of channels, layers, blocks or groups


def build(name: str, scale: int, options: Mapping[str, Any] | None = None) -> Network:
    if name not in _NETWORKS:
        raise UsageError(f"no network is named '{name}'; there are {', '.join(_NETWORKS)}")
    if scale not in SCALES:
        raise UsageError(f"networks are built for scales {', '.join(map(str, SCALES))}, not {scale}")
    for key, value in (options or {}).items():
        if type(value) is int and not 1 <= value <= LARGEST_OPTION:
            raise UsageError(f"{name}: {key} must be from 1 to {LARGEST_OPTION}")
    network, config = _NETWORKS[name]
    return network(scale, from_table(config, options or {}, name))


def parse_options(assignments: Iterable[str] | None) -> dict[str, Any]:
    return parse_assignments(assignments or ())
