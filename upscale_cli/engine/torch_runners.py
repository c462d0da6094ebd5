"""Models run by torch: our folded networks, and community ones."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from upscale_cli.engine.allocator import keep_freed_memory
from upscale_cli.engine.fused import fused_ops
from upscale_cli.engine.runner import NotFinite, Runner
from upscale_cli.engine.tiles import Reach
from upscale_cli.images.picture import full_scale
from upscale_cli.networks.folded import Ops
from upscale_cli.networks.network import Network

if TYPE_CHECKING:
    from upscale_cli.networks.community import Foreign

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
CPU_BYTES = 76 * 2**20  # of one tile's live activations; smaller tiles lose more to halos than to the cache
TRITON_AFTER = 5e8  # input pixels; a job this long is likely to repay the seconds of compiling
LARGEST_AREA = 2**21  # fills any GPU, and keeps tensors under 2³¹ elements


class TorchRunner(Runner):
    def __init__(self, scale: int, device: torch.device, precision: str, width: int) -> None:
        """`width` is the number of channels alive at once."""
        self.scale, self.device, self.precision = scale, str(device), precision
        self._device, self._dtype = device, DTYPES[precision]
        if device.type == "cpu":
            keep_freed_memory()
        per_pixel = width * self._dtype.itemsize
        if device.type == "cuda":
            room = torch.cuda.mem_get_info(device)[0] // 2 // (per_pixel + 30 * scale**2)
        else:
            room = (CPU_BYTES if device.type == "cpu" else 8 * CPU_BYTES) // per_pixel
        self.area = max(64**2, min(LARGEST_AREA, room))

    def _enlarge(self, x: Tensor, kept: tuple[slice, slice], white: float, survey: Any) -> Tensor:
        """RGB 0-1 in fp32 → (N, H, W, 3) in fp32, 0 to `white`."""
        raise NotImplementedError

    @contextmanager
    def _working(self) -> Iterator[None]:
        exact = self._device.type == "cuda" and self._dtype == torch.float32
        try:
            with (
                torch.no_grad(),
                torch.backends.cudnn.flags(True, allow_tf32=False) if exact else nullcontext(),
            ):
                yield
        except RuntimeError as error:
            # Only CUDA's allocator has an exception type of its own.
            untyped = "can't allocate memory" in str(error) or "out of memory" in str(error)
            if untyped or isinstance(error, torch.OutOfMemoryError):
                raise MemoryError from None
            raise

    def _upload(self, tiles: np.ndarray) -> Tensor:
        x = torch.from_numpy(np.array(tiles, order="C")).to(self._device)
        return x.permute(0, 3, 1, 2).float() / full_scale(tiles.dtype)

    def run(self, tiles: np.ndarray, kept: tuple[slice, slice], out: np.ndarray, survey: Any) -> None:
        with self._working():
            y = self._enlarge(self._upload(tiles), kept, full_scale(out.dtype), survey)
            total, target = y.sum(), torch.from_numpy(out)
            if out.dtype.kind != "f":
                y = y.round_().clamp_(0, full_scale(out.dtype))
            target.copy_(y if y.is_cpu else y.to(target.dtype))
            if not total.isfinite():
                raise NotFinite

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        if self._device.type != "cuda":
            return np.empty(shape, dtype)
        with self._working():
            return torch.empty(shape, dtype=getattr(torch, dtype.name), pin_memory=True).numpy()

    def peak_memory(self) -> int | None:
        return torch.cuda.max_memory_allocated(self._device) if self._device.type == "cuda" else None

    def _kept(self, enlarged: Tensor, kept: tuple[slice, ...]) -> Tensor:
        """NCHW → NHWC, without the halo."""
        rows, columns = (slice(span.start * self.scale, span.stop * self.scale) for span in kept)
        return enlarged[..., rows, columns].permute(0, 2, 3, 1)


class NetworkRunner(TorchRunner):
    def __init__(self, network: Network, device: torch.device, precision: str) -> None:
        with torch.no_grad():
            self.folded = folded = network.fold(fused_ops(device, DTYPES[precision]))
        super().__init__(network.scale, device, precision, folded.width)
        self.reach, self.surveys = Reach(folded.halo, folded.align), folded.surveys
        self._network = network
        self._until_triton = TRITON_AFTER if (device.type, precision) == ("cuda", "fp16") else math.inf

    def use_triton(self) -> None:
        """Change to our own convolutions, if Triton can compile them here and they agree with cuDNN's."""
        self._until_triton = math.inf
        with suppress(Exception), torch.no_grad():
            from upscale_cli.engine.triton_conv import TritonConv

            folded = self._network.fold(Ops(self._device, self._dtype, TritonConv))
            trial = torch.randn(1, 3, 40, 52, device=self._device, dtype=self._dtype) / 16
            if torch.allclose(folded(trial), self.folded(trial), rtol=0, atol=1 / 255):
                self.folded = folded

    def _centred(self, x: Tensor) -> Tensor:
        return self._network.centred(x).to(self._dtype)

    def survey(self, patches: np.ndarray) -> Any:
        with self._working():
            return self.folded.survey(self._centred(self._upload(patches)))

    def _enlarge(self, x: Tensor, kept: tuple[slice, slice], white: float, survey: Any) -> Tensor:
        self._until_triton -= x[:, 0].numel()
        if self._until_triton < 0:
            self.use_triton()
        scale = self.scale
        detail = self.folded(self._centred(x), survey)[..., *kept]
        # Bilinear enlargement needs a halo of one pixel only.
        rows, columns = near = [slice(max(0, span.start - 1), span.stop + 1) for span in kept]
        inner = tuple(slice(k.start - n.start, k.stop - n.start) for k, n in zip(kept, near, strict=True))
        base = F.interpolate(x[..., rows, columns] * white, scale_factor=scale, mode="bilinear")
        y = self._kept(base, inner)
        shuffled = detail.unflatten(1, (3, scale, scale)).permute(0, 4, 2, 5, 3, 1)
        y.unflatten(2, (-1, scale)).unflatten(1, (-1, scale)).add_(shuffled, alpha=white)
        return y


class ForeignRunner(TorchRunner):
    def __init__(self, foreign: "Foreign", device: torch.device, precision: str) -> None:
        super().__init__(foreign.scale, device, precision, 192 if foreign.halo else 768)
        self.module = copy.deepcopy(foreign.module).to(device, self._dtype)
        for parameter in self.module.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
        self.reach = Reach(foreign.halo) if foreign.halo else Reach(16, align=8, feather=16)
        self.whole = foreign.whole

    def _enlarge(self, x: Tensor, kept: tuple[slice, slice], white: float, survey: Any) -> Tensor:
        return self._kept(self.module(x.to(self._dtype)), kept).float() * white
