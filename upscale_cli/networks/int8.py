"""The int8 form of a graph: every map is bytes, and every convolution sums them in 32 bits."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from upscale_cli.networks.graph import PAIR_LIMIT, Graph, Kernel, Node, concat, widest

PREFIX = "int8."
PIXEL_COPIES = 4  # the int8 form is given each pixel this often, which gives their weights two more bits
GELU_SLOPE = 1.65  # in int8, GELU is x * sigmoid(1.65 x), which one table and one product give
_PARTS = ("weight", "bias", "scale")


def _by_sign(conv: Node) -> Node:
    both = (np.concatenate([part, -part]) for part in (conv.kernel.weight, conv.kernel.bias))
    return conv.inputs[0].conv(Kernel(*both)).then("relu")


def prepared(graph: Graph) -> Graph:
    """A copy to put in int8. The maps nearest the result would lose the most, so they get more room."""
    twins: dict[Node, Node] = {}
    for node in graph.nodes:
        twins[node] = replace(node, inputs=tuple(twins[source] for source in node.inputs))
    last = twins[graph.output]
    if last.inputs[0].op == "add":  # ADSCPN's: two sums join a convolution's
        skip, close = last.inputs[0].inputs
        weight, same = close.kernel.weight, np.zeros_like(close.kernel.weight)
        same[..., 1, 1] = np.eye(len(same))
        kernel = Kernel(np.concatenate([same, weight, weight], 1), close.kernel.bias)
        last.inputs = (concat(skip, *close.inputs[0].inputs).conv(kernel),)
    elif last.inputs[0].op == "concat":  # CANS's: each sign gets a byte of its own, and the PReLU folds
        (plain, activated), (first, second) = last.inputs[0].inputs, np.split(last.kernel.weight, 2, 1)
        last.inputs = (concat(_by_sign(plain), _by_sign(activated.inputs[0])),)
        weight = np.concatenate([first, -first, second, -second * activated.kernel.bias[:, None, None]], 1)
        last.kernel = Kernel(weight, last.kernel.bias)
    return replace(graph, output=last)


def stored(graph: Graph) -> dict[str, np.ndarray]:
    """The tensors of a graph whose nodes have their int8 kernels, steps and zeros."""
    fixed = [(index, node.kernel) for index, node in enumerate(graph.convs) if not node.gain]
    tensors = {f"{index}.{part}": getattr(kernel, part) for index, kernel in fixed for part in _PARTS}
    tensors["steps"] = np.concatenate([np.float32(node.step) for node in graph.nodes])
    tensors["zeros"] = np.array([node.zero for node in graph.nodes], np.uint8)
    return {PREFIX + name: np.ascontiguousarray(value) for name, value in tensors.items()}


def restored(graph: Graph, tensors: Mapping[str, np.ndarray]) -> Graph:
    """The form gives the enlarged pixels themselves.

    Its last layer reads the pixels too, so that the base is added in the sum, and rounded once.
    """
    graph = prepared(graph)
    nodes = graph.nodes
    # Format 1 has only chains of ReLU, which need neither.
    steps = tensors.get(PREFIX + "steps", np.ones(sum(node.channels for node in nodes), np.float32))
    zeros = tensors.get(PREFIX + "zeros", np.zeros(len(nodes), np.uint8))
    ends = np.cumsum([node.channels for node in nodes])
    for node, step, zero in zip(nodes, np.split(steps, ends[:-1]), zeros, strict=True):
        node.step, node.zero = step.reshape(node.channels), int(zero)
        node.channels *= PIXEL_COPIES if node.op in ("pixels", "pad") else 1
    last, rim = graph.output, graph.output.args[1]
    both = concat(last.inputs[0].then("frame", rim), graph.picture.then("pad", rim, 1, 1, 0))
    last.inputs, last.args, last.zero = (both,), (1, 0, 0), 0
    for index, node in enumerate(graph.convs):
        if not node.gain:
            kernel = Kernel(*(tensors[f"{PREFIX}{index}.{part}"] for part in _PARTS))
            inputs = node.inputs[0].channels if node.kernel.weight.shape[1] > 1 else 1
            shapes = [(node.channels, inputs, *node.kernel.weight.shape[2:]), *[(node.channels,)] * 2]
            found = [(part.shape, part.dtype) for part in (getattr(kernel, name) for name in _PARTS)]
            if found != list(zip(shapes, ("int8", "int32", "float32"), strict=True)):
                raise ValueError("an int8 kernel does not fit")
            node.kernel = kernel
    # ONNX Runtime's fast kernel wants outputs in eights. The spare ones are never read.
    last.kernel = last.kernel.rows(np.arange(last.channels + -last.channels % 8) % last.channels)
    return replace(graph)


def narrow(graph: Graph) -> bool:
    """Whether no input can saturate it on a CPU without VNNI."""

    def fits(node: Node) -> bool:
        inputs = node.kernel.weight.shape[1]
        return (inputs == 1 or inputs % 2 == 0) and widest(node.kernel.weight).max() <= PAIR_LIMIT

    return all(node.gain or fits(node) for node in graph.convs)
