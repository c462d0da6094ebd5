"""What a byte stands for in each map of an int8 form.

A convolution takes and gives any steps. Other operations know one step for each map, so the maps that they
join have steps in proportion, and those through a curve have the same step in all channels. Within that, the
steps minimise the error that rounding and clipping bring to the result, to first order.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from upscale_cli.networks.graph import Graph, Node

_MOVES = ("relu", "maxpool", "repeat", "bilinear", "shuffle")  # these keep their input's bytes
_CURVES = {"sigmoid": (-6, 6), "gelu": (-3.5, np.inf), "silu": (-8, np.inf)}  # beyond which each is flat
_TUNING_STEPS = 80


@dataclass
class Seen:
    """Of one map, on the samples."""

    low: Tensor  # (samples, channels)
    high: Tensor
    effect: Tensor  # (channels,): the result's squared error, for a unit of it here


class _Groups(dict[Node, Node]):
    def root(self, node: Node) -> Node:
        return self.root(self[node]) if node in self else node

    def join(self, first: Node, second: Node) -> None:
        if self.root(first) is not self.root(second):
            self[self.root(first)] = self.root(second)

    def split(self, nodes: list[Node]) -> list[list[Node]]:
        groups = defaultdict(list)
        for node in nodes:
            groups[self.root(node)].append(node)
        return list(groups.values())


def _is_gate(node: Node) -> bool:
    return node.op == "sigmoid" or (node.op in _MOVES and _is_gate(node.inputs[0]))


def set_steps(graph: Graph, seen: dict[Node, Seen], clipping: float | None) -> None:
    """`clipping` is the share of a sample's pixels taken to lie at its extreme. None never clips."""
    same, alike, readers = _Groups(), _Groups(), defaultdict(list)
    for node in graph.nodes:
        for source in node.inputs:
            readers[source].append(node.op)
        for source in node.inputs[: 1 if node.op in _MOVES else None]:
            if node.op in _MOVES:
                same.join(source, node)
            if node.op in (*_MOVES, "add", "leaky", "prelu") or (node.op == "mul" and not _is_gate(source)):
                alike.join(source, node)
    for group in alike.split([node for node in graph.nodes if node.op not in ("pixels", "pad", "concat")]):
        _set_group(same.split(group), seen, readers, clipping)
    for node in graph.nodes:
        if node.op == "concat":
            node.step = np.concatenate([np.asarray(each.step) for each in node.inputs])
            [node.zero] = {each.zero for each in node.inputs}
        elif node.op in ("pixels", "pad"):
            node.step, node.zero = np.full(3, 1 / 255, np.float32), 128


def _set_group(
    kinds: list[list[Node]], seen: dict[Node, Seen], readers: dict[Node, list[str]], clipping: float | None
) -> None:
    """The maps of a kind hold the same bytes. The first of them is the one that is rounded."""
    width, limits = min(node.channels for kind in kinds for node in kind), _CURVES | {"relu": (0, np.inf)}
    reaches = []
    for first, *_ in kinds:
        bounds = limits.get(readers[first][0] if len(readers[first]) == 1 else "", (-np.inf, np.inf))
        ends = torch.stack([-seen[first].low.clamp(*bounds), seen[first].high.clamp(*bounds)])
        reaches.append(ends.unflatten(2, (-1, width)).amax(2).clamp(min=0))
    reach = torch.stack(reaches)  # kind, below or above zero, sample, channel
    effect = torch.stack([seen[kind[0]].effect.view(-1, width).sum(0) for kind in kinds])
    ops = [{op for node in kind for op in (node.op, *readers[node])} for kind in kinds]
    even = any(each & set(_CURVES) for each in ops)
    # Maps that are concatenated must have the same zero.
    centred = torch.tensor(["concat" in each for each in ops]) & (reach[:, 0].amax((1, 2)) > 0)

    sizes = reach.amax((1, 2)) + 1e-9
    profile = torch.ones(width) if even else (sizes / sizes.amax(1, keepdim=True)).amax(0).clamp(min=1e-3)
    start = (reach / profile).amax((2, 3)) + torch.tensor([0, 1e-6])
    changes = [torch.zeros_like(each, requires_grad=True) for each in (profile, start)]

    def spans() -> tuple[Tensor, Tensor]:
        ends = start * changes[1].exp()
        ends = torch.where(centred[:, None], ends.amax(1, keepdim=True) * torch.tensor([128 / 127, 1]), ends)
        return profile * (changes[0] * (not even)).exp(), ends

    if clipping and not any("sigmoid" in each for each in ops):
        optimiser = torch.optim.Adam(changes, 0.05, eps=1e-30)
        for _ in range(_TUNING_STEPS):
            with torch.enable_grad():
                shape, ends = spans()
                rounding = (ends.sum(1, keepdim=True) * shape / 255).square() / 12
                cut = (reach - ends[..., None, None] * shape).relu().square().sum(1).mean(1)
                optimiser.zero_grad()
                (
                    (rounding + clipping * cut) * (effect + 1e-3 * effect.mean(1, keepdim=True))
                ).sum().backward()
            optimiser.step()
    shape, ends = spans()
    for kind, (below, above) in zip(kinds, ends.tolist(), strict=True):
        for node in kind:
            node.step = np.resize(shape.detach().numpy() * (below + above) / 255, node.channels).astype(
                np.float32
            )
            node.zero = round(255 * below / (below + above))
