"""Our networks as ONNX."""

import logging
import warnings

import torch
from torch import Tensor, nn

from upscale_cli.errors import import_extra
from upscale_cli.networks.network import Network

OPSET = 18
_LARGEST_FOLD = 2**26  # elements


class Clamped(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x).clamp(0, 1)


def to_onnx(network: Network) -> bytes:
    """`input` (N, 3, H, W) -> `output` (N, 3, H * scale, W * scale): RGB, float32, 0-1, of any N, H and W."""
    optimizer = import_extra("onnxscript.optimizer", "export", "ONNX export")
    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            Clamped(network).eval(),
            (torch.zeros(2, 3, 45, 59),),  # nothing round, so that no size is taken for a constant
            input_names=["input"],
            output_names=["output"],
            dynamic_shapes=[{0: "batch", 2: "height", 3: "width"}],
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    # Kernels that the training form computes from its parameters become plain weights.
    optimizer.optimize(program.model, input_size_limit=_LARGEST_FOLD, output_size_limit=_LARGEST_FOLD)
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    model.metadata_props.add(key="network", value=network.name)
    model.metadata_props.add(key="scale", value=str(network.scale))
    return model.SerializeToString()
