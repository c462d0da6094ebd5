"""The int8 form of a trained graph, fitted layer by layer on sample inputs.

Each convolution is refitted by least squares, from the int8 maps that it will really get to the fp32
network's own outputs, so errors do not add up. Its weights are then rounded one input at a time, each
error being passed on to the weights still unrounded (GPTQ; Frantar et al., 2023).
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from upscale_cli.engine.fused import Conv
from upscale_cli.engine.torch_graph import Program, apply
from upscale_cli.networks import int8
from upscale_cli.networks.graph import (
    PAIR_LIMIT,
    Graph,
    Kernel,
    Node,
    enlargement,
    in_int8,
    in_order,
    on_flat,
    widest,
)
from upscale_cli.networks.int8 import GELU_SLOPE, PIXEL_COPIES
from upscale_cli.training.int8.steps import Seen, set_steps

RIDGE = 1e-4  # of the mean variance; holds each refitted layer near the trained one
CLIPPING = 0.003  # see `set_steps`
ROWS = 2**16  # pixels that a layer is fitted on


def _refit(
    node: Node, x: Tensor, target: Tensor, rimmed: Tensor | None = None, flat: np.ndarray | None = None
) -> tuple[Tensor, Tensor]:
    """Weights on `x`, with their bias as the last column, and the damped covariance of its patches.

    `rimmed` pixels come before the rest, as differences from the middle one.
    Where `x` is `flat`, the result is held to zero.
    """
    (stride, above, beside), (height, width) = node.args, node.kernel.weight.shape[2:]
    weight = torch.tensor(node.kernel.weight * node.inputs[0].step[:, None, None]).flatten(1)
    start = torch.cat([weight, torch.tensor(node.kernel.bias)[:, None]], 1).float()
    start = start if rimmed is None else F.pad(start, [3 * height * width, 0])
    windows = F.pad(x, [beside, beside, above, above]).unfold(2, height, stride).unfold(3, width, stride)
    gram, pull = (torch.zeros(start.shape[1], side, dtype=torch.double) for side in start.shape[::-1])
    chosen = torch.randperm(target[:, 0].numel(), generator=torch.Generator().manual_seed(0))[:ROWS]
    for some in chosen.sort().values.split(2**13):
        picture, row, column = torch.unravel_index(some, target[:, 0].shape)
        patches = F.pad(windows[picture, :, row, column].flatten(1), [0, 1], value=1)
        if rimmed is not None:
            near = rimmed.unfold(2, height, 1).unfold(3, width, 1)[picture, :, row, column]
            patches = torch.cat([(near - near[..., above, beside, None, None]).flatten(1), patches], 1)
        gram += patches.T @ patches
        pull += patches.T @ (target[picture, :, row, column] - patches @ start.T)
    damping = torch.full_like(gram[0], RIDGE * float(gram.diagonal().mean()) + 1e-6)
    damping[-1] = 0
    if flat is not None:
        row = F.pad(torch.tensor(flat).double().repeat_interleave(height * width), [0, 1], value=1)[:, None]
        gram, pull = gram + len(chosen) * row @ row.T, pull - len(chosen) * row @ (row.T @ start.double().T)
    gram += damping.diag()
    return start + torch.linalg.solve(gram, pull).T, gram


def _rounded(weights: Tensor, gram: Tensor, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """`weights` are in integer steps already. The bias comes last and is not limited."""
    rest, taps = weights.numpy().T.copy(), shape[2] * shape[3]
    spill = torch.linalg.cholesky(torch.linalg.inv(gram), upper=True).numpy()
    for column in range(len(rest) - 1):
        whole = rest[column].round().clip(-127, 127)
        if column // taps % 2:  # the second input of a pair
            partner = rest[column - taps].round()
            whole = whole.clip(-PAIR_LIMIT - partner, PAIR_LIMIT - partner)
        rest[column:] -= np.outer(spill[column, column:] / spill[column, column], rest[column] - whole)
    return rest[:-1].T.round().reshape(shape), rest[-1].round().clip(-(2**30), 2**30)


def _widest(fitted: Tensor, shape: tuple[int, ...]) -> np.ndarray:
    return np.maximum(
        widest(fitted[:, :-1].numpy().reshape(shape)), fitted[:, -1].abs().numpy() / 2**22 + 1e-12
    )


def _over_copies(weight: np.ndarray) -> np.ndarray:
    """Whole-number weights on the pixels, shared out exactly among their copies."""
    return np.concatenate([(weight + copy) // PIXEL_COPIES for copy in range(PIXEL_COPIES)], 1)


def _kernel(weight: np.ndarray, bias: np.ndarray, scale: np.ndarray) -> Kernel:
    return Kernel(weight.astype(np.int8), np.rint(bias).astype(np.int32), scale.astype(np.float32))


def _first(node: Node) -> Kernel:
    """Only rounded, with its centre taps keeping each kernel's sum. It is given the pixels less 128."""
    weight, middle = node.kernel.weight / 255, node.kernel.weight.shape[2] // 2
    unit = np.maximum(widest(np.tile(weight, (1, PIXEL_COPIES, 1, 1))) / (122 * PIXEL_COPIES), 1e-9)
    whole = np.rint(exact := weight / unit[:, None, None, None])
    whole[..., middle, middle] += np.rint(exact.sum((2, 3))) - whole.sum((2, 3))
    return _kernel(_over_copies(whole), node.kernel.bias / unit + whole.sum((1, 2, 3)) / 2, unit / node.step)


def _middle(node: Node, x: Tensor, target: Tensor) -> Kernel:
    shape, (fitted, gram) = node.kernel.weight.shape, _refit(node, x, target)
    unit = _widest(fitted, shape) / 126
    return _kernel(*_rounded(fitted / torch.tensor(unit)[:, None], gram, shape), unit / node.step)


def _last(graph: Graph, x: Tensor, target: Tensor, pixels: Tensor, flat: np.ndarray | None) -> Kernel:
    """It shares its scale with the pixels' weights, whose sum must stay exactly 1. It is given raw bytes."""
    node, rim, shape = graph.output, graph.output.args[1], graph.output.kernel.weight.shape
    bilinear, rimmed = (
        np.pad(enlargement(graph.scale), [(0, 0)] * 2 + [(rim - 1,) * 2] * 2),
        F.pad(pixels, [rim] * 4, "replicate"),
    )
    # The pixels are exact, so they take over whatever of the detail they can.
    fitted, _ = _refit(node, x, target, 255 * rimmed)
    linear, fitted = fitted.tensor_split([bilinear[0].size], 1)
    base = bilinear + 255 * linear.numpy().reshape(bilinear.shape)
    base[..., rim, rim] += bilinear.sum((2, 3)) - base.sum((2, 3))
    largest = widest(np.tile(base, (1, PIXEL_COPIES, 1, 1))) / PIXEL_COPIES
    divisor = np.maximum(1, 120 // np.maximum(255 * _widest(fitted, shape), largest))
    base = np.rint(base * divisor[:, None, None, None])
    base[..., rim, rim] += bilinear.sum((2, 3)).round() * divisor[:, None] - base.sum((2, 3))
    missed = torch.tensor(bilinear - base / divisor[:, None, None, None]).float()
    fitted, gram = _refit(node, x, target + F.conv2d(rimmed, missed), flat=flat)
    weight, bias = _rounded(fitted * 255 * torch.tensor(divisor)[:, None], gram, shape)
    # Flat areas keep their exact level.
    bias = bias - node.inputs[0].zero * weight.sum((1, 2, 3)) if flat is None else -weight.sum((2, 3)) @ flat
    return _kernel(np.concatenate([weight, _over_copies(base)], 1), bias, 1 / divisor)


class _Walk:
    """The fp32 maps of the samples, one node after another, each picture with its own statistics."""

    def __init__(self, graph: Graph, samples: np.ndarray, levels: np.ndarray | None) -> None:
        self.graph, self.program = graph, Program([graph.output], Conv, torch.empty(0), pooled=False)
        self.start = dict.fromkeys(
            self.program.pixels, torch.from_numpy(samples).permute(0, 3, 1, 2) / 255 - graph.centre
        )
        if levels is not None:
            self.start[graph.given[0]] = torch.tensor(levels, dtype=torch.float32)[..., None, None]

    def __iter__(self) -> Iterator[tuple[Node, Callable[..., Tensor], list[Any], Tensor]]:
        """Each node, its function, what that was given, and its result."""
        maps: dict[Any, Tensor] = dict(self.start)
        needed = set(in_order([self.graph.output], True, self.start))
        for node, (step, sources) in self.program.steps.items():
            if node in needed:
                given = [maps.get(source) for source in sources]
                maps[node] = step(*given)
                yield node, step, given, maps[node]
                for source in sources:
                    if self.program.last[source] is node:
                        maps.pop(source, None)


@torch.enable_grad()
def _effects(walk: _Walk) -> dict[Node, Tensor]:
    """How much an error in each channel of each map shows in the result, by a random projection of that."""
    for each in walk.start.values():
        each.requires_grad_()
    maps = {node: y for node, _, _, y in walk}
    result, nodes = maps[walk.graph.output], walk.graph.nodes[1:]
    probe = torch.randn(result.shape, generator=torch.Generator().manual_seed(0))
    slopes = torch.autograd.grad(result, [maps[node] for node in nodes], probe)
    return {node: slope.square().sum((0, 2, 3)) for node, slope in zip(nodes, slopes, strict=True)}


@torch.no_grad()
def quantise(graph: Graph, samples: np.ndarray, levels: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """The tensors for a weight file. `samples` are (N, H, W, 3) uint8, to be told (N, 2) `levels`."""
    graph = int8.prepared(graph)
    walk, running = _Walk(graph, samples, levels), set(graph.nodes)
    effects = _effects(_Walk(graph, samples[:12], None if levels is None else levels[:12]))
    seen = {n: Seen(y.amin((2, 3)), y.amax((2, 3)), effects[n]) for n, _, _, y in walk if n in running}
    # Levels that a user sets take maps far from the usual, so there nothing is clipped.
    set_steps(graph, seen, None if graph.levels else CLIPPING)
    kernels: dict[Node, Kernel] = {}
    whole = {graph.nodes[0]: torch.from_numpy(samples).permute(0, 3, 1, 2) - 128.0}  # bytes, less their zero

    def steps(node: Node) -> Tensor:
        return torch.tensor(node.step).float()[:, None, None]

    for node, step, given, exact in walk:
        if node not in running:
            continue
        x, shift = whole[node.inputs[0]], given[2] if node.shift else torch.zeros(())
        if node is graph.output:
            for each, kernel in kernels.items():
                each.kernel = kernel
            black = {graph.picture: np.zeros(3 * PIXEL_COPIES)}
            flat = on_flat(node.inputs[0], black, {}) if graph.blind and not graph.levels else None
            node.kernel = _last(graph, x, exact, apply(graph.picture, walk.start[graph.nodes[0]]), flat)
            break
        if node.op == "conv" and not node.gain:
            if node.inputs[0].op == "pad":
                kernels[node], x = _first(node), x.repeat(1, PIXEL_COPIES, 1, 1)
            else:
                kernels[node] = (
                    in_int8(node.kernel, node) if node.groups > 1 else _middle(node, x, exact - shift)
                )
            weight, bias, scale = (torch.tensor(part).float() for part in vars(kernels[node]).values())
            y = (
                F.conv2d(x, weight, bias, node.args[0], node.args[1:], groups=node.groups)
                * scale[:, None, None]
            )
            y += shift / steps(node)
        elif node.op == "gelu":
            y = x * steps(node.inputs[0])
            y = y * (255 * torch.sigmoid(GELU_SLOPE * y)).round_() / (255 * steps(node))
        else:
            y = step(
                *(whole[source] * steps(source) for source in node.inputs), *given[len(node.inputs) :]
            ) / steps(node)
        whole[node] = y.round_().clamp_(-node.zero, 255 - node.zero)
        for source in node.inputs:
            if walk.program.last[source] is node:
                whole.pop(source, None)
    return int8.stored(graph)
