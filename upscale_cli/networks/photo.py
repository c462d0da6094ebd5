"""The network of `photo` and `faithful`: a small U-Net that is told how noisy and how soft its picture is."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from upscale_cli.networks.lowering import ESTIMATOR_WINDOW as WINDOW
from upscale_cli.networks.lowering import PHOTO_ALIGN as ALIGN
from upscale_cli.networks.network import Network, conv, zeroed
from upscale_cli.networks.swift import Contrast, NearIdentity, Swift


@dataclass(frozen=True)
class PhotoConfig:
    channels: int = 48
    layers: int = 16  # at full size; the branch leaves after a quarter of them
    branch: bool = True  # false gives a plain chain like `swift`, which is told nothing


class Told(nn.Conv2d):
    """The identity plus a learned kernel, with a bias that the picture's levels shift, then ReLU."""

    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1) -> None:
        super().__init__(inputs, outputs, size, stride, size // 2)
        self.weight.data.mul_(0.5)
        self.shift = nn.Parameter(torch.zeros(outputs, 2))
        self.identity: Tensor
        identity = F.pad(torch.eye(outputs, inputs)[..., None, None], [size // 2] * 4)
        self.register_buffer("identity", identity, False)

    def forward(self, x: Tensor, levels: Tensor) -> Tensor:  # type: ignore[override]
        y = F.conv2d(x, self.weight + self.identity, None, self.stride, self.padding)
        bias = ((levels[:, None] - 0.5) * self.shift).sum(2) + self.get_parameter("bias")
        return y.add_(bias[..., None, None].to(y.dtype)).relu_()


class Stage(nn.Module):
    """Layers at one size. Between them, an `inner` stage works at half of it."""

    def __init__(self, width: int, before: int, after: int = 0, inner: "Stage | None" = None) -> None:
        super().__init__()
        self.width, self.inner = width, inner
        self.before = nn.ModuleList(Told(width, width) for _ in range(before))
        if inner:
            self.down, self.merge = Told(width, inner.width, stride=2), Told(width + inner.width, width, 1)
        self.after = nn.ModuleList(Told(width, width) for _ in range(after))

    def forward(self, x: Tensor, levels: Tensor) -> Tensor:
        for layer in self.before:
            x = layer(x, levels)
        if self.inner:
            low = self.inner(self.down(x, levels), levels)
            # Repeating pixels keeps a flat area exactly flat, which a learned enlargement would not.
            low = low.permute(0, 2, 3, 1)[:, :, None, :, None].expand(-1, -1, 2, -1, 2, -1)
            x = self.merge(torch.cat([x, low.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)], 1), levels)
        for layer in self.after:
            x = layer(x, levels)
        return x


class Estimator(nn.Module):
    """A picture's noise and softness, each about 0 to 1.

    Each window gives both, and how sure it is of each: flat ones know the noise, and edges the softness.
    """

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *(Contrast(32), NearIdentity(32)),
            *(conv(32, 32, 3, stride=2), nn.ReLU(), NearIdentity(32), NearIdentity(32)),
            *(conv(32, 48, 3, stride=2), nn.ReLU(), NearIdentity(48)),
        )
        self.judge = nn.Sequential(
            nn.Linear(48, 96), nn.ReLU(), nn.Linear(96, 96), nn.ReLU(), nn.Linear(96, 4)
        )

    def opinions(self, x: Tensor) -> Tensor:
        """(N, 3, H, W) → (N, windows, 4): two levels, and the logarithms of their weights.

        What is left over beside whole windows is cut off, and a side shorter than one is padded.
        """
        height, width = x.shape[2:]
        x = F.pad(x, [0, max(0, WINDOW - width), 0, max(0, WINDOW - height)], "replicate")
        x = x[..., : x.shape[2] // WINDOW * WINDOW, : x.shape[3] // WINDOW * WINDOW]
        energy = F.avg_pool2d(self.features(4 * x).float(), WINDOW // 4).flatten(2).mT
        with torch.autocast("cpu" if x.is_meta else x.device.type, enabled=False):
            return self.judge((energy + 0.003).log() / 2 + 1)

    def forward(self, x: Tensor) -> Tensor:
        levels, sureness = self.opinions(x).chunk(2, 2)
        return (levels * sureness.softmax(1)).sum(1)


class Photo(Network):
    name = "photo"
    smallest = 1  # it never sees its padding as a change of colour
    tail: nn.Conv2d

    def __init__(self, scale: int, config: PhotoConfig) -> None:
        super().__init__()
        self.scale, self.config = scale, config
        width, wide, early = config.channels, 16 * math.ceil(config.channels * 1.5 / 16), config.layers // 4
        self.head = Contrast(width)
        self.body = Stage(width, early, config.layers - early, Stage(wide, 2, 2, Stage(wide, 3)))
        self.tail = zeroed(conv(width, 3 * scale**2, 3))
        self.estimator = Estimator()

    def detail(self, x: Tensor, levels: Tensor | None = None) -> Tensor:
        """`levels` are (N, 2): noise and softness, 0 to 1. By default they are estimated."""
        levels = self.estimator(x).clamp(0, 1) if levels is None else levels
        height, width = x.shape[2:]
        x = F.pad(x, [0, -width % ALIGN, 0, -height % ALIGN], "replicate")
        return self.tail(self.body(self.head(x), levels))[..., :height, :width]

    def repeated(self) -> list[nn.Module]:
        return [self.body, self.estimator]


class PlainPhoto(Swift):
    name = "photo"


def photo(scale: int, config: PhotoConfig) -> Network:
    return Photo(scale, config) if config.branch else PlainPhoto(scale, config)  # type: ignore[arg-type]
