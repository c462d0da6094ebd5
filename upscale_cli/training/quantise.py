"""The int8 form of a trained `swift` or `photo`, fitted layer by layer on sample inputs.

Each layer is refitted by least squares, from the int8 activations that it will really get to the fp32
network's own outputs, so errors do not add up along the chain. Its weights are then rounded one input at a
time, each error being passed on to the weights still unrounded (GPTQ; Frantar et al., 2023).
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from upscale_cli.networks.chain import (
    PAIR_LIMIT,
    PIXEL_COPIES,
    SCALE_GRAIN,
    Chain,
    Int8Layer,
    bilinear_kernel,
    in_pixel_order,
)

RIDGE = 1e-4  # of the mean variance; holds each refitted layer near the trained one
LARGEST_BIAS = 700  # in steps; a seldom active channel would otherwise not be `Int8Layer.exact`


def _patches(x: Tensor) -> Tensor:
    """Padded (N, C, H, W) → (pixels, C * 9 + 1), the last column being the bias's 1."""
    return F.pad(F.unfold(x, 3).transpose(1, 2).flatten(0, 1), [0, 1], value=1)


def _step_sizes(activations: Tensor) -> Tensor:
    """Each channel's largest value, over 255. Clipping outliers costs more than it gains."""
    largest = activations.amax(0)
    return largest.clamp(min=1e-3 * float(largest.max()) + 1e-12) / 255


def _refit(patches: Tensor, target: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Weights with their bias as the last column, and the damped covariance of `patches`."""
    start = torch.cat([weight.flatten(1), bias[:, None]], 1)
    gram, pull = 0, 0
    for some, wanted in zip(patches.split(2**14), target.split(2**14), strict=True):
        gram, pull = gram + (some.T @ some).double(), pull + (some.T @ (wanted - some @ start.T)).double()
    assert isinstance(gram, Tensor) and isinstance(pull, Tensor)
    damping = torch.full_like(gram[0], RIDGE * float(gram.diagonal().mean()) + 1e-6)
    damping[-1] = 0
    gram += damping.diag()
    return start + torch.linalg.solve(gram, pull).T, gram


def _widest(kernel: Tensor) -> Tensor:
    """For each output, its largest weight or sum of a pair; see `Int8Layer.narrow`."""
    paired = 2 * (kernel.shape[1] // 2)
    sums = kernel[:, :paired:2] + kernel[:, 1::2]
    return torch.cat([kernel, sums], 1).flatten(1).abs().amax(1)


def _rounded(weights: Tensor, gram: Tensor) -> Tensor:
    """`weights` are in integer steps already. The bias comes last and is not limited."""
    weights, spill = weights.clone(), torch.linalg.cholesky(torch.linalg.inv(gram), upper=True)
    for column in range(weights.shape[1] - 1):
        whole = weights[:, column].round().clamp(-127, 127)
        if column // 9 % 2:  # the second input of a pair
            partner = weights[:, column - 9].round()
            whole = whole.clamp(-PAIR_LIMIT - partner, PAIR_LIMIT - partner)
        error = weights[:, column] - whole
        weights[:, column:] -= (error / spill[column, column])[:, None] * spill[column, column:]
    return weights.round()


def _on_grain(scale: Tensor) -> Tensor:
    return (scale / SCALE_GRAIN).ceil().clamp(min=1) * SCALE_GRAIN


def _over_copies(kernel: Tensor) -> Tensor:
    """Whole-number weights on the pixels, shared out exactly among their copies."""
    return torch.cat(
        [(kernel + copy).div(PIXEL_COPIES, rounding_mode="floor") for copy in range(PIXEL_COPIES)], 1
    )


def _layer(weight: Tensor, bias: Tensor, scale: Tensor) -> Int8Layer:
    limit = 2**30
    return Int8Layer(
        weight.char().cpu().numpy(),
        bias.clamp(-limit, limit).int().cpu().numpy(),
        scale.float().cpu().numpy(),
    )


@torch.no_grad()
def quantise(chain: Chain, scale: int, samples: np.ndarray) -> list[Int8Layer]:
    """`samples` are (N, H, W, 3) uint8."""
    head, *body = ([torch.from_numpy(part) for part in layer] for layer in chain.layers[:-1])
    pixels = F.pad(torch.from_numpy(samples).permute(0, 3, 1, 2).float(), [1] * 4, "replicate")

    def rows(x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(0, 2)

    def run(layer: Int8Layer, x: Tensor) -> Tensor:
        weight, bias, gain = (torch.from_numpy(part).float() for part in layer)
        return F.pad((F.conv2d(x, weight, bias) * gain[:, None, None]).round().clamp(0, 255), [1] * 4)

    # The first layer is only rounded, with its centre taps keeping each kernel's sum at exactly zero.
    exact = F.conv2d(pixels / 255, head[0], head[1]).relu()
    steps = _step_sizes(rows(exact))
    widest = _widest(head[0].repeat(1, PIXEL_COPIES, 1, 1))
    gain = _on_grain(widest / (124 * PIXEL_COPIES) / 255 / steps)
    unit = gain * 255 * steps
    kernel = (head[0] / unit[:, None, None, None]).round()
    kernel[..., 1, 1] -= kernel.sum((2, 3))
    layers = [_layer(_over_copies(kernel), (head[1] * 255 / unit).round(), gain)]
    x = run(layers[0], pixels.repeat(1, PIXEL_COPIES, 1, 1))

    for weight, bias in body:
        target = F.conv2d(exact, weight, bias, padding=1)
        fitted, gram = _refit(_patches(x), rows(target), weight * steps[:, None, None], bias)
        exact = target.relu()
        steps = _step_sizes(rows(exact)).maximum(fitted[:, -1].abs().float() / LARGEST_BIAS)
        gain = _on_grain(_widest(fitted[:, :-1].reshape(weight.shape)) / 126 / steps)
        whole = _rounded(fitted / (gain * steps)[:, None], gram)
        layers.append(_layer(whole[:, :-1].reshape(weight.shape), whole[:, -1], gain))
        x = run(layers[-1], x)

    # The last layer shares its scale with the bilinear weights, whose sum must stay exactly 1.
    weight, bias = (torch.from_numpy(part) * 255 for part in in_pixel_order(chain.layers[-1]))
    patches, start = _patches(x), weight * steps[:, None, None]
    target, bilinear = F.conv2d(exact, weight, bias, padding=1), torch.from_numpy(bilinear_kernel(scale))
    fitted, _ = _refit(patches, rows(target), start, bias)
    largest = _widest(fitted[:, :-1].reshape(weight.shape)).maximum(_widest(bilinear) / PIXEL_COPIES)
    divisor = (120 / largest).log2().floor().clamp(min=0).exp2().float()
    base = (bilinear * divisor[:, None, None, None]).round()
    base[..., 1, 1] += bilinear.sum((2, 3)).round() * divisor[:, None] - base.sum((2, 3))
    target += F.conv2d(pixels, bilinear - base / divisor[:, None, None, None])
    fitted, gram = _refit(patches, rows(target), start, bias)
    detail = _rounded(fitted * divisor[:, None], gram)[:, :-1].reshape(weight.shape)
    # Its bias cancels what a flat picture gives, so that flat areas keep their exact level.
    side = 2 * len(chain.layers) + 3
    flat = torch.zeros(1, 3 * PIXEL_COPIES, side, side)
    for layer in layers:
        flat = run(layer, flat)
    offset = F.conv2d(flat.double(), detail, padding=1)[0, :, side // 2, side // 2]
    return [*layers, _layer(torch.cat([detail, _over_copies(base)], 1), -offset, 1 / divisor)]
