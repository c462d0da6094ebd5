"""The one upscaler behind every command: pictures of any size, in tiles, out in bands of rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from upscale_cli.engine.runner import NotFinite, Runner
from upscale_cli.engine.tiles import Span, survey_corners, tile_shape
from upscale_cli.errors import SrupError
from upscale_cli.images.picture import round_to
from upscale_cli.images.pixels.bands import gather
from upscale_cli.options import Treatment

PLAIN = Treatment()
BAND_BYTES = 64 * 2**20
SHORTEST_BAND = 48  # input rows; below this, halos would cost more than the memory saved
SMALLEST_AREA = 16**2
SURVEY_PATCH = 48
SURVEYED_WHOLE = 12 * SURVEY_PATCH**2  # pixels


def _turned(stack: np.ndarray, turn: int) -> np.ndarray:
    """One of the eight flips and turns of (N, H, W, C)."""
    stack = stack[:, :: -1 if turn & 1 else 1, :: -1 if turn & 2 else 1]
    return stack.swapaxes(1, 2) if turn & 4 else stack


def _turned_back(stack: np.ndarray, turn: int) -> np.ndarray:
    return _turned(_turned(stack, turn & 4), turn & 3)


def _blend(old: np.ndarray, new: np.ndarray, axis: int) -> None:
    """Fade the start of `new` in from `old`, along `axis`."""
    old, new = old.swapaxes(axis, 3), new.swapaxes(axis, 3)[..., : old.shape[axis]]
    share = (np.arange(old.shape[3], dtype=np.float32) + 0.5) / old.shape[3]
    new[:] = round_to(old * (1 - share) + new * share, new.dtype)


def _as_rgb(stack: np.ndarray) -> np.ndarray:
    stack = stack.repeat(3, 3) if stack.shape[3] == 1 else stack
    # A float picture may hold NaN or infinity, which a network would smear over its whole reach.
    return np.nan_to_num(stack, posinf=1, neginf=0) if stack.dtype.kind == "f" else stack


@dataclass
class _Task:
    """One call's pictures, and all that is learned about them."""

    stack: np.ndarray
    dtype: np.dtype
    wrap: bool
    tta: bool
    runner: Runner
    surveys: dict[tuple[Runner, int], Any] = field(default_factory=dict)


class Tiler:
    """Pixels are (H, W, 3) or (H, W, 1), of uint8, uint16 or float32. Safe to call from several threads."""

    def __init__(self, runner: Runner, exact: Callable[[], Runner], tile: int | None = None) -> None:
        """`exact` makes the same model's fp32 runner."""
        self._runner, self._tile = runner, tile
        self._exact = (lambda: runner) if runner.precision == "fp32" else cache(exact)
        self._thrift = 1  # grows each time that memory runs out
        self.scale, self.device, self.precision = runner.scale, runner.device, runner.precision

    def peak_memory(self) -> int | None:
        return self._runner.peak_memory()

    def precision_for(self, dtype: DTypeLike, area: int = 0) -> str:
        """8-bit arithmetic is for 8-bit pictures only."""
        return "fp32" if self.precision == "int8" and np.dtype(dtype) != np.uint8 else self.precision

    def estimate(self, pixels: np.ndarray) -> tuple[float, float] | None:
        """The picture's noise and softness, for a model that takes levels."""
        return None

    def bands(
        self, pixels: np.ndarray, treatment: Treatment = PLAIN, dtype: DTypeLike | None = None
    ) -> Iterator[np.ndarray]:
        """Full-width bands of the result, from the top."""
        return (band[0] for band in self._bands(self._task(pixels[None], treatment, dtype)))

    def upscale(
        self, pixels: np.ndarray, treatment: Treatment = PLAIN, dtype: DTypeLike | None = None
    ) -> np.ndarray:
        return self._joined(self._task(pixels[None], treatment, dtype))[0]

    def upscale_many(
        self, stack: np.ndarray, treatment: Treatment = PLAIN, dtype: DTypeLike | None = None
    ) -> np.ndarray:
        """(N, H, W, C): as many at a time as fit in a tile, unless each needs its own statistics."""
        margin = 2 * self._runner.reach.halo * treatment.wrap
        area = (stack.shape[1] + margin) * (stack.shape[2] + margin)
        count = 1 if self._runner.surveys else max(1, self._runner.area // self._thrift // area)
        groups = [stack[first : first + count] for first in range(0, len(stack), count)]
        results = [self._joined(self._task(group, treatment, dtype)) for group in groups]
        return results[0] if len(results) == 1 else np.concatenate(results)

    def _task(self, stack: np.ndarray, treatment: Treatment, dtype: DTypeLike | None) -> _Task:
        dtype = np.dtype(dtype or stack.dtype)
        usual = self.precision_for(stack.dtype) == self.precision_for(dtype) == self.precision
        return _Task(stack, dtype, treatment.wrap, treatment.tta, self._runner if usual else self._exact())

    def _joined(self, task: _Task) -> np.ndarray:
        rows_first = (band.swapaxes(0, 1) for band in self._bands(task))
        return np.ascontiguousarray(gather(rows_first, task.stack.shape[1] * self.scale).swapaxes(0, 1))

    def _tile_shape(self, task: _Task) -> tuple[int, int]:
        count, height, width, _ = task.stack.shape
        if task.runner.whole:
            return height, width
        if self._tile:
            return (max(1, int(self._tile / self._thrift**0.5)),) * 2
        row_bytes = count * width * self.scale**2 * 3 * task.dtype.itemsize
        tallest = max(SHORTEST_BAND, BAND_BYTES // row_bytes) // self._thrift
        return tile_shape(height, width, task.runner.area // self._thrift // count, tallest)

    def _bands(self, task: _Task) -> Iterator[np.ndarray]:
        height, reach, top, overlap = task.stack.shape[1], task.runner.reach, 0, None
        while top < height:
            tallest, widest = self._tile_shape(task)
            rows = reach.span(top, height, tallest, task.wrap)
            try:
                band = self._band(task, rows, widest)
            except MemoryError:
                if task.runner.whole or tallest * widest <= SMALLEST_AREA:
                    raise SrupError(
                        f"{self.device} has too little free memory, even for small tiles"
                    ) from None
                self._thrift *= 2
                continue
            if overlap is not None:
                _blend(overlap, band, 1)
            top = reach.following(rows, height)
            band, rest = np.split(band, [(top - rows.start) * self.scale], 1)
            overlap = rest if rest.size else None
            yield band if task.stack.shape[3] == 3 else np.ascontiguousarray(band[..., 1:2])

    def _band(self, task: _Task, rows: Span, widest: int) -> np.ndarray:
        (count, height, width, _), reach, scale = task.stack.shape, task.runner.reach, self.scale
        band = task.runner.empty((count, (rows.stop - rows.start) * scale, width * scale, 3), task.dtype)
        left = filled = 0
        while left < width:
            columns = reach.span(left, width, widest, task.wrap)
            down, across = (slice(span.read_start, span.read_stop) for span in (rows, columns))
            if task.wrap:
                tiles = task.stack[:, (np.r_[down] % height)[:, None], np.r_[across] % width]
            else:
                tiles = task.stack[:, down, across]
            out = band[:, :, left * scale : columns.stop * scale]
            overlap = out[:, :, : (filled - left) * scale].copy()
            self._tile_into(out, task, _as_rgb(tiles), (rows.kept, columns.kept))
            if overlap.size:
                _blend(overlap, out, 2)
            left, filled = reach.following(columns, width), columns.stop
        return band

    def _tile_into(self, out: np.ndarray, task: _Task, tiles: np.ndarray, kept: tuple[slice, slice]) -> None:
        if not task.tta:
            return self._run(out, task, tiles, kept, 0)
        total = np.zeros(out.shape, np.float32)
        for turn in range(8):
            spans = [
                slice(length - span.stop, length - span.start) if turn & bit else span
                for span, length, bit in zip(kept, tiles.shape[1:], (1, 2), strict=False)
            ]
            result = task.runner.empty(_turned(out, turn).shape, out.dtype)
            self._run(result, task, _turned(tiles, turn), (spans[turn // 4], spans[1 - turn // 4]), turn)
            total += _turned_back(result, turn)
        out[:] = round_to(total / 8, out.dtype)

    def _run(
        self, out: np.ndarray, task: _Task, tiles: np.ndarray, kept: tuple[slice, slice], turn: int
    ) -> None:
        # A tile that is all of a small picture is its own survey.
        own = not task.wrap and tiles[0, ..., 0].size == task.stack[0, ..., 0].size <= SURVEYED_WHOLE
        for make_runner in (lambda: task.runner, self._exact):
            runner = make_runner()
            try:
                return runner.run(tiles, kept, out, None if own else self._survey(task, runner, turn))
            except NotFinite:
                continue
        raise SrupError("the model gave NaN or infinity, in fp32 too")

    def _survey(self, task: _Task, runner: Runner, turn: int) -> Any:
        """The same sample whatever the tiles, which is why their size does not show."""
        if runner.surveys and (runner, turn) not in task.surveys:
            patches, side = _turned(task.stack, turn), SURVEY_PATCH
            _, height, width, _ = patches.shape
            if height * width > SURVEYED_WHOLE:
                corners = survey_corners(height, width, side)
                patches = np.concatenate([patches[:, y : y + side, x : x + side] for y, x in corners])
            task.surveys[runner, turn] = runner.survey(_as_rgb(patches))
        return task.surveys.get((runner, turn))
