"""What every network of ours is: a predictor of the detail that bilinear enlargement misses."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from upscale_cli.networks.graph import LEAK, Graph
from upscale_cli.networks.lowering import SMALLEST, lower

CENTRE = 0.5  # taken off the input, so that zero padding is mid-grey
ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "relu": F.relu,
    "gelu": F.gelu,
    "silu": F.silu,
    "sigmoid": torch.sigmoid,
    "leaky": lambda x: F.leaky_relu(x, LEAK),
}


class Network(nn.Module):
    """The training form. `graph` gives the faster, equal form that the engine runs."""

    name: ClassVar[str]
    config: Any  # a frozen dataclass of the network's options
    smallest, multiple = SMALLEST, 1  # a picture is padded with its edge to such a size
    scale: int
    tail: nn.Module  # the only layers whose shapes depend on the scale

    def centred(self, x: Tensor) -> Tensor:
        """RGB 0-1 as `detail` takes it. A tiny picture grows downwards and to the right."""
        below, beside = (
            max(0, self.smallest - side) + -max(side, self.smallest) % self.multiple for side in x.shape[2:]
        )
        return F.pad(x, [0, beside, 0, below], "replicate") - CENTRE

    def detail(self, x: Tensor) -> Tensor:
        """(N, 3, H, W), centred → (N, 3 * scale², H, W), before the pixel shuffle."""
        raise NotImplementedError

    def graph(self) -> Graph:
        tensors = {name: value.cpu().numpy() for name, value in self.state_dict().items()}
        return lower(self.name, self.scale, asdict(self.config), tensors)

    def repeated(self) -> list[nn.Module]:
        """The blocks worth compiling for training. Equal ones share one compilation."""
        raise NotImplementedError

    def forward(self, x: Tensor, *told: Tensor) -> Tensor:
        """RGB 0-1, (N, 3, H, W) → (N, 3, H * scale, W * scale). The sum is fp32 under autocast too."""
        base = F.interpolate(x, scale_factor=self.scale, mode="bilinear")
        detail = self.detail(self.centred(x), *told)[..., : x.shape[2], : x.shape[3]]
        return base + F.pixel_shuffle(detail, self.scale)

    def as_drawn(self) -> Self:
        """Run every layer as the paper draws it, with no shortcuts: slow, but what is counted."""
        for module in self.modules():
            if isinstance(module, Shortcut):
                module.literal = True
        return self


class Shortcut(nn.Module):
    """A layer that has a faster way to its result than the way it is drawn."""

    literal = False


class LinearTail(Shortcut):
    """An upsampler without activations, which is therefore one convolution at input resolution.

    Its parameters are those drawn. Each call measures their impulse response and convolves with that, in
    training too. The drawn form differs within `reach` of the border, where it pads between its layers.
    """

    def __init__(self, layers: nn.Module, channels: int, scale: int, reach: int) -> None:
        super().__init__()
        self.layers, self.channels, self.scale, self.reach = layers, channels, scale, reach

    def kernel(self) -> tuple[Tensor, Tensor]:
        device, reach = next(self.parameters()).device, self.reach
        # One impulse for each channel, then a blank that measures the bias.
        impulses = torch.eye(self.channels + 1, self.channels, device=device)[..., None, None]
        with torch.autocast(device.type, enabled=False):
            response = F.pixel_unshuffle(self.layers(F.pad(impulses, [reach] * 4)), self.scale)
        blank = response[-1]
        return (response[:-1] - blank).transpose(0, 1).flip(2, 3), blank[:, reach, reach]

    def forward(self, x: Tensor) -> Tensor:
        if self.literal:
            return F.pixel_unshuffle(self.layers(x), self.scale)
        return F.conv2d(x, *self.kernel(), padding=self.reach)


def attend(projected: Tensor, side: int) -> Tensor:
    """Self attention within square windows, from the queries, keys and values, concatenated."""
    n, c, h, w = projected.shape
    grid = projected.reshape(n, 3, c // 3, h // side, side, w // side, side)
    mixed = F.scaled_dot_product_attention(
        *grid.permute(1, 0, 3, 5, 4, 6, 2).reshape(3, n, -1, side**2, c // 3)
    )
    return (
        mixed.reshape(n, h // side, w // side, side, side, -1).permute(0, 5, 1, 3, 2, 4).reshape(n, -1, h, w)
    )


def conv(inputs: int, outputs: int, size: int, **options: Any) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, padding=size // 2, **options)


def zeroed(layer: nn.Conv2d) -> nn.Conv2d:
    """A last layer that starts the network off as plain bilinear enlargement."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
