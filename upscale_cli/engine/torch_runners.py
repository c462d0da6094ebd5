"""Models run by torch: graphs, and community models."""

import copy
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from upscale_cli.engine.captured import Captured
from upscale_cli.engine.fused import Conv, WithoutTf32, fastest_conv
from upscale_cli.engine.host import keep_freed_memory
from upscale_cli.engine.runner import GraphRunner, NotFinite, Runner, out_of_memory
from upscale_cli.engine.tiles import Reach
from upscale_cli.engine.torch_graph import Program
from upscale_cli.engine.trials import TRIED_SIDE
from upscale_cli.images.picture import full_scale
from upscale_cli.networks.graph import Graph

if TYPE_CHECKING:
    from upscale_cli.networks.community import Foreign

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
CPU_BYTES = 76 * 2**20  # of one tile's live activations; smaller tiles lose more to halos than to the cache
MPS_BYTES = 2**30
TRITON_AFTER = 5e8  # input pixels; a job this long is likely to repay the seconds of compiling
LARGEST_AREA = 2**21  # fills any GPU, and keeps tensors under 2³¹ elements


def _unit(pixels: Tensor) -> Tensor:
    """(N, H, W, 3) of any depth → (N, 3, H, W) in fp32, 0 to 1."""
    return pixels.permute(0, 3, 1, 2).float() / (
        1 if pixels.is_floating_point() else 256**pixels.itemsize - 1
    )


def _rounded(y: Tensor, dtype: np.dtype) -> list[Tensor]:
    """The result, which a GPU converts before it travels, and its sum, which shows if it is all finite."""
    total = y.sum()
    if dtype.kind != "f":
        y = y.round_().clamp_(0, full_scale(dtype))
    return [y if y.is_cpu else y.to(getattr(torch, dtype.name)).contiguous(), total]


class TorchRunner(Runner):
    def _place(self, device: str, precision: str, width: int) -> None:
        """`width` is the number of channels alive at once."""
        self.device, self.precision = device, precision
        self._like = like = torch.empty(0, device=device, dtype=DTYPES[precision])
        self._lock, self.captured = threading.Lock(), Captured()
        each = width * like.itemsize
        if like.is_cuda:
            self._copying = torch.cuda.Stream(like.device)
            room = torch.cuda.mem_get_info(like.device)[0] // 2 // (each + 30 * self.scale**2)
        elif like.is_cpu:
            keep_freed_memory()
            room = max(CPU_BYTES // each, (12 * self.reach.halo) ** 2)
        else:
            room = MPS_BYTES // each
        self.area = max(64**2, min(LARGEST_AREA, room))

    def _enlarge(
        self, pixels: Tensor, kept: tuple[slice, slice], dtype: np.dtype, settled: Any
    ) -> list[Tensor]:
        """From (N, H, W, 3), what `_rounded` gives."""
        raise NotImplementedError

    @contextmanager
    def _working(self) -> Iterator[None]:
        with self._lock, torch.no_grad(), out_of_memory(), ExitStack() as more:
            if self._like.is_cuda:
                more.enter_context(torch.cuda.device(self._like.device))
                if self.precision == "fp32" and torch.version.cuda:
                    more.enter_context(WithoutTf32())
            try:
                yield
            except RuntimeError:
                self.captured.forget()  # their memory may be what was lacking
                raise

    def _upload(self, tiles: np.ndarray) -> Tensor:
        staged = torch.empty(
            tiles.shape, dtype=getattr(torch, tiles.dtype.name), pin_memory=self._like.is_cuda
        )
        staged.numpy()[:] = tiles
        return staged.to(self._like.device, non_blocking=self._like.is_cuda)

    def run(
        self, tiles: np.ndarray, kept: tuple[slice, slice], out: np.ndarray, settled: Any
    ) -> Callable[[], None] | None:
        with self._working():
            y, total = self._enlarge(self._upload(tiles), kept, out.dtype, settled)
            target, copied = torch.from_numpy(out), None
            if y.is_cuda and target.is_contiguous():  # the next tile is computed while this one comes back
                self._copying.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._copying):
                    for each in (y, total):
                        each.record_stream(self._copying)
                    target.copy_(y, non_blocking=True)
                    total, copied = total.to("cpu", non_blocking=True), self._copying.record_event()
            else:
                target.copy_(y)

        def wait() -> None:
            if copied:
                copied.synchronize()
            if not total.isfinite():
                raise NotFinite

        if copied:
            return wait
        wait()
        return None

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        if not self._like.is_cuda:
            return np.empty(shape, dtype)
        with out_of_memory():
            return torch.empty(shape, dtype=getattr(torch, dtype.name), pin_memory=True).numpy()

    def peak_memory(self) -> int | None:
        return torch.cuda.max_memory_allocated(self._like.device) if self._like.is_cuda else None

    def _kept(self, enlarged: Tensor, kept: tuple[slice, ...]) -> Tensor:
        """NCHW → NHWC, without the halo."""
        rows, columns = (slice(span.start * self.scale, span.stop * self.scale) for span in kept)
        return enlarged[..., rows, columns].permute(0, 2, 3, 1)


class TorchGraphRunner(GraphRunner, TorchRunner):
    def __init__(self, graph: Graph, device: str, precision: str) -> None:
        super().__init__(graph)
        self._place(device, precision, graph.width)
        with self._working():
            self.program = Program([graph.output], fastest_conv(self._like), self._like)
        self._loaded: Any = None
        self._until_triton = TRITON_AFTER if self._like.is_cuda and precision == "fp16" else math.inf

    def use_triton(self) -> None:
        """Change to our own convolutions, if Triton can compile them here and they agree with cuDNN's."""
        self._until_triton = math.inf
        with suppress(Exception), torch.no_grad():
            from upscale_cli.engine.triton_conv import TritonConv

            program = Program([self.graph.output], TritonConv, self._like)
            program.load(self._loaded or {})
            x = torch.linspace(0, 999, 3 * 40 * 52).sin().view(1, 3, 40, 52).to(self._like) / 16
            if torch.allclose(program(x)[0], self.program(x)[0], rtol=0, atol=1 / 255):
                self.captured.forget()
                self.program = program

    @cached_property
    def _surveyor(self) -> Program:
        return Program(self.graph.given, Conv, self._like.float(), pooled=True)

    def survey(self, patches: np.ndarray) -> list[np.ndarray]:
        def work(pixels: Tensor) -> list[Tensor]:
            return [torch.cat(self._surveyor(_unit(pixels) - self.graph.centre), 1)]

        with self._working():
            values = self.captured(work, self._upload(patches))[0].cpu().numpy().ravel()
        return np.split(values, np.cumsum([node.channels for node in self.graph.given])[:-1])

    def settle(self, values: Sequence[np.ndarray], area: int) -> Any:
        return self.graph.settle(values)

    def _enlarge(
        self, pixels: Tensor, kept: tuple[slice, slice], dtype: np.dtype, settled: Any
    ) -> list[Tensor]:
        if settled is not self._loaded:
            self.program.load(settled)
            self._loaded = settled
        self._until_triton -= pixels.numel() // 3
        if self._until_triton < 0:
            self.use_triton()
        scale, white = self.scale, full_scale(dtype)
        # The base needs a halo of one pixel only.
        near = [slice(max(0, span.start - 1), span.stop + 1) for span in kept]
        inner = tuple(slice(k.start - n.start, k.stop - n.start) for k, n in zip(kept, near, strict=True))

        def work(pixels: Tensor) -> list[Tensor]:
            x = _unit(pixels)
            detail = self.program((x - self.graph.centre).to(self._like.dtype))[0][..., *kept]
            y = self._kept(
                F.interpolate(x[..., near[0], near[1]] * white, scale_factor=scale, mode=self.graph.base),
                inner,
            )
            shuffled = detail.unflatten(1, (scale, scale, 3)).permute(0, 4, 1, 5, 2, 3)
            y.unflatten(2, (-1, scale)).unflatten(1, (-1, scale)).add_(shuffled, alpha=white)
            return _rounded(y, dtype)

        return self.captured(work, pixels, dtype, *((span.start, span.stop) for span in kept))


class ForeignRunner(TorchRunner):
    def __init__(self, foreign: "Foreign", device: str, precision: str) -> None:
        self.scale, self.whole = foreign.scale, foreign.whole
        self.reach = Reach(foreign.halo) if foreign.halo else Reach(16, align=8, feather=16)
        self.longest = None if precision == "fp32" or foreign.halo else TRIED_SIDE
        self._place(device, precision, foreign.width)
        with self._working():
            self.module = copy.deepcopy(foreign.module).to(device, self._like.dtype)
        for parameter in self.module.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)

    def _enlarge(
        self, pixels: Tensor, kept: tuple[slice, slice], dtype: np.dtype, settled: Any
    ) -> list[Tensor]:
        try:
            with out_of_memory():
                y = self._kept(self.module(_unit(pixels).to(self._like.dtype)), kept)
        except RuntimeError:
            if self.precision == "fp32":
                raise
            raise NotFinite from None  # at some sizes, an operator lacks 16 bits; the tile is redone in fp32
        return _rounded(y.float() * full_scale(dtype), dtype)
