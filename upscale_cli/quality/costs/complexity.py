"""Parameters and multiply-accumulates, counted by watching a network run.

As in the papers, only convolutions and matrix products count: not biases, activations or pooling.
"""

import copy
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from upscale_cli.networks.community import Foreign
from upscale_cli.networks.network import Network

_PROBE = 64  # a whole number of the attention windows in common use


@dataclass
class Cost:
    """`static_*` leave out dynamic kernels, which the ADSCPN paper's counter could not see."""

    params: int = 0
    static_params: int = 0
    macs: int = 0
    static_macs: int = 0


def drawn_costs(network: Network, width: int, height: int) -> dict[str, Cost]:
    """By block, for the layers as their paper draws them. Tensors without storage make any size free."""
    shapes_only = copy.deepcopy(network).as_drawn().to("meta").requires_grad_(False)
    return _watch(shapes_only, shapes_only, torch.empty(1, 3, height, width, device="meta"))


def foreign_costs(foreign: Foreign, width: int, height: int) -> dict[str, Cost]:
    """By block. A model that needs real values to run is counted on a small input, in proportion to area."""
    shapes_only = copy.deepcopy(foreign.module).to("meta")
    with suppress(RuntimeError), torch.device("meta"):
        return _watch(shapes_only, shapes_only.get_submodule("model"), torch.empty(1, 3, height, width))
    costs = _watch(foreign.module, foreign.module.get_submodule("model"), torch.zeros(1, 3, _PROBE, _PROBE))
    for cost in costs.values():
        cost.macs = cost.static_macs = cost.macs * width * height // _PROBE**2
    return costs


def _watch(runner: nn.Module, model: nn.Module, x: Tensor) -> dict[str, Cost]:
    """Run `runner`, charging each operation to the innermost module of `model` that is running."""
    costs: dict[str, Cost] = defaultdict(Cost)
    counter = FlopCounterMode(display=False)
    running: list[tuple[str, bool]] = [("other", True)]  # block, and whether it is static
    charged = 0

    def settle() -> None:
        nonlocal charged
        block, static = running[-1]
        if macs := counter.get_total_flops() // 2 - charged:
            costs[block].macs += macs
            costs[block].static_macs += macs * static
            charged += macs

    def enter(block: str, static: bool, *_: Any) -> None:
        settle()
        running.append((block, static))

    def leave(*_: Any) -> None:
        settle()
        running.pop()

    hooks = []
    for name, module in model.named_modules():
        block, static = _block(model, name), not getattr(module, "dynamic", False)
        if params := sum(parameter.numel() for parameter in module.parameters(recurse=False)):
            costs[block].params += params
            costs[block].static_params += params * static
        hooks += [
            module.register_forward_pre_hook(partial(enter, block, static)),
            module.register_forward_hook(leave),
        ]
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), counter:  # fused attention would go uncounted
        runner(x)
    for hook in hooks:
        hook.remove()
    return dict(costs)


def _block(model: nn.Module, name: str) -> str:
    """A top-level module, or a named part of one: `blocks.3.cpb.expand` -> `blocks.cpb`."""
    top, *rest = name.split(".")
    if rest and isinstance(model.get_submodule(top), nn.ModuleDict):
        return f"{top}.{rest[0]}"
    if len(rest) > 1 and rest[0].isdigit() and not rest[1].isdigit():
        return f"{top}.{rest[1]}"
    return top or "other"
