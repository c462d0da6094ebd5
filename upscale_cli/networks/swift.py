"""Our own design: a plain chain of 3×3 convolutions and ReLU, which runs at a machine's ceiling."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from upscale_cli.networks.lowering import CONTRAST_GAIN
from upscale_cli.networks.network import Network, conv, zeroed


@dataclass(frozen=True)
class SwiftConfig:
    channels: int = 48
    layers: int = 12


class Contrast(nn.Conv2d):
    """A first layer whose kernels sum to zero, so that the network sees differences and never a level.

    Flat areas of every colour then look alike, no tint can be learned, values outside 0-1 are nothing
    special, and in int8 all 256 steps go to detail.
    """

    def __init__(self, channels: int) -> None:
        super().__init__(3, channels, 3)
        nn.init.uniform_(self.get_parameter("bias"), -0.04, 0.04)

    def forward(self, x: Tensor) -> Tensor:
        kernel = CONTRAST_GAIN * (self.weight - self.weight.mean((2, 3), keepdim=True))
        return F.relu(F.conv2d(F.pad(x, [1] * 4, "replicate"), kernel, self.bias))


class NearIdentity(nn.Conv2d):
    """The identity plus a learned kernel, then ReLU: trains like a residual block, runs as one layer."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, 3, padding=1)
        self.weight.data.mul_(0.5)
        self.identity: Tensor
        self.register_buffer("identity", F.pad(torch.eye(channels)[..., None, None], [1] * 4), False)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(F.conv2d(x, self.weight + self.identity, self.bias, padding=1))


class Swift(Network):
    name = "swift"
    smallest = 1  # it never sees its padding as a change of colour
    tail: nn.Conv2d

    def __init__(self, scale: int, config: SwiftConfig) -> None:
        super().__init__()
        self.scale, self.config = scale, config
        self.head = Contrast(config.channels)
        self.body = nn.Sequential(*(NearIdentity(config.channels) for _ in range(config.layers)))
        self.tail = zeroed(conv(config.channels, 3 * scale**2, 3))

    def detail(self, x: Tensor) -> Tensor:
        return self.tail(self.body(self.head(x)))

    def repeated(self) -> list[nn.Module]:
        return [self.body]
