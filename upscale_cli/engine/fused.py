"""Convolutions with their bias, sum and activation in one pass, by each device's own library."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from upscale_cli.engine.devices import has_native_bf16
from upscale_cli.networks.graph import LEAK, Node
from upscale_cli.networks.network import ACTIVATIONS

# oneDNN's name, numbers and algorithm for each of our activations.
_POST_OPS: dict[str | None, tuple[str, list[float], str]] = {
    None: ("none", [], ""),
    "relu": ("relu", [], ""),
    "gelu": ("gelu", [], "none"),
    "silu": ("swish", [], ""),
    "sigmoid": ("sigmoid", [], ""),
    "leaky": ("leaky_relu", [LEAK], ""),
}


def _blocks(weight: np.ndarray, groups: int) -> np.ndarray:
    """A dense kernel's diagonal, as a grouped one."""
    return np.concatenate(
        [np.split(rows, groups, 1)[index] for index, rows in enumerate(np.split(weight, groups))]
    )


class Conv:
    """`plus + times * act(add + convolution(x))`, on the device and in the type of `like`."""

    dense = False  # whether zeros are faster than narrow kernels, as on a GPU

    def __init__(self, node: Node, act: str | None, like: Tensor) -> None:
        self.act, self.stride, self.padding = act, [node.args[0]] * 2, list(node.args[1:])
        self._spread = self.dense and node.groups > 1
        self._widening = 5 if self.dense and node.inputs[0].channels == 3 else 0
        self.groups = 1 if self._spread else node.groups
        self.weight = self._shaped(node.kernel.weight).to(like).contiguous(memory_format=torch.channels_last)
        self.bias = torch.tensor(node.kernel.bias).to(like)

    def _shaped(self, weight: np.ndarray) -> Tensor:
        weight = weight * np.eye(len(weight), dtype=np.float32)[..., None, None] if self._spread else weight
        return F.pad(torch.tensor(weight.copy()), [0, 0, 0, 0, 0, self._widening])

    def load(self, bias: np.ndarray, weight: np.ndarray | None) -> None:
        self.bias.copy_(torch.from_numpy(bias))
        if weight is not None:
            self.weight.copy_(self._shaped(weight))

    def __call__(
        self, x: Tensor, add: Tensor | None = None, times: Tensor | None = None, plus: Tensor | None = None
    ) -> Tensor:
        x = F.pad(x.permute(0, 2, 3, 1), [0, self._widening]).permute(0, 3, 1, 2) if self._widening else x
        return self._gated(x.contiguous(memory_format=torch.channels_last), add, times, plus)

    def _gated(self, x: Tensor, add: Tensor | None, times: Tensor | None, plus: Tensor | None) -> Tensor:
        y = self._convolve(x, add)
        return y if times is None or plus is None else torch.addcmul(plus, times, y, out=y)

    def _convolve(self, x: Tensor, add: Tensor | None) -> Tensor:
        return self._finish(
            F.conv2d(x, self.weight, self.bias, self.stride, self.padding, [1, 1], self.groups), add
        )

    def _finish(self, y: Tensor, add: Tensor | None) -> Tensor:
        return ACTIVATIONS[self.act](y if add is None else y.add_(add))


class OneDnnConv(Conv):
    def __init__(self, node: Node, act: str | None, like: Tensor) -> None:
        weight, groups = node.kernel.weight, 8  # ADSCPN's, which here run a third faster than dense
        fits = len(weight) == weight.shape[1] and len(weight) % groups == 0 and weight[0, 0].size > 1
        self._blocks = (
            groups if fits and np.count_nonzero(_blocks(weight, groups)) == np.count_nonzero(weight) else 1
        )
        super().__init__(node, act, like)
        self.groups *= self._blocks

    def _shaped(self, weight: np.ndarray) -> Tensor:
        return super()._shaped(_blocks(weight, self._blocks))

    def _convolve(self, x: Tensor, add: Tensor | None) -> Tensor:
        layer = self.weight, self.bias, self.padding, self.stride, [1, 1], self.groups
        if add is None:
            return torch.ops.mkldnn._convolution_pointwise(x, *layer, *_POST_OPS[self.act])
        summed = torch.ops.mkldnn._convolution_pointwise.binary(x, add, *layer, "add", None, None, [], None)
        return self._finish(summed, None)


class CudnnConv(Conv):
    dense = True

    def _convolve(self, x: Tensor, add: Tensor | None) -> Tensor:
        outputs, inputs, height, width = self.weight.shape
        # The fused ReLU may turn NaN into 0, which is one reason that `auto` gives floats fp32, without it.
        if self.act == "relu" and add is None and inputs % 8 == outputs % 8 == 0 and x.is_cuda:
            return torch.cudnn_convolution_relu(
                x, self.weight, self.bias, self.stride, self.padding, [1, 1], 1
            )
        if height == width == self.stride[0] == 1:  # cuBLAS adds the bias on its way; cuDNN does not
            y = F.linear(x.permute(0, 2, 3, 1), self.weight.flatten(1), self.bias).permute(0, 3, 1, 2)
            return self._finish(y, add)
        return super()._convolve(x, add)


class WithoutTf32(TorchFunctionMode):
    """cuDNN's fp32 convolutions keep 10 bits by default. Torch's switch for that is the whole process's."""

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if (
            func is torch.conv2d
            and len(args) == 7
            and not any(isinstance(each, int | str) for each in args[3:6])
        ):
            x, weight, bias, stride, padding, dilation, groups = args
            y = torch.cudnn_convolution(x, weight, padding, stride, dilation, groups, False, False, False)
            return y if bias is None else y.add_(bias[:, None, None])
        return func(*args, **(kwargs or {}))


def fastest_conv(like: Tensor) -> type[Conv]:
    native = like.dtype == torch.float32 or (like.dtype == torch.bfloat16 and has_native_bf16(like.device))
    if like.is_cuda and torch.version.cuda and like.dtype == torch.float16:
        return CudnnConv
    # A private operator, which a later torch may drop.
    there = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_convolution_pointwise")
    return OneDnnConv if like.is_cpu and native and there else Conv
