"""The most that this CPU gives: a 64-channel 3×3 convolution in oneDNN, with its data in cache."""

import timeit
from collections.abc import Callable
from functools import partial

import torch

from upscale_cli.engine.devices import has_native_bf16
from upscale_cli.engine.fused import fastest_conv
from upscale_cli.engine.onnx_runner import X86
from upscale_cli.networks.graph import Kernel, Node

CHANNELS, SIDE = 64, 256


def ceilings() -> dict[str, float]:
    """MACs a second, in each precision that is native."""
    cpu, x = torch.device("cpu"), torch.rand(1, SIDE, SIDE, CHANNELS).permute(0, 3, 1, 2)
    weight, bias = torch.randn(CHANNELS, CHANNELS, 3, 3), torch.zeros(CHANNELS)

    def in_floats(dtype: torch.dtype) -> Callable[[], object]:
        node, values = Node("pixels", CHANNELS).conv(Kernel(weight.numpy(), bias.numpy())), x.to(dtype)
        layer = fastest_conv(values)(node, None, values)
        return lambda: layer(values)

    work = {"fp32": in_floats(torch.float32)}
    if has_native_bf16(cpu):
        work["bf16"] = in_floats(torch.bfloat16)
    if X86:
        scale, geometry = bias + 1e-3, ([1, 1], [1, 1], [1, 1], 1)
        packed = torch.ops.onednn.qconv_prepack((weight * 20).char(), scale, 1.0, 0, *geometry)
        given = (x * 255).byte(), 1.0, 0, packed, scale, torch.zeros(1, dtype=torch.long), bias, *geometry
        work["int8"] = partial(torch.ops.onednn.qconv_pointwise, *given, 1.0, 0, None, "none", [], "")
    return {
        name: weight.numel() * SIDE**2 / min(timeit.repeat(job, number=1, repeat=40))
        for name, job in work.items()
    }
