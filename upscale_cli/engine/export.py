"""A graph as an ONNX file for other programs, with each picture's statistics computed inside it."""

from dataclasses import replace

import numpy as np

from upscale_cli.engine.onnx_file import Model
from upscale_cli.engine.onnx_nodes import Floats
from upscale_cli.networks.graph import Graph, Kernel, Node


def _flat_response(graph: Graph) -> Node:
    """Less the last layer's result for a flat picture: the graph again, on maps of one pixel."""
    levels = graph.given[0]
    twins = {graph.nodes[0]: levels.conv(Kernel(np.zeros((3, 2, 1, 1)), np.zeros(3)))}
    for node in graph.nodes[1:]:
        inputs, sign = tuple(twins[source] for source in node.inputs), -1 if node is graph.output else 1
        if node.op == "conv":
            kernel = Kernel(sign * node.kernel.summed[..., None, None], sign * node.kernel.bias)
            twins[node] = inputs[0].conv(kernel, shift=node.shift)
        else:
            twins[node] = inputs[0] if node.op in ("pad", "repeat") else replace(node, inputs=inputs)
    return twins[graph.output]


def to_onnx(graph: Graph, network: str) -> bytes:
    """`input` (N, 3, H, W) -> `output` (N, 3, H * scale, W * scale): RGB, float32, 0-1, of any N, H and W."""
    if graph.levels:
        graph = replace(graph, output=replace(graph.output, shift=_flat_response(graph)))
    model = Model()
    pixels = model.input("input", np.float32, ["batch", 3, "height", "width"])
    writer = Floats(model, model.node("Sub", pixels, np.float32(graph.centre)))
    y = model.node("DepthToSpace", writer.cut(writer.enlarged(graph), pixels), blocksize=graph.scale)
    return model.file(
        [model.node("Clip", y, np.float32(0), np.float32(1), output="output")],
        ["batch", 3, "rows", "columns"],
        network=network,
        scale=str(graph.scale),
    )
