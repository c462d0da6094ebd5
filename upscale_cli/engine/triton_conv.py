"""A channels-last convolution for NVIDIA GPUs that does all that follows it before writing its result.

These networks are narrow, so a GPU is bound by memory traffic, and each pass saved is time saved.
"""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from upscale_cli.engine.fused import CudnnConv
from upscale_cli.networks.graph import LEAK, Node

PIXELS, WARPS, STAGES = 128, 4, 3  # for each program


@triton.jit(do_not_specialize=["total", "height", "width"])
def _convolve(  # type: ignore[no-untyped-def]
    x, weight, bias, add, times, plus, out, total, height, width,
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    ACT: tl.constexpr, LEAK: tl.constexpr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr,
):  # fmt: skip
    pixel = tl.program_id(0) * M + tl.arange(0, M)
    row, column = pixel // width % height, pixel % width
    n, k = tl.arange(0, N), tl.arange(0, K)
    chunks: tl.constexpr = (INPUTS + K - 1) // K
    y = tl.zeros((M, N), tl.float32)
    for step in range(ROWS * COLUMNS * chunks):
        tap, channel = step // chunks, step % chunks * K + k
        down, across = tap // COLUMNS - ROWS // 2, tap % COLUMNS - COLUMNS // 2
        inside = (
            (row + down >= 0) & (row + down < height) & (column + across >= 0) & (column + across < width)
        )
        source = (pixel + down * width + across)[:, None] * INPUTS + channel[None, :]
        values = tl.load(x + source, (inside & (pixel < total))[:, None] & (channel < INPUTS)[None, :], 0.0)
        y = tl.dot(values, tl.load(weight + (step * K + k)[:, None] * N + n[None, :]), y)

    place = pixel[:, None] * OUTPUTS + n[None, :]
    real = (pixel < total)[:, None] & (n < OUTPUTS)[None, :]
    y += tl.load(bias + n, n < OUTPUTS)[None, :]
    if add is not None:
        y += tl.load(add + place, real)
    if ACT == "relu":
        y = tl.where(y < 0, 0.0, y)  # keeps a NaN, which the engine must see
    elif ACT == "leaky":
        y = tl.where(y < 0, y * LEAK, y)
    elif ACT == "gelu":
        y *= 0.5 + 0.5 * tl.erf(y * 0.7071067811865476)
    elif ACT == "silu":
        y *= tl.sigmoid(y)
    elif ACT == "sigmoid":
        y = tl.sigmoid(y)
    if times is not None:
        y = y * tl.load(times + place, real) + tl.load(plus + place, real)
    tl.store(out + place, y, real)


class TritonConv(CudnnConv):
    def __init__(self, node: Node, act: str | None, like: Tensor) -> None:
        super().__init__(node, act, like)
        outputs, inputs, rows, columns = self.weight.shape
        self.fits = (
            node.args == (1, rows // 2, columns // 2)
            and rows * columns % 2 == 1
            and inputs % 8 == 0
            and outputs <= 256
        )
        self.n, self.k = max(16, triton.next_power_of_2(outputs)), 16 if 0 < inputs % 32 <= 16 else 32
        self.packed = self._packed().contiguous()

    def _packed(self) -> Tensor:
        outputs, inputs = self.weight.shape[:2]
        return torch.nn.functional.pad(
            self.weight.permute(2, 3, 1, 0), [0, self.n - outputs, 0, -inputs % self.k]
        )

    def load(self, bias: np.ndarray, weight: np.ndarray | None) -> None:
        super().load(bias, weight)
        if weight is not None:
            self.packed.copy_(self._packed())

    def _gated(self, x: Tensor, add: Tensor | None, times: Tensor | None, plus: Tensor | None) -> Tensor:
        if not self.fits:
            return super()._gated(x, add, times, plus)
        (count, _, height, width), (outputs, inputs, rows, columns) = x.shape, self.weight.shape
        extras = [
            other if other is None else other.permute(0, 2, 3, 1).contiguous() for other in (add, times, plus)
        ]
        x = x.permute(0, 2, 3, 1).contiguous()
        out, total = x.new_empty(count, height, width, outputs), count * height * width
        with torch.cuda.device_of(x):
            _convolve[(triton.cdiv(total, PIXELS),)](
                x, self.packed, self.bias, *extras, out, total, height, width,
                inputs, outputs, rows, columns, self.act, LEAK, PIXELS, self.n, self.k,
                num_warps=WARPS, num_stages=STAGES,
            )  # fmt: skip
        return out.permute(0, 3, 1, 2)
