"""A graph's operations in ONNX: floats as (N, C, H, W), and the int8 form as (N, H, W, C)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from upscale_cli.engine.onnx_file import Model, Value
from upscale_cli.networks.graph import LEAK, Graph, Kernel, Node, enlargement, in_order
from upscale_cli.networks.int8 import GELU_SLOPE

_MS = "com.microsoft."
_PLAIN = {op.lower(): op for op in ("Relu", "Sigmoid", "Log", "Add", "Mul")}


class Floats:
    """Writes nodes into `model`. With `kernels`, the statistics are settled; without, they are computed."""

    axes = (2, 3)  # of the height and the width

    def __init__(
        self,
        model: Model,
        pixels: str,
        kernels: Mapping[Node, Kernel] | None = None,
        *,
        fed: bool = False,
        pooled: bool = False,
        dtype: type = np.float32,
    ) -> None:
        """`fed` makes `kernels` inputs, for any picture. `pooled` takes a batch as one picture."""
        self.model, self.op, self.pixels, self.kernels, self.dtype = model, model.node, pixels, kernels, dtype
        self.fed, self.pooled = fed, pooled
        self.names: dict[Node, str] = {}
        self.inputs: dict[str, tuple[Node, str]] = {}  # the part of a kernel that each is

    def write(self, outputs: Sequence[Node]) -> list[str]:
        for node in in_order(outputs, self.kernels is None, self.names):
            self.names[node] = self.node(node, *(self.names[source] for source in node.inputs))
        return [self.names[node] for node in outputs]

    def enlarged(self, graph: Graph) -> str:
        """The detail plus the base, in fp32 and 0 to 1, before the pixel shuffle."""
        picture, detail = self.write([graph.picture, graph.output])
        if self.dtype is not np.float32:
            picture, detail = (self.op("Cast", x, to=1) for x in (picture, detail))
        weight = enlargement(graph.scale, graph.base)
        rimmed = self.op("Pad", picture, [0, 0, 1, 1] * 2, mode="edge")
        return self.op(
            "Add", self.op("Conv", rimmed, weight, np.full(len(weight), graph.centre, np.float32)), detail
        )

    def part(self, node: Node, name: str) -> Value:
        kernel = (self.kernels or {}).get(node, node.kernel)
        value = getattr(kernel, name)
        if self.fed and value is not getattr(node.kernel, name):
            label = self.model.input(f"given{len(self.inputs)}", value.dtype, value.shape)
            self.inputs[label] = node, name
            return (
                label
                if value.dtype != np.float32 or self.dtype is np.float32
                else self.op("Cast", label, to=10)
            )
        return value.astype(self.dtype, copy=False) if value.dtype.kind == "f" else value

    def sides(self, x: str) -> str:
        return self.op("Shape", x, start=self.axes[0], end=self.axes[1] + 1)

    def cut(self, x: str, like: str) -> str:
        return self.op("Slice", x, [0, 0], self.sides(like), list(self.axes))

    def shuffled(self, x: str, node: Node) -> str:
        """Of (N, H, W, C), as moves of whole pixels."""
        op, factor = self.op, node.args[0]
        rows = op("Transpose", op("Reshape", x, [0, 0, 0, factor, -1]), perm=[0, 1, 3, 2, 4])
        return op(
            "Reshape",
            rows,
            op("Concat", [0], op("Mul", op("Shape", x, start=1, end=3), [factor]), [node.channels], axis=0),
        )

    def node(self, node: Node, x: str = "", *others: str) -> str:
        op, args, one = self.op, node.args, self.dtype(1)
        match node.op:
            case "pixels":
                return self.pixels
            case "pad":
                rim, smallest, multiple, spare = args
                if smallest * multiple > 1:
                    sides = self.sides(x)
                    wanted = op(
                        "Mul",
                        op("Div", op("Add", op("Max", sides, [smallest]), [spare]), [multiple]),
                        [multiple],
                    )
                    pads = op(
                        "Concat",
                        [0] * (4 + self.axes[0]),
                        op("Sub", wanted, sides),
                        *[[0]] * (3 - self.axes[1]),
                        axis=0,
                    )
                    # A side is either cut or grown, and not every runtime does both in one Pad.
                    return op(
                        "Pad",
                        op("Slice", x, [0, 0], wanted, list(self.axes)) if not spare else x,
                        op("Max", pads, [0]),
                        mode="edge",
                    )
                return (
                    op("Pad", x, [rim * (axis in self.axes) for axis in range(4)] * 2, mode="edge")
                    if rim
                    else x
                )
            case "conv":
                shape: dict[str, Any] = {"strides": [args[0]] * 2, "pads": args[1:] * 2, "group": node.groups}
                y = op("Conv", x, self.part(node, "weight"), self.part(node, "bias"), **shape)
                if self.kernels is None and node.gain:
                    y = op("Mul", y, self.names[node.gain])
                    starts = range(0, node.gain.channels, node.channels)
                    y = op(
                        "Sum", *(op("Slice", y, [first], [first + node.channels], [1]) for first in starts)
                    )
                return op("Add", y, self.names[node.shift]) if self.kernels is None and node.shift else y
            case "leaky":
                return op("LeakyRelu", x, alpha=LEAK)
            case "prelu":
                slopes: np.ndarray = node.kernel.bias.astype(self.dtype).reshape(-1, 1, 1, 1)
                if self.kernels is None:
                    return op("PRelu", x, slopes[..., 0])
                # In ONNX Runtime, this and the shuffle's detour are several times faster than the operators.
                above = op("Conv", op("Relu", x), 1 - slopes, group=len(slopes))
                return op("Add", above, op("Conv", x, slopes, group=len(slopes)))
            case "gelu":  # as runtimes recognise and fuse it
                erf = op("Erf", op("Div", x, self.dtype(2**0.5)))
                return op("Mul", op("Mul", x, op("Add", erf, one)), self.dtype(0.5))
            case "silu":
                return op("Mul", x, op("Sigmoid", x))
            case "rsqrt":
                return op("Reciprocal", op("Sqrt", x))
            case "clip":
                return op("Clip", x, self.dtype(0), one)
            case "softmax":
                return op("Softmax", x, axis=1)
            case "concat":
                return op("Concat", x, *others, axis=1 if self.axes[0] == 2 else 3)
            case "maxpool":
                return op("MaxPool", x, kernel_shape=args[:1] * 2, strides=args[1:2] * 2, pads=args[2:] * 4)
            case "repeat" | "bilinear":
                factors = np.array([1, 1, *args, *args], np.float32)
                nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
                y = op("Resize", x, "", factors, **(nearest if node.op == "repeat" else {"mode": "linear"}))
                return self.cut(y, others[0]) if others else y
            case "shuffle":
                if self.kernels is None:
                    return op("DepthToSpace", x, blocksize=args[0])
                return op(
                    "Transpose", self.shuffled(op("Transpose", x, perm=[0, 2, 3, 1]), node), perm=[0, 3, 1, 2]
                )
            case "mean":
                axes = [0, 2, 3] if self.pooled else [2, 3]
                if not others:
                    return op("ReduceMean", x, axes)
                weights = op("Exp", op("Sub", others[0], op("ReduceMax", others[0], axes)))
                return op("Div", op("ReduceSum", op("Mul", x, weights), axes), op("ReduceSum", weights, axes))
            case "attend":
                return self._attend(node, x, *others)
        return op(_PLAIN[node.op], x, *others)

    def _attend(self, node: Node, *maps: str) -> str:
        op, c, side = self.op, node.channels, node.args[0]
        windows = (op("Reshape", op("SpaceToDepth", x, blocksize=side), [0, side**2, c, -1]) for x in maps)
        query, key, value = (op("Transpose", x, perm=[0, 3, 1, 2]) for x in windows)
        scores = op("Mul", op("MatMul", query, op("Transpose", key, perm=[0, 1, 3, 2])), self.dtype(c**-0.5))
        mixed = op("Transpose", op("MatMul", op("Softmax", scores), value), perm=[0, 2, 3, 1])
        shape = op("Concat", [0, -1], op("Div", self.sides(maps[0]), [side]), axis=0)
        return op("DepthToSpace", op("Reshape", mixed, shape), blocksize=side)


class Bytes(Floats):
    """Maps that meet in a sum or a product have steps in proportion, so the first channel's will do."""

    axes = (1, 2)

    def enlarged(self, graph: Graph) -> str:
        return self.write([graph.output])[0]

    def node(self, node: Node, x: str = "", *others: str) -> str:
        op, args = self.op, node.args
        if node.op in ("pixels", "relu"):  # a ReLU's input was clipped at zero already
            return x or self.pixels
        (step, zero), *_ = units = [(np.float32(n.step[0]), np.uint8(n.zero)) for n in (*node.inputs, node)]
        gate, own = (np.float32(1 / 255), np.uint8(0)), units[-1]
        match node.op:
            case "conv":
                parts = (self.part(node, name) for name in ("weight", "bias", "scale"))
                return self.conv(
                    x, *parts, zero, own[1], strides=[args[0]] * 2, pads=args[1:] * 2, group=node.groups
                )
            case "add" | "mul":
                return op(f"{_MS}QLinear{node.op.title()}", x, step, zero, others[0], *units[1], *own)
            case "sigmoid":
                return op(f"{_MS}QLinearSigmoid", x, step, zero, *own)
            case "leaky":
                return op(f"{_MS}QLinearLeakyRelu", x, step, zero, *own, alpha=LEAK)
            case "gelu" | "silu":
                share = op(
                    f"{_MS}QLinearSigmoid", x, step * (GELU_SLOPE if node.op == "gelu" else 1), zero, *gate
                )
                return op(f"{_MS}QLinearMul", x, step, zero, share, *gate, *own)
            case "prelu":
                slopes = node.kernel.bias * step / own[0]
                signs = np.sign(slopes).astype(np.int8).reshape(-1, 1, 1, 1)
                below = self.conv(
                    op("Clip", x, "", zero),
                    signs,
                    np.zeros(len(signs), np.int32),
                    np.abs(slopes),
                    zero,
                    own[1],
                    group=len(signs),
                )
                return op(f"{_MS}QLinearAdd", op("Clip", x, zero), step, zero, below, *own, *own)
            case "maxpool":
                return op(
                    f"{_MS}NhwcMaxPool",
                    x,
                    kernel_shape=args[:1] * 2,
                    strides=args[1:2] * 2,
                    pads=args[2:] * 4,
                )
            case "frame":
                return op("Pad", x, [0, args[0], args[0], 0] * 2, zero)
            case "repeat" | "bilinear" | "shuffle":  # several times faster than Resize
                factor = args[0]
                y = x if node.op == "shuffle" else op("Concat", *[x] * factor**2, axis=3)
                if node.op == "bilinear":
                    taps = (
                        np.rint(enlargement(factor)[::3, :1] * 4 * factor**2)
                        .astype(np.int8)
                        .repeat(node.channels, 0)
                    )
                    rest = np.zeros(len(taps), np.int32), np.full(len(taps), 1 / (4 * factor**2), np.float32)
                    y = self.conv(
                        op("Pad", y, [0, 1, 1, 0] * 2, mode="edge"), taps, *rest, zero, zero, group=len(taps)
                    )
                y = self.shuffled(y, node)
                return self.cut(y, others[0]) if others else y
        return super().node(node, x, *others)

    def conv(self, x: str, *parts: Value, **shape: Any) -> str:
        """`parts` are the weight, bias and scale, and the zeros of the input and the output."""
        (weight, bias, scale, zero, own), one = parts, np.float32(1)
        if isinstance(bias, str):
            # With a constant zero point, ONNX Runtime's kernel would ignore a bias that is an input.
            nothing = self.op("Mul", self.op("Gather", bias, np.int64(0)), np.int32(0))
            zero = self.op("Cast", self.op("Add", nothing, np.array(zero, np.int32)), to=2)
        return self.op(
            f"{_MS}QLinearConv",
            x,
            one,
            zero,
            weight,
            scale,
            np.int8(0),
            one,
            own,
            bias,
            channels_last=1,
            **shape,
        )
