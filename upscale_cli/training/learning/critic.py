"""The adversary of the perceptual stage: it learns to tell results from truths, patch by patch."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

WIDTHS = (64, 128, 256)  # at a half, a quarter and an eighth of the size
GAIN = 6  # detail is faint beside a picture's range


class Normalised(nn.Conv2d):
    """Each kernel has length one, which keeps the critic's gain bounded without any state."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        super().__init__(inputs, outputs, size, stride, (size - 1) // 2)

    def forward(self, x: Tensor, frozen: bool) -> Tensor:  # type: ignore[override]
        weight, bias = (p.detach() if frozen else p for p in self.parameters())
        weight = 1.35 * weight * weight.square().sum((1, 2, 3), keepdim=True).rsqrt()
        return F.conv2d(x, weight, bias, self.stride, self.padding)


class Critic(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        steps = list(zip((8, *WIDTHS), WIDTHS, strict=False))
        self.halving = nn.ModuleList(Normalised(before, width, 4, 2) for before, width in steps)
        self.inner = nn.ModuleList(Normalised(width, width, 3) for width in WIDTHS)
        self.verdicts = nn.ModuleList(Normalised(width, 8, 1) for width in WIDTHS)

    def forward(self, picture: Tensor, base: Tensor, real: bool, frozen: bool = False) -> Tensor:
        """How wrong it is to call `picture` `real`, or not. `base` is the input, plainly enlarged."""
        detail, base = GAIN * (picture - base), 2 * base - 1
        x = F.pad(torch.cat([detail, base], 1), [0, 0, 0, 0, 0, 2])  # a GPU wants channels in eights
        losses = []
        for halve, inner, verdict in zip(self.halving, self.inner, self.verdicts, strict=True):
            x = F.leaky_relu(inner(F.leaky_relu(halve(x, frozen), 0.2), frozen), 0.2)
            odds = verdict(x, frozen).float().mean(1)
            losses.append(F.softplus(-odds if real else odds).mean())
        return torch.stack(losses).mean()
