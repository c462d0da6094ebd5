"""The inference form of a network, written over convolutions that a device may fuse its own way."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

LEAK = 0.1  # the slope of every leaky ReLU

ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "relu": F.relu,
    "gelu": F.gelu,
    "silu": F.silu,
    "sigmoid": torch.sigmoid,
    "leaky": lambda x: F.leaky_relu(x, LEAK),
}


class Gated(NamedTuple):
    """Makes a convolution's result `y` a gate: `plus + times * y`."""

    times: Tensor
    plus: Tensor


class Conv:
    """`act(convolution(x) + bias + add)`, zero-padded to keep the size."""

    def __init__(self, weight: Tensor, bias: Tensor, act: str | None, stride: int, groups: int) -> None:
        self.weight, self.bias, self.act, self.stride, self.groups = weight, bias, act, stride, groups
        self.padding = [weight.shape[2] // 2, weight.shape[3] // 2]

    def __call__(self, x: Tensor, add: Tensor | None = None, gated: Gated | None = None) -> Tensor:
        y = self._convolve(x, add)
        return torch.addcmul(gated.plus, gated.times, y, out=y) if gated else y

    def _convolve(self, x: Tensor, add: Tensor | None) -> Tensor:
        return self._finish(
            F.conv2d(x, self.weight, self.bias, self.stride, self.padding, groups=self.groups), add
        )

    def _finish(self, y: Tensor, add: Tensor | None) -> Tensor:
        return ACTIVATIONS[self.act](y if add is None else y.add_(add))


class Ops:
    """Makes a folded network's layers on one device, in one precision."""

    def __init__(
        self,
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.float32,
        conv_type: type[Conv] = Conv,
    ) -> None:
        self.device, self.dtype, self.conv_type = torch.device(device), dtype, conv_type
        self.pads_kernels = self.device.type != "cpu"  # a GPU is faster with zeros than with narrow kernels

    def constant(self, value: Tensor) -> Tensor:
        return value.detach().to(self.device, self.dtype)

    def conv(
        self, weight: Tensor, bias: Tensor | None, act: str | None = None, stride: int = 1, groups: int = 1
    ) -> Conv:
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        weight = self.constant(weight).contiguous(memory_format=torch.channels_last)
        return self.conv_type(weight, self.constant(bias).contiguous(), act, stride, groups)


class Folded:
    """Equal to `Network.detail`, and holding no state of any picture."""

    halo: int  # input pixels of context that a tile needs on each side
    align = 1  # tiles must start on multiples of this
    width: int  # channels alive at once, which sizes the tiles
    surveys = False  # whether it reads statistics of the whole picture

    def survey(self, patches: Tensor) -> Any:
        """Statistics pooled over patches of one picture, to hold fixed for all of its tiles."""
        return None

    def __call__(self, x: Tensor, survey: Any = None) -> Tensor:
        raise NotImplementedError
