"""A graph's operations in ONNX: floats as (N, C, H, W), and the int8 form as (N, H, W, C)."""

from collections.abc import Mapping, Sequence

import numpy as np

from upscale_cli.engine.onnx_file import Model, Value
from upscale_cli.networks.graph import LEAK, Graph, Kernel, Node, enlargement, in_order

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
                shape = {"strides": [args[0]] * 2, "pads": args[1:] * 2, "group": node.groups}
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
                return op(
                    "PRelu", x, node.kernel.bias.astype(self.dtype).reshape(-1, *[1] * (2 * self.axes[0] - 2))
                )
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
                factors = np.float32([args[0] if axis in self.axes else 1 for axis in range(4)])
                nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
                y = op("Resize", x, "", factors, **(nearest if node.op == "repeat" else {"mode": "linear"}))
                return self.cut(y, others[0]) if others else y
            case "shuffle":
                return op("DepthToSpace", x, blocksize=args[0])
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

        def unit(of: Node) -> tuple[Value, Value]:
            return np.float32(1 if of.step is None else of.step[0]), np.uint8(of.zero)

        match node.op:
            case "conv":
                return self._conv(node, x)
            case "relu":  # its input was clipped at zero already
                return x
            case "add" | "mul":
                first, second = node.inputs
                return op(
                    f"com.microsoft.QLinear{node.op.title()}",
                    x,
                    *unit(first),
                    others[0],
                    *unit(second),
                    *unit(node),
                )
            case "sigmoid":
                return op("com.microsoft.QLinearSigmoid", x, *unit(node.inputs[0]), *unit(node))
            case "leaky":
                return op("com.microsoft.QLinearLeakyRelu", x, *unit(node.inputs[0]), *unit(node), alpha=LEAK)
            case "gelu" | "silu" | "prelu":
                y = op("DequantizeLinear", x, *unit(node.inputs[0]))
                y = op("com.microsoft.Gelu", y) if node.op == "gelu" else super().node(node, y)
                return op("QuantizeLinear", y, *unit(node))
            case "maxpool":
                return op(
                    "com.microsoft.NhwcMaxPool",
                    x,
                    kernel_shape=args[:1] * 2,
                    strides=args[1:2] * 2,
                    pads=args[2:] * 4,
                )
            case "frame":
                return op("Pad", x, [0, args[0], args[0], 0] * 2, np.uint8(node.inputs[0].zero))
            case "repeat" | "shuffle":  # as moves of whole pixels, which is several times faster than Resize
                factor = args[0]
                x = op("Concat", *[x] * factor**2, axis=3) if node.op == "repeat" else x
                rows = op("Transpose", op("Reshape", x, [0, 0, 0, factor, -1]), perm=[0, 1, 3, 2, 4])
                return op(
                    "Reshape", rows, op("Concat", [0], op("Mul", self.sides(x), [factor]), [-1], axis=0)
                )
        return super().node(node, x, *others)

    def _conv(self, node: Node, x: str) -> str:
        weight, scale, bias = (self.part(node, name) for name in ("weight", "scale", "bias"))
        zero: Value = np.uint8(node.inputs[0].zero)
        if isinstance(bias, str):
            # With a constant zero point, ONNX Runtime's kernel would ignore a bias that is an input.
            zero = self.op(
                "Cast",
                self.op(
                    "Add",
                    self.op("Mul", self.op("Gather", bias, np.int64(0)), np.int32(0)),
                    np.int32(node.inputs[0].zero),
                ),
                to=2,
            )
        elif (
            isinstance(weight, np.ndarray)
            and node.groups == 1
            and node.channels % 8
            and node.inputs[0].op == "concat"
            and node.inputs[0].step is None
        ):
            # The fast kernel wants outputs in eights. The last layer's spare ones are never read.
            weight, scale, bias = (
                np.resize(part, (node.channels + -node.channels % 8, *np.shape(part)[1:]))
                for part in (weight, scale, bias)
            )
        one, shape = (
            np.float32(1),
            {"strides": [node.args[0]] * 2, "pads": node.args[1:] * 2, "group": node.groups},
        )
        return self.op(
            "com.microsoft.QLinearConv",
            x,
            one,
            zero,
            weight,
            scale,
            np.int8(0),
            one,
            np.uint8(node.zero),
            bias,
            channels_last=1,
            **shape,
        )
