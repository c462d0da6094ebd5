"""The folded form of every network: a graph of a few operations over NumPy arrays, which back ends read."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

LEAK = 0.1  # the slope of every leaky ReLU
PAIR_LIMIT = 128  # an x86 without VNNI adds two neighbouring inputs' products in 16 bits: 255 * 128 fits


@dataclass(frozen=True, eq=False)
class Kernel:
    weight: np.ndarray  # (outputs, inputs, height, width); with one input it is depthwise
    bias: np.ndarray
    scale: np.ndarray | None = None  # in int8, for each output: its steps in one unit of the sum

    @cached_property
    def summed(self) -> np.ndarray:
        """What it does to a flat picture, as a matrix. Exact for int8 too."""
        return self.weight.sum((2, 3), dtype=np.float64)

    def after(self, first: "Kernel") -> "Kernel":
        """Two convolutions as one. One of them is 1×1."""
        weight = np.einsum("omhw,mihw->oihw", self.weight, first.weight, optimize=True)
        return Kernel(weight, (self.bias + self.summed @ first.bias).astype(np.float32))

    def rows(self, outputs: np.ndarray | slice) -> "Kernel":
        return Kernel(
            self.weight[outputs], self.bias[outputs], None if self.scale is None else self.scale[outputs]
        )


@dataclass(eq=False, repr=False)
class Node:
    """One operation, and the maps that it gives. Statistics of a picture are maps of one pixel.

    pixels; conv (stride, zeros above, zeros beside); add, mul, concat; relu and the other functions of one
    value; prelu, whose slopes are `kernel.bias`; maxpool (size, stride, padding); repeat and bilinear
    (factor), cut to the size of any second input; shuffle (factor), from channels ordered (row, column,
    channel); pad (rim, then see `extent`) with the edge; frame (rim) with zeros; attend (window), on queries,
    keys and values; mean, weighted by the exponential of any second input. In brackets are their `args`.
    """

    op: str
    channels: int
    inputs: tuple["Node", ...] = ()
    args: tuple[int, ...] = ()
    kernel: Kernel = Kernel(np.zeros(0), np.zeros(0))
    gain: "Node | None" = None  # scales a convolution's outputs; several sets of them are then added up
    shift: "Node | None" = None  # is added to its bias
    step: np.ndarray = field(default_factory=lambda: np.ones(1))  # in int8, a value is (byte - zero) * step
    zero: int = 0

    def then(self, op: str, *args: int, also: Sequence["Node"] = ()) -> "Node":
        return Node(op, self.channels // (args[0] ** 2 if op == "shuffle" else 1), (self, *also), args)

    def conv(
        self,
        kernel: Kernel,
        stride: int = 1,
        padded: bool = True,
        gain: "Node | None" = None,
        shift: "Node | None" = None,
    ) -> "Node":
        outputs, inputs, height, width = kernel.weight.shape
        if kernel.bias.shape != (outputs,) or (
            inputs != self.channels and (inputs, outputs) != (1, self.channels)
        ):
            raise ValueError("a kernel does not fit its input")
        args = stride, height // 2 * padded, width // 2 * padded
        return Node("conv", self.channels if gain else outputs, (self,), args, kernel, gain, shift)

    def prelu(self, slopes: np.ndarray) -> "Node":
        return replace(self.then("prelu"), kernel=Kernel(np.zeros(0), slopes.reshape(self.channels)))

    def _with(self, op: str, other: "Node") -> "Node":
        """Write a convolution's side last: back ends fuse along the last input."""
        if self.channels != other.channels:
            raise ValueError("two maps differ in width")
        return self.then(op, also=[other])

    def __add__(self, other: "Node") -> "Node":
        return self._with("add", other)

    def __mul__(self, other: "Node") -> "Node":
        return self._with("mul", other)

    @property
    def groups(self) -> int:
        return self.inputs[0].channels // self.kernel.weight.shape[1]

    def extent(self, side: int) -> int:
        """To what a `pad` brings a side, before its rim: by repeating the last pixel, or by cutting."""
        _, smallest, multiple, spare = self.args
        return (max(side, smallest) + spare) // multiple * multiple


def concat(*maps: Node) -> Node:
    return Node("concat", sum(x.channels for x in maps), maps) if len(maps) > 1 else maps[0]


def in_order(outputs: Iterable[Node], statistics: bool = False, known: Container[Node] = ()) -> list[Node]:
    """What `outputs` need beyond the `known`, each after its inputs. Stored int8 forms rely on this order."""
    done: dict[Node, None] = {}
    stack = [node for node in outputs if node not in known][::-1]
    while stack:
        node = stack[-1]
        needs = (*node.inputs, node.gain, node.shift) if statistics else node.inputs
        if waiting := next((need for need in needs if need and need not in done and need not in known), None):
            stack.append(waiting)
        else:
            done[stack.pop()] = None
    return list(done)


@dataclass(frozen=True)
class Graph:
    """From RGB less `centre`, to what the `base` enlargement misses, ordered (row, column, colour)."""

    output: Node  # a convolution
    scale: int
    halo: int  # input pixels of context that a tile needs on each side
    align: int = 1  # tiles must start on multiples of this
    given: tuple[Node, ...] = ()  # statistics of the whole picture, held fixed for all of its tiles
    levels: bool = False  # `given` is the picture's noise and softness, and a flat picture stays as it is
    blind: bool = False  # it sees differences only, so that flat pictures all look alike
    base: Literal["bilinear", "nearest"] = "bilinear"
    centre: float = 0.5

    def __post_init__(self) -> None:
        if self.output.channels != 3 * self.scale**2:
            raise ValueError("the last layer is for another scale")

    @cached_property
    def nodes(self) -> list[Node]:
        """The first is the pixels."""
        return in_order([self.output])

    @cached_property
    def convs(self) -> list[Node]:
        return [node for node in self.nodes if node.op == "conv"]

    @property
    def picture(self) -> Node:
        """The pixels, grown to a size that the network takes."""
        return self.nodes[1]

    @cached_property
    def _sizes(self) -> dict[Node, float]:
        """Each node's values for one input pixel."""
        powers, areas = (
            {"conv": -2, "maxpool": -2, "repeat": 2, "bilinear": 2, "shuffle": 2},
            {self.nodes[0]: 1.0},
        )
        for node in self.nodes[1:]:
            change = node.args[node.op == "maxpool"] ** powers[node.op] if node.op in powers else 1
            areas[node] = areas[node.inputs[0]] * change
        return {node: area * node.channels for node, area in areas.items()}

    @property
    def macs(self) -> float:
        """For each input pixel, without tiles' overlap and the statistics."""
        attention = sum(
            2 * node.args[0] ** 2 * self._sizes[node] for node in self.nodes if node.op == "attend"
        )
        return attention + sum(node.kernel.weight[0].size * self._sizes[node] for node in self.convs)

    @property
    def width(self) -> int:
        """The most values alive at once for each input pixel, which sizes the tiles."""
        last = {source: index for index, node in enumerate(self.nodes) for source in node.inputs}
        alive = np.zeros(len(self.nodes))
        for index, node in enumerate(self.nodes):
            alive[index : last.get(node, index) + 1] += self._sizes[node]
        return round(alive.max())

    def settle(self, values: Sequence[np.ndarray]) -> dict[Node, Kernel]:
        """The kernels that depend on the picture, from its values for `given`."""
        known, kernels = dict(zip(self.given, values, strict=True)), {}
        for node in self.convs:
            kernel = node.kernel
            if node.gain:
                gain = on_flat(node.gain, known, {}).astype(np.float32)
                weight = (kernel.weight * gain[:, None, None, None]).reshape(
                    -1, node.channels, *kernel.weight.shape[1:]
                )
                kernel = Kernel(weight.sum(0), (kernel.bias * gain).reshape(-1, node.channels).sum(0))
            if node.shift:
                shift = on_flat(node.shift, known, {})
                if kernel.scale is not None:
                    shift = np.rint(shift / (kernel.scale * node.step))
                kernel = replace(kernel, bias=(kernel.bias + shift).astype(kernel.bias.dtype))
            if kernel is not node.kernel:
                kernels[node] = (
                    kernel
                    if self.output.kernel.scale is None or kernel.scale is not None
                    else in_int8(kernel, node)
                )
        return kernels | ({self.output: self.flattened(kernels)} if self.levels else {})

    def flattened(self, kernels: dict[Node, Kernel]) -> Kernel:
        """The last kernel of a `blind` graph, with the bias that adds nothing to a flat picture."""
        pixels, last = self.nodes[0], self.output.kernel
        flat = on_flat(self.output.inputs[0], {pixels: np.zeros(pixels.channels)}, kernels)
        return replace(last, bias=-(last.summed @ flat).astype(last.bias.dtype))


def on_flat(node: Node, known: dict[Node, np.ndarray], kernels: dict[Node, Kernel]) -> np.ndarray:
    """A node's value, where the `known` ones are the same at every pixel. For convolutions and ReLU only."""
    for each in in_order([node], known=known):
        x = np.concatenate([known[source] for source in each.inputs])
        if each.op == "conv":
            x = each.kernel.summed @ x + kernels.get(each, each.kernel).bias
            if each.kernel.scale is not None:
                x = np.rint(x.astype(np.float32) * each.kernel.scale).clip(0, 255)
        known[each] = x.clip(0) if each.op == "relu" else x
    return known[node]


def widest(weight: np.ndarray) -> np.ndarray:
    """For each output, its largest weight or sum of a pair; see `PAIR_LIMIT`."""
    pairs = weight[:, : weight.shape[1] // 2 * 2 : 2].astype(np.float32) + weight[:, 1::2]
    return np.abs(np.concatenate([weight, pairs], 1)).max((1, 2, 3))


def in_int8(kernel: Kernel, node: Node) -> Kernel:
    weight = kernel.weight * node.inputs[0].step.reshape(node.groups, -1, 1, 1)
    # The floor keeps the bias within 32 bits where the weights vanish.
    unit = np.maximum(widest(weight) / 126, np.abs(kernel.bias) / 2**24 + 1e-12)
    whole = np.rint(weight / unit[:, None, None, None]).astype(np.int8)
    return Kernel(whole, np.rint(kernel.bias / unit).astype(np.int32), (unit / node.step).astype(np.float32))


def enlargement(scale: int, mode: str = "bilinear") -> np.ndarray:
    """The base as a convolution, (3 * scale², 3, 3, 3), with its outputs ordered (row, column, colour)."""
    offsets = ((np.arange(scale) + 0.5) / scale - 0.5) * (mode == "bilinear")
    taps = np.maximum(0, 1 - np.abs(np.arange(-1, 2) - offsets[:, None]))
    return np.einsum("yi,xj,oc->yxocij", taps, taps, np.eye(3)).reshape(-1, 3, 3, 3).astype(np.float32)
