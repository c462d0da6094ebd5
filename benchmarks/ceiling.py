"""The most that this CPU gives: a 64-channel 3×3 convolution in oneDNN, with its data in cache."""

import timeit
from collections.abc import Callable
from functools import partial

import torch

from upscale_cli.engine.chain_runners import X86
from upscale_cli.engine.devices import has_native_bf16
from upscale_cli.engine.fused import fused_ops
from upscale_cli.engine.onednn_int8 import OneDnnInt8
from upscale_cli.networks.chain import Int8Layer

CHANNELS, SIDE = 64, 256


def ceilings() -> dict[str, float]:
    """MACs a second, in each precision that is native."""
    cpu, x = torch.device("cpu"), torch.rand(1, SIDE, SIDE, CHANNELS).permute(0, 3, 1, 2)
    weight, bias = torch.randn(CHANNELS, CHANNELS, 3, 3), torch.zeros(CHANNELS)

    def in_floats(dtype: torch.dtype) -> Callable[[], object]:
        layer, values = fused_ops(cpu, dtype).conv(weight, bias), x.to(dtype)
        return lambda: layer(values)

    work = {"fp32": in_floats(torch.float32)}
    if has_native_bf16(cpu):
        work["bf16"] = in_floats(torch.bfloat16)
    if X86:
        parts = (weight * 20).char(), bias.int(), bias + 1e-3
        work["int8"] = partial(OneDnnInt8(Int8Layer(*(part.numpy() for part in parts)), 1), (x * 255).byte())
    return {
        name: weight.numel() * SIDE**2 / min(timeit.repeat(job, number=1, repeat=40))
        for name, job in work.items()
    }
