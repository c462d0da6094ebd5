"""ADSCPN for inference. With its whole-picture statistics held fixed, it is local and tiles."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from upscale_cli.networks import adscpn
from upscale_cli.networks.folded import Conv, Folded, Gated, Ops

# In theory a pixel's reach is about 150, but the shipped weights use far less: see docs/architecture.md.
HALO = 24


@dataclass(frozen=True)
class Fixed:
    """What one block derives from the picture's statistics."""

    attention: Conv
    local: Conv


def _summed(layers: list[Any]) -> tuple[Tensor, Tensor]:
    """Parallel grouped convolutions as one. The first has the largest kernel."""
    kernels = [(layer.weight, layer.bias) for layer in layers]
    height, width = kernels[0][0].shape[2:]
    padded = [
        F.pad(w, [(width - w.shape[3]) // 2] * 2 + [(height - w.shape[2]) // 2] * 2) for w, _ in kernels
    ]
    return torch.stack(padded).sum(0), torch.stack([bias for _, bias in kernels]).sum(0)


class FoldedBlock:
    def __init__(self, block: Any, activation: str, ops: Ops) -> None:
        def plain(layer: nn.Conv2d, act: str | None = None) -> Conv:
            return ops.conv(layer.weight, layer.bias, act, layer.stride[0])

        self.block, self.ops, self.activation = block, ops, activation
        cpb, feb, pacg, eesa = block.cpb, block.feb, block.pacg, block.eesa
        self.expand, self.contract, self.local = (
            plain(cpb.expand, activation),
            plain(cpb.contract),
            plain(cpb.local),
        )
        across, *others = feb.large
        self.large = self._grouped(*_summed([across, *others[1:]]), activation)
        self.down = self._grouped(others[0].weight, others[0].bias) if others else None
        self.out = ops.conv(*feb.out.dense())
        self.first, self.second, self.fuse = plain(pacg.first, "relu"), plain(pacg.second), plain(block.fuse)
        self.gate = pacg.gate and plain(pacg.gate, "sigmoid")
        self.reduce, self.stride = plain(eesa.reduce), plain(eesa.stride)
        self.coarse = [plain(layer, None if layer is eesa.coarse[-1] else "relu") for layer in eesa.coarse]
        self.skip, self.restore = eesa.skip and plain(eesa.skip), plain(eesa.restore, "sigmoid")

    def _grouped(self, weight: Tensor, bias: Tensor, act: str | None = None) -> Conv:
        groups = self.block.feb.mix.groups
        if self.ops.pads_kernels:
            return self.ops.conv(adscpn.block_diagonal(weight, groups), bias, act)
        return self.ops.conv(weight, bias, act, groups=groups)

    def _fix_attention(self, x: Tensor) -> Conv:
        variance, mean = torch.var_mean(x.float(), (0, 2, 3), correction=0, keepdim=True)
        a, b = self.block.cpb.attention.gate(mean.cpu(), variance.cpu())
        return self.ops.conv(a.flatten().diag()[..., None, None], b.flatten(), "sigmoid")

    def _fix_local(self, x: Tensor) -> Conv:
        """The 1×1 and this picture's dynamic kernel, as one 3×3."""
        feb = self.block.feb
        mix = feb.mix.weight.flatten(1).unflatten(0, (feb.mix.groups, -1))
        if isinstance(feb.local, adscpn.DynamicConv):
            mean = x.mean((0, 2, 3), dtype=torch.float32).cpu()
            mixed_mean = (mix @ mean.view(len(mix), -1, 1)).view(1, -1)
            weight, bias = feb.local.kernels.mixed(feb.local.router(mixed_mean)[0])
        else:
            weight, bias = feb.local.weight, feb.local.bias
        weight = torch.einsum("gomhw,gmi->goihw", weight.unflatten(0, (len(mix), -1)), mix)
        return self._grouped(weight.flatten(0, 1), bias, self.activation)

    def __call__(self, x: Tensor, fixed: Fixed | None) -> tuple[Tensor, Fixed]:
        y = self.local(self.contract(self.expand(x)))
        attention = fixed.attention if fixed else self._fix_attention(y)
        processed = attention(y, gated=Gated(y, x))

        y = self.large(processed, self.down(processed) if self.down else None)
        fixed = fixed or Fixed(attention, self._fix_local(y))
        y = self.second(self.first(self.out(fixed.local(y), processed)))
        processed += y
        y = self.fuse(self.gate(y, gated=Gated(y, processed)) if self.gate else processed)

        reduced = self.reduce(y)
        coarse = adscpn.esa_pool(self.stride(reduced))
        for layer in self.coarse:
            coarse = layer(coarse)
        skip = self.skip(reduced) if self.skip else reduced
        return self.restore(skip.add_(adscpn.esa_enlarge(coarse, y)), gated=Gated(y, x)), fixed


class FoldedAdscpn(Folded):
    halo, align, surveys = HALO, adscpn.ESA_STRIDE, True

    def __init__(self, network: adscpn.Adscpn, ops: Ops) -> None:
        self.head = ops.conv(network.head.weight, network.head.bias)
        self.blocks = [FoldedBlock(block, network.config.activation, ops) for block in network.blocks]
        self.close = ops.conv(network.close.weight, network.close.bias)
        self.tail = ops.conv(*network.tail.kernel())
        self.width = 6 * network.config.channels

    def survey(self, patches: Tensor) -> list[Fixed]:
        x, survey = self.head(patches), []
        for block in self.blocks:
            x, fixed = block(x, None)
            survey.append(fixed)
        return survey

    def __call__(self, x: Tensor, survey: list[Fixed] | None = None) -> Tensor:
        """Without a survey, the statistics are those of `x`, pooled over its batch."""
        x = shallow = self.head(x)
        for index, block in enumerate(self.blocks):
            x, _ = block(x, survey[index] if survey else None)
        return self.tail(self.close(x, shallow))
