"""A graph's operations in torch, on channels-last (N, C, H, W), with convolutions fused where they can be."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from upscale_cli.engine.fused import Conv
from upscale_cli.networks.graph import Kernel, Node, in_order
from upscale_cli.networks.network import ACTIVATIONS, attend

LAST = torch.channels_last
_PLAIN: dict[str | None, Callable[..., Tensor]] = ACTIVATIONS | {
    "add": torch.add,
    "mul": torch.mul,
    "log": torch.log,
    "rsqrt": torch.rsqrt,
    "clip": lambda x: x.clamp(0, 1),
    "softmax": lambda x: x.softmax(1),
    "concat": lambda *maps: torch.cat(maps, 1),
}


def apply(node: Node, x: Tensor, *others: Tensor) -> Tensor:
    """Any operation that has no weights."""
    args, (height, width) = node.args, x.shape[2:]
    match node.op:
        case "pad":
            pads = [
                args[0],
                args[0] + node.extent(width) - width,
                args[0],
                args[0] + node.extent(height) - height,
            ]
            return F.pad(x, pads, "replicate") if any(pads) else x
        case "maxpool":
            return F.max_pool2d(x, args[0], args[1], args[2])
        case "repeat" | "bilinear":
            y = F.interpolate(x, scale_factor=args[0], mode="nearest" if node.op == "repeat" else node.op)
            # Copied, since Apple's GPUs misread sliced channels-last inputs before torch 2.12.
            return (
                y[..., : others[0].shape[2], : others[0].shape[3]].contiguous(memory_format=LAST)
                if others
                else y
            )
        case "shuffle":
            rows = x.permute(0, 2, 3, 1).unflatten(3, (args[0], -1)).transpose(2, 3)
            return rows.reshape(len(x), height * args[0], width * args[0], -1).permute(0, 3, 1, 2)
        case "attend":
            return attend(torch.cat([x, *others], 1), args[0])
    return _PLAIN[node.op](x, *others)


class Program:
    """`outputs` from the pixels, on one device and in one precision."""

    def __init__(
        self, outputs: Sequence[Node], conv: Callable[..., Conv], like: Tensor, pooled: bool | None = None
    ) -> None:
        """Statistics are computed, `pooled` over the batch or not; or if that is None, left to `load`."""
        self._outputs, self._conv, self._like, self._pooled = outputs, conv, like, pooled
        self._convs: dict[Node, Conv] = {}
        nodes = in_order(outputs, pooled is not None)
        self.pixels = [node for node in nodes if node.op == "pixels"]
        self._uses = Counter(source for node in nodes for source in node.inputs) + Counter(outputs)
        self.steps: dict[Node, tuple[Callable[..., Tensor], Sequence[Node | None]]] = {}
        needed = set(outputs)
        for node in reversed(nodes):
            if node in needed and node.inputs:
                self.steps = {node: self._step(node)} | self.steps
                needed.update(filter(None, self.steps[node][1]))
        self.last = {source: node for node, (_, sources) in self.steps.items() for source in sources}

    def _step(self, top: Node) -> tuple[Callable[..., Tensor], Sequence[Node | None]]:
        """As much of `plus + times * act(add + conv(x))` as ends at `top`, or else `top` alone."""
        node, act, add, times, plus = top, None, None, None, None

        def ours(*ops: str | None) -> bool:
            return self._pooled is None and node.op in ops and self._uses[node.inputs[-1]] == 1

        if ours("add") and node.inputs[1].op == "mul" and self._uses[node.inputs[1].inputs[1]] == 1:
            plus, (times, node) = node.inputs[0], node.inputs[1].inputs
        if ours(*ACTIVATIONS):
            act, node = node.op, node.inputs[0]
        if ours("add"):
            add, node = node.inputs
        if node.op == "conv" and self._pooled is not None:
            return partial(self._told, self._conv(node, None, self._like)), (
                *node.inputs,
                node.gain,
                node.shift,
            )
        if node.op == "conv":
            one_set = replace(node, kernel=node.kernel.rows(slice(node.channels)))
            self._convs[node] = self._conv(one_set, act, self._like)
            return self._convs[node], (*node.inputs, add, times, plus)
        if top.op == "prelu":
            return partial(F.prelu, weight=torch.tensor(top.kernel.bias).to(self._like)), top.inputs
        return self._mean if top.op == "mean" else partial(apply, top), top.inputs

    @staticmethod
    def _told(conv: Conv, x: Tensor, gain: Tensor | None, shift: Tensor | None) -> Tensor:
        y = conv(x)
        if gain is not None:
            first, *others = (y * gain).split(x.shape[1], 1)
            y = sum(others, first)
        return y if shift is None else y + shift

    def _mean(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        axes = (0, 2, 3) if self._pooled else (2, 3)
        if weights is None:
            return x.mean(axes, keepdim=True)
        return (x * (weights - weights.logsumexp(axes, keepdim=True)).exp()).sum(axes, keepdim=True)

    def load(self, kernels: Mapping[Node, Kernel]) -> None:
        """One picture's kernels, in place, where a captured CUDA graph sees them too."""
        for node, kernel in kernels.items():
            self._convs[node].load(
                kernel.bias, None if kernel.weight is node.kernel.weight else kernel.weight
            )

    def __call__(self, x: Tensor) -> list[Tensor]:
        maps: dict[Node | None, Tensor] = dict.fromkeys(self.pixels, x)
        for node, (step, sources) in self.steps.items():
            maps[node] = step(*(maps.get(source) for source in sources))
            for source in sources:
                if self.last[source] is node and source not in self._outputs:
                    maps.pop(source, None)
        return [maps[node] for node in self._outputs]
