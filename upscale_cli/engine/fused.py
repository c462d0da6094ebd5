"""Convolutions with their bias, sum and activation in one pass, by each device's own library."""

import torch
from torch import Tensor
from torch.nn import functional as F

from upscale_cli.engine.devices import has_native_bf16
from upscale_cli.networks.folded import LEAK, Conv, Ops

# oneDNN's name, numbers and algorithm for each of ours.
_POST_OPS: dict[str | None, tuple[str, list[float], str]] = {
    None: ("none", [], ""),
    "relu": ("relu", [], ""),
    "gelu": ("gelu", [], "none"),
    "silu": ("swish", [], ""),
    "sigmoid": ("sigmoid", [], ""),
    "leaky": ("leaky_relu", [LEAK], ""),
}


class OneDnnConv(Conv):
    def _convolve(self, x: Tensor, add: Tensor | None) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        layer = self.weight, self.bias, self.padding, [self.stride] * 2, [1, 1], self.groups
        if add is None:
            return torch.ops.mkldnn._convolution_pointwise(x, *layer, *_POST_OPS[self.act])
        summed = torch.ops.mkldnn._convolution_pointwise.binary(x, add, *layer, "add", None, None, [], None)
        return self._finish(summed, None)


class CudnnConv(Conv):
    def _convolve(self, x: Tensor, add: Tensor | None) -> Tensor:
        outputs, inputs, height, width = self.weight.shape
        if self.act == "relu" and add is None and inputs % 8 == outputs % 8 == 0:
            layer = self.weight, self.bias, [self.stride] * 2, self.padding, [1, 1], self.groups
            return torch.cudnn_convolution_relu(x.contiguous(memory_format=torch.channels_last), *layer)
        if (
            height == width == self.stride == self.groups == 1
        ):  # cuBLAS adds the bias on its way; cuDNN does not
            y = F.linear(x.permute(0, 2, 3, 1), self.weight.flatten(1), self.bias).permute(0, 3, 1, 2)
            return self._finish(y, add)
        return super()._convolve(x, add)


def fused_ops(device: torch.device, dtype: torch.dtype) -> Ops:
    native = dtype == torch.float32 or (dtype == torch.bfloat16 and has_native_bf16(device))
    if device.type == "cuda" and torch.version.cuda and dtype == torch.float16:
        return Ops(device, dtype, CudnnConv)
    if device.type == "cpu" and torch.backends.mkldnn.is_available() and native:
        return Ops(device, dtype, OneDnnConv)
    return Ops(device, dtype)
