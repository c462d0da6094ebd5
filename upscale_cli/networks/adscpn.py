"""ADSCPN, as its paper draws it. The options are the paper's ablations."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from upscale_cli.errors import UsageError
from upscale_cli.networks.lowering import ATTENTION_GROUPS, ESA_STRIDE, VARIANCE_FLOOR
from upscale_cli.networks.network import ACTIVATIONS, LinearTail, Network, Shortcut, conv, zeroed


@dataclass(frozen=True)
class AdscpnConfig:
    channels: int = 48
    blocks: int = 6
    groups: int = 8
    kernel: Literal["parallel", "7x7"] = "parallel"
    dynamic: bool = True
    point_attention: bool = True
    esa: Literal["efficient", "full"] = "efficient"
    activation: Literal["gelu", "silu", "relu"] = "gelu"

    def __post_init__(self) -> None:
        if self.channels % self.groups or self.channels % (2 * ATTENTION_GROUPS):
            raise UsageError(f"channels must be a multiple of {2 * ATTENTION_GROUPS} and of groups")


def block_diagonal(weight: Tensor, groups: int) -> Tensor:
    """Grouped kernels (..., out, in / groups, h, w) as dense ones, which run faster than narrow groups."""
    mask = torch.eye(groups, dtype=weight.dtype, device=weight.device)[:, None, :, None, None, None]
    spread = weight.unflatten(-4, (groups, -1)).unsqueeze(-4) * mask
    return spread.flatten(-6, -5).flatten(-4, -3)


def shuffled(x: Tensor, groups: int, dim: int = 1) -> Tensor:
    return x.unflatten(dim, (groups, -1)).transpose(dim, dim + 1).flatten(dim, dim + 1)


class Grouped(Shortcut, nn.Conv2d):
    """A grouped convolution, optionally followed by a channel shuffle."""

    def __init__(
        self, channels: int, size: tuple[int, int], groups: int, bias: bool = True, shuffle: bool = False
    ) -> None:
        padding = (size[0] // 2, size[1] // 2)
        super().__init__(channels, channels, size, padding=padding, groups=groups, bias=bias)
        self.shuffle = groups if shuffle else 1

    def dense(self) -> tuple[Tensor, Tensor | None]:
        weight = shuffled(block_diagonal(self.weight, self.groups), self.shuffle, 0)
        return weight, None if self.bias is None else shuffled(self.bias, self.shuffle, 0)

    def forward(self, x: Tensor) -> Tensor:
        if self.literal:
            return shuffled(super().forward(x), self.shuffle)
        return F.conv2d(x, *self.dense(), padding=self.padding)


class ShuffleAttention(nn.Module):
    """In each group, half the channels are gated by their mean and half by their normalised value.

    Both gates have the form sigmoid(a * x + b). The closing channel shuffle only renames the outputs of
    the dense convolution before it, so it is applied to the gates' parameters instead of the data.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        half = channels // (2 * ATTENTION_GROUPS)
        self.mean_weight, self.mean_bias = nn.Parameter(torch.zeros(half)), nn.Parameter(torch.ones(half))
        self.norm_weight, self.norm_bias = nn.Parameter(torch.zeros(half)), nn.Parameter(torch.ones(half))

    def gate(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """`a` and `b` from each channel's statistics, all (N, C, 1, 1)."""

        def spread(by_mean: Tensor, by_norm: Tensor) -> Tensor:
            return shuffled(torch.cat([by_mean, by_norm]).repeat(ATTENTION_GROUPS), 2, 0)[:, None, None]

        zero = torch.zeros_like(self.mean_weight)
        a = spread(zero, self.norm_weight) * torch.rsqrt(variance + VARIANCE_FLOOR)
        return a, (spread(self.mean_weight, zero) - a) * mean + spread(self.mean_bias, self.norm_bias)

    def forward(self, x: Tensor) -> Tensor:
        mean = x.float().mean((2, 3), keepdim=True)
        a, b = self.gate(mean, (x - mean).square().mean((2, 3), keepdim=True))
        return x * torch.sigmoid(a.to(x.dtype) * x + b.to(x.dtype))


class DynamicKernels(Shortcut):
    """Four grouped 3×3 kernels, mixed for each picture."""

    dynamic = True  # the paper's counts leave these out
    count = 4

    def __init__(self, channels: int, groups: int) -> None:
        super().__init__()
        self.groups = groups
        start = nn.Conv2d(channels, self.count * channels, 3, groups=groups)
        self.weight = nn.Parameter(start.weight.data * 2)
        self.bias = nn.Parameter(torch.zeros(self.count * channels))

    def dense(self) -> Tensor:
        return block_diagonal(self.weight.unflatten(0, (self.count, -1)), self.groups)

    def mixed(self, shares: Tensor) -> tuple[Tensor, Tensor]:
        """One picture's grouped kernel and bias, from its shares (4,)."""
        weight = (self.weight.unflatten(0, (self.count, -1)) * shares[:, None, None, None, None]).sum(0)
        return weight, (self.bias.view(self.count, -1) * shares[:, None]).sum(0)

    def forward(self, x: Tensor, shares: Tensor) -> Tensor:
        if self.literal:
            pairs = zip(x.split(1), shares, strict=True)
            return torch.cat(
                [F.conv2d(one, *self.mixed(s), padding=1, groups=self.groups) for one, s in pairs]
            )
        if self.training and x.is_cpu:
            weights = (shares @ self.dense().permute(0, 1, 3, 4, 2).flatten(1)).view(
                len(x), -1, 3, 3, x.shape[1]
            )
            kernels = zip(
                x.split(1), weights.movedim(4, 2), shares @ self.bias.view(self.count, -1), strict=True
            )
            return torch.cat([F.conv2d(*each, padding=1).movedim(1, 3) for each in kernels]).movedim(3, 1)
        # Mixing the four results is the same. It is four times the arithmetic, but no loop over the batch.
        results = F.conv2d(x, self.dense().flatten(0, 1), self.bias, padding=1).permute(0, 2, 3, 1)
        mixed = results.unflatten(3, (self.count, -1)) * shares.to(x.dtype)[:, None, None, :, None]
        return mixed.sum(3, dtype=x.dtype).permute(0, 3, 1, 2)


class DynamicConv(nn.Module):
    def __init__(self, channels: int, groups: int) -> None:
        super().__init__()
        self.kernels = DynamicKernels(channels, groups)
        hidden = channels // 4
        self.router = nn.Sequential(
            nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, self.kernels.count), nn.Softmax(1)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.kernels(x, self.router(x.mean((2, 3))))


class ChannelProcessing(nn.Module):
    """CPB."""

    def __init__(self, config: AdscpnConfig) -> None:
        super().__init__()
        c, self.act = config.channels, ACTIVATIONS[config.activation]
        self.expand, self.contract, self.local = conv(c, 2 * c, 1), conv(2 * c, c, 1), conv(c, c, 3)
        self.attention = ShuffleAttention(c)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.attention(self.local(self.contract(self.act(self.expand(x)))))


class FeatureExtraction(nn.Module):
    """FEB, equations 4 to 6."""

    def __init__(self, config: AdscpnConfig) -> None:
        super().__init__()
        c, groups, self.act = config.channels, config.groups, ACTIVATIONS[config.activation]
        sizes = [(1, 7), (7, 1), (1, 1)] if config.kernel == "parallel" else [(7, 7)]
        self.large = nn.ModuleList(Grouped(c, size, groups) for size in sizes)
        self.mix = Grouped(c, (1, 1), groups, bias=False)  # without a bias it folds into the 3×3 exactly
        self.local = DynamicConv(c, groups) if config.dynamic else Grouped(c, (3, 3), groups)
        self.out = Grouped(c, (1, 1), groups, shuffle=True)

    def forward(self, x: Tensor) -> Tensor:
        first, *others = (layer(x) for layer in self.large)
        return x + self.out(self.act(self.local(self.mix(self.act(sum(others, first))))))


class PointAttentionGroup(nn.Module):
    """PACG, equations 7 to 10."""

    def __init__(self, config: AdscpnConfig) -> None:
        super().__init__()
        c = config.channels
        self.first, self.second = conv(c, c, 3), conv(c, c, 3)
        self.gate = conv(c, c, 1) if config.point_attention else None

    def forward(self, x: Tensor) -> Tensor:
        x = self.second(F.relu(self.first(x)))
        return x if self.gate is None else x + x * torch.sigmoid(self.gate(x))


class SpatialAttention(nn.Module):
    """EESA, or the full ESA that it simplifies."""

    def __init__(self, config: AdscpnConfig) -> None:
        super().__init__()
        c, half, full = config.channels, config.channels // 2, config.esa == "full"
        self.reduce, self.stride = conv(c, half, 1), conv(half, half, 3, stride=2)
        self.coarse = nn.ModuleList(conv(half, half, 3) for _ in range(3 if full else 1))
        self.skip = conv(half, half, 1) if full else None
        self.restore = conv(half, c, 1)

    def forward(self, x: Tensor) -> Tensor:
        reduced = self.reduce(x)
        coarse = F.max_pool2d(self.stride(reduced), 7, 3, padding=3)
        for index, layer in enumerate(self.coarse):
            coarse = layer(F.relu(coarse) if index else coarse)
        skip = reduced if self.skip is None else self.skip(reduced)
        # By exactly the stride, and cropped, so that the grid does not move with the picture's size.
        spread = F.interpolate(coarse, scale_factor=ESA_STRIDE, mode="bilinear")
        return x * torch.sigmoid(self.restore(spread[..., : x.shape[2], : x.shape[3]] + skip))


class FeatureProcessing(nn.Module):
    """Equation 3."""

    def __init__(self, config: AdscpnConfig) -> None:
        super().__init__()
        self.cpb, self.feb = ChannelProcessing(config), FeatureExtraction(config)
        self.pacg, self.eesa = PointAttentionGroup(config), SpatialAttention(config)
        self.fuse = conv(config.channels, config.channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        processed = self.cpb(x)
        return x + self.eesa(self.fuse(processed + self.pacg(self.feb(processed))))


class Adscpn(Network):
    name = "adscpn"
    tail: LinearTail

    def __init__(self, scale: int, config: AdscpnConfig) -> None:
        super().__init__()
        self.scale, self.config, c = scale, config, config.channels
        self.head = conv(3, c, 3)
        self.blocks = nn.Sequential(*(FeatureProcessing(config) for _ in range(config.blocks)))
        self.close = conv(c, c, 3)
        upsampler = nn.Sequential()
        for step in [3] if scale == 3 else [2] * (scale.bit_length() - 1):
            upsampler.extend([conv(c, c * step**2, 3), nn.PixelShuffle(step)])
        self.tail = LinearTail(upsampler.append(zeroed(conv(c, 3, 3))), c, scale, reach=2)

    def detail(self, x: Tensor) -> Tensor:
        x = self.head(x)
        return self.tail(x + self.close(self.blocks(x)))

    def repeated(self) -> list[nn.Module]:
        return list(self.blocks)
