"""CANS. Its paper gives no widths and disagrees with itself; docs/models.md explains this reading."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from upscale_cli.errors import UsageError
from upscale_cli.networks.lowering import CANS_WINDOW
from upscale_cli.networks.network import ACTIVATIONS, LinearTail, Network, attend, conv, zeroed

leaky = ACTIVATIONS["leaky"]


@dataclass(frozen=True)
class CansConfig:
    channels: int = 48
    blocks: int = 4
    shallow: bool = True
    deep: bool = True
    dense: bool = True
    attention: Literal["tcan", "channel", "spatial", "self"] = "tcan"

    def __post_init__(self) -> None:
        if not (self.shallow or self.deep or self.dense):
            raise UsageError("CANS needs at least one of its paths: shallow, deep or dense")


class Separable(nn.Sequential):
    """A depthwise 3×3, then a 1×1. On RGB, each colour gets several depthwise kernels."""

    def __init__(self, inputs: int, outputs: int) -> None:
        middle = 27 if inputs == 3 else inputs
        super().__init__(conv(inputs, middle, 3, groups=inputs, bias=False), conv(middle, outputs, 1))


class Join(nn.Conv2d):
    """A 1×1 over several maps, concatenated, added to `plus`."""

    def __init__(self, maps: int, c: int) -> None:
        super().__init__(maps * c, c, 1)

    def forward(self, maps: list[Tensor], plus: Tensor | None = None) -> Tensor:  # type: ignore[override]
        y = super().forward(torch.cat(maps, 1))
        return y if plus is None else plus + y


class Leaky(nn.Conv2d):
    """A convolution, then a leaky ReLU."""

    def __init__(self, c: int, size: int) -> None:
        super().__init__(c, c, size, padding=size // 2)

    def forward(self, x: Tensor) -> Tensor:
        return leaky(super().forward(x))


def triple_pool(x: Tensor, largest: Tensor) -> Tensor:
    """The channel branch's pools, each of stride 2: means of 2×2 and 6×6 pixels, and `largest` of 2×2."""
    mean = F.avg_pool2d(x, 2)
    return largest + mean + F.avg_pool2d(mean, 3, 1, 1)


class SpatialBranch(nn.Module):
    def __init__(self, c: int) -> None:
        super().__init__()
        self.deconv = nn.ConvTranspose2d(c, c, 2, stride=2)
        self.first, self.second = Leaky(c, 3), conv(c, c, 3)
        self.prelu, self.last = nn.PReLU(c), conv(c, c, 3)

    def forward(self, x: Tensor, largest: Tensor) -> Tensor:
        # Pooling alone would lose the finest detail, so a skip goes around it.
        return self.last(self.prelu(self.second(self.first(x + self.deconv(largest)))))


class ChannelBranch(nn.Module):
    def __init__(self, c: int) -> None:
        super().__init__()
        self.deconv, self.mix = nn.ConvTranspose2d(c, c, 2, stride=2), Leaky(c, 1)

    def forward(self, x: Tensor, largest: Tensor) -> Tensor:
        return x * torch.sigmoid(self.mix(self.deconv(triple_pool(x, largest))))


class WindowAttention(nn.Module):
    def __init__(self, c: int) -> None:
        super().__init__()
        self.project = conv(c, 3 * c, 1)

    def forward(self, x: Tensor, largest: Tensor) -> Tensor:
        return attend(self.project(x), CANS_WINDOW)


BRANCHES: dict[str, list[type[nn.Module]]] = {
    "tcan": [SpatialBranch, ChannelBranch],
    "spatial": [SpatialBranch],
    "channel": [ChannelBranch],
    "self": [WindowAttention],
}


class Tcan(nn.Module):
    """The attention branches, concatenated and fused, with the local skip."""

    def __init__(self, config: CansConfig) -> None:
        super().__init__()
        c = config.channels
        self.branches = nn.ModuleList(branch(c) for branch in BRANCHES[config.attention])
        self.fuse = Join(len(self.branches), c)

    def forward(self, x: Tensor) -> Tensor:
        largest = F.max_pool2d(x, 2)
        return self.fuse([branch(x, largest) for branch in self.branches], x)


class ShallowPath(nn.Module):
    def __init__(self, config: CansConfig) -> None:
        super().__init__()
        c = config.channels
        self.first, self.bottleneck = Separable(3, c), conv(c, c // 2, 1)
        self.deconv = nn.ConvTranspose2d(c // 2, c, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return leaky(self.deconv(self.bottleneck(leaky(self.first(x)))))


class DeepPath(nn.Module):
    def __init__(self, config: CansConfig) -> None:
        super().__init__()
        self.first, self.second = Separable(3, config.channels), Separable(config.channels, config.channels)
        self.blocks = nn.ModuleList(Tcan(config) for _ in range(config.blocks))

    def forward(self, x: Tensor) -> Tensor:
        x = self.second(leaky(self.first(x)))
        for block in self.blocks:
            x = block(x)
        return x


class DensePath(nn.Module):
    """Each block reads a 1×1 mix of everything before it."""

    def __init__(self, config: CansConfig) -> None:
        super().__init__()
        c = config.channels
        self.first = Separable(3, c)
        self.blocks = nn.ModuleList(Tcan(config) for _ in range(config.blocks))
        self.gather = nn.ModuleList(Join(index + 2, c) for index in range(config.blocks))

    def forward(self, x: Tensor) -> Tensor:
        earlier = [x := self.first(x)]
        for block, gather in zip(self.blocks, self.gather, strict=True):
            earlier.append(block(x))
            x = gather(earlier, earlier[-1])
        return x


class UBlockEnlargement(nn.Module):
    """The U-Block after its PReLU, and the projection to RGB. Takes both branches' inputs, concatenated."""

    def __init__(self, c: int, scale: int) -> None:
        super().__init__()
        self.plain = nn.Upsample(scale_factor=scale, mode="bilinear")
        narrow, thin = 2 * c // 3, 8
        # A 3×3 and a pixel shuffle are a deconvolution with stride `scale` and three times that size.
        deconvolution = conv(narrow, thin * scale**2, 3), nn.PixelShuffle(scale)
        self.learned = nn.Sequential(conv(c, narrow, 1), *deconvolution, conv(thin, c, 1))
        self.to_rgb = zeroed(conv(c, 3, 1))

    def forward(self, x: Tensor) -> Tensor:
        plain, activated = x.chunk(2, 1)
        return self.to_rgb(self.plain(plain) + self.learned(activated))


class Cans(Network):
    name = "cans"

    def __init__(self, scale: int, config: CansConfig) -> None:
        super().__init__()
        self.scale, self.config, c = scale, config, config.channels
        self.multiple = CANS_WINDOW if config.attention == "self" else 2
        paths = {"shallow": ShallowPath, "deep": DeepPath, "dense": DensePath}
        self.paths = nn.ModuleDict(
            {name: path(config) for name, path in paths.items() if getattr(config, name)}
        )
        self.join = Join(len(self.paths), c)
        self.u_block = nn.Sequential(Separable(c, c), nn.PReLU(c))
        self.tail = LinearTail(UBlockEnlargement(c, scale), 2 * c, scale, reach=1)

    def detail(self, x: Tensor) -> Tensor:
        x = self.join([path(x) for path in self.paths.values()])
        return self.tail(torch.cat([x, self.u_block(x)], 1))

    def repeated(self) -> list[nn.Module]:
        return [module for module in self.modules() if isinstance(module, Tcan)]
