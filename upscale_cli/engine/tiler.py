"""The one tiler behind every command: pictures of any size, in tiles, out in bands of rows."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from upscale_cli.engine.choice import Work
from upscale_cli.engine.interpolation import Nearest
from upscale_cli.engine.runner import NotFinite, Runner
from upscale_cli.engine.tiles import Reach, Span, survey_corners, tile_shape
from upscale_cli.errors import SrupError
from upscale_cli.images.picture import round_to
from upscale_cli.images.pixels.bands import gather
from upscale_cli.options import Treatment

PLAIN = Treatment()
BAND_BYTES = 64 * 2**20
SHORTEST_BAND = 48  # input rows; below this, halos would cost more than the memory saved
SMALLEST_AREA = 16**2
THIN = 64  # times longer than wide
# The side of a survey's patches, and the fewest of them. A picture of no more than their area is read whole.
PATCHES, LEVEL_PATCHES = (32, 12), (48, 48)

Wait = Callable[[], None]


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


def _sample(stack: np.ndarray, side: int, least: int) -> np.ndarray:
    """Of one picture: the same patches whatever the tiles, which is why their size does not show."""
    _, height, width, _ = stack.shape
    if height * width > least * side**2:
        corners = survey_corners(height, width, side, least)
        stack = np.concatenate([stack[:, y : y + side, x : x + side] for y, x in corners])
    return _as_rgb(stack)


@dataclass
class _Task:
    """One call's pictures, and all that is learned about them."""

    stack: np.ndarray
    dtype: np.dtype
    treatment: Treatment
    runner: Runner
    thrift: int = 1  # grows each time that memory runs out
    settled: dict[tuple[Runner, int], Any] = field(default_factory=dict)

    def reach(self, axis: int) -> Reach:
        """Across a thin strip that wraps, a whole halo of its copies would be most of the work."""
        reach, length = self.runner.reach, self.stack.shape[axis]
        thin = self.treatment.wrap and THIN * length < self.stack.shape[3 - axis]
        return replace(reach, halo=min(reach.halo, 2 * (length - 1))) if thin else reach


class Tiler:
    """Pixels are (H, W, 3) or (H, W, 1), of uint8, uint16 or float32. Safe to call from several threads."""

    def __init__(
        self, runners: Callable[[Work], Runner], tile: int | None = None, large: float = math.inf
    ) -> None:
        """`large` is the area from which a picture is `Work.LARGE`."""
        self._runners, self._tile, self._large = runners, tile, large
        runner = runners(Work.USUAL)
        self.scale, self.device, self.precision = runner.scale, runner.device, runner.precision

    @classmethod
    def of(cls, runner: Runner, tile: int | None = None) -> Self:
        """With one runner for all work."""
        return cls(lambda _: runner, tile)

    def peak_memory(self) -> int | None:
        return self._runners(Work.USUAL).peak_memory()

    def _runner(self, area: int, *dtypes: DTypeLike) -> Runner:
        deep = any(np.dtype(dtype) != np.uint8 for dtype in dtypes)
        return self._runners(Work.DEEP if deep else Work.LARGE if area >= self._large else Work.USUAL)

    def precision_for(self, dtype: DTypeLike, area: int = 0) -> str:
        """For a picture of that type, and of that many pixels."""
        return self._runner(area, dtype).precision

    def estimate(self, pixels: np.ndarray) -> tuple[float, float] | None:
        """The picture's noise and softness, for a model that takes levels."""
        runner = self._runners(Work.USUAL)
        if not runner.levels:
            return None
        noise, softness = np.nan_to_num(runner.survey(_sample(pixels[None], *LEVEL_PATCHES))[0])
        return round(float(noise), 2), round(float(softness), 2)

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
        runner = self._runner(stack[0, ..., 0].size, stack.dtype, dtype or stack.dtype)
        margin = 2 * runner.reach.halo * treatment.wrap
        alike = not runner.surveys or (runner.levels and None not in (treatment.denoise, treatment.sharpen))
        count = max(1, runner.area // ((stack.shape[1] + margin) * (stack.shape[2] + margin))) if alike else 1
        groups = [stack[first : first + count] for first in range(0, len(stack), count)]
        results = [self._joined(self._task(group, treatment, dtype)) for group in groups]
        return results[0] if len(results) == 1 else np.concatenate(results)

    def _task(self, stack: np.ndarray, treatment: Treatment, dtype: DTypeLike | None) -> _Task:
        dtype = np.dtype(dtype or stack.dtype)
        runner, colour = self._runner(stack[0, ..., 0].size, stack.dtype, dtype), stack[:, :1, :1]
        if runner.levels and all((part == colour).all() for part in (stack[:, :1], stack)):
            runner = Nearest(self.scale)  # along a flat picture's edges, the network would only come close
        return _Task(stack, dtype, treatment, runner)

    def _joined(self, task: _Task) -> np.ndarray:
        rows_first = (band.swapaxes(0, 1) for band in self._bands(task))
        return np.ascontiguousarray(gather(rows_first, task.stack.shape[1] * self.scale).swapaxes(0, 1))

    def _tile_shape(self, task: _Task) -> tuple[int, int]:
        (count, height, width, _), runner = task.stack.shape, task.runner
        if runner.whole:
            return height, width
        if self._tile:
            return (max(1, int(self._tile / task.thrift**0.5)),) * 2
        row_bytes = count * width * self.scale**2 * 3 * task.dtype.itemsize
        tallest = max(SHORTEST_BAND, BAND_BYTES // row_bytes) // task.thrift
        rows, columns = tile_shape(height, width, runner.area // task.thrift // count, tallest)
        return min(rows, runner.longest or rows), min(columns, runner.longest or columns)

    def _bands(self, task: _Task) -> Iterator[np.ndarray]:
        """A GPU is given its next band before the last one is waited for."""
        height, reach, top, overlap = task.stack.shape[1], task.reach(1), 0, None
        travelling: list[tuple[np.ndarray, list[Wait]]] = []
        while top < height:
            tallest, widest = self._tile_shape(task)
            rows = reach.span(top, height, tallest, task.treatment.wrap)
            try:
                band, waits = self._band(task, rows, widest)
            except MemoryError:
                if task.runner.whole or tallest * widest <= SMALLEST_AREA:
                    raise SrupError(
                        f"{self.device} has too little free memory, even for small tiles"
                    ) from None
                task.thrift *= 2
                continue
            if overlap is not None:
                _blend(overlap, band, 1)
            top = reach.following(rows, height)
            band, rest = np.split(band, [(top - rows.start) * self.scale], 1)
            overlap = rest if rest.size else None
            travelling.append((band, waits))
            while len(travelling) > (bool(waits) and top < height):
                band, earlier = travelling.pop(0)
                for wait in earlier:
                    wait()
                yield band if task.stack.shape[3] == 3 else np.ascontiguousarray(band[..., 1:2])

    def _band(self, task: _Task, rows: Span, widest: int) -> tuple[np.ndarray, list[Wait]]:
        (count, height, width, _), reach, scale = task.stack.shape, task.reach(2), self.scale
        band = task.runner.empty((count, (rows.stop - rows.start) * scale, width * scale, 3), task.dtype)
        left, filled, waits = 0, 0, []
        while left < width:
            columns = reach.span(left, width, widest, task.treatment.wrap)
            down, across = (slice(span.read_start, span.read_stop) for span in (rows, columns))
            if task.treatment.wrap:
                tiles = task.stack[:, (np.r_[down] % height)[:, None], np.r_[across] % width]
            else:
                tiles = task.stack[:, down, across]
            out = band[:, :, left * scale : columns.stop * scale]
            overlap = out[:, :, : (filled - left) * scale].copy()
            enlarge = self._averaged if task.treatment.tta else self._run
            waits += enlarge(out, task, _as_rgb(tiles), (rows.kept, columns.kept))
            if overlap.size:
                _blend(overlap, out, 2)
            left, filled = reach.following(columns, width), columns.stop
        return band, waits

    def _averaged(
        self, out: np.ndarray, task: _Task, tiles: np.ndarray, kept: tuple[slice, slice]
    ) -> list[Wait]:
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
        return []

    def _run(
        self, out: np.ndarray, task: _Task, tiles: np.ndarray, kept: tuple[slice, slice], turn: int = 0
    ) -> list[Wait]:
        """`out` is filled once what is returned has been called."""

        def start(runner: Runner) -> Wait | None:
            return runner.run(tiles, kept, out, self._settled(task, runner, turn))

        def finish(wait: Wait | None) -> None:
            with suppress(NotFinite):
                if wait:
                    return wait()
            try:
                (start(self._runners(Work.EXACT)) or bool)()
            except NotFinite:
                raise SrupError("the model gave NaN or infinity, in fp32 too") from None

        wait = None
        with suppress(NotFinite):
            if not (wait := start(task.runner)):
                return []
        if wait and not (task.treatment.tta or task.runner.reach.feather):
            return [partial(finish, wait)]
        finish(wait)
        return []

    def _settled(self, task: _Task, runner: Runner, turn: int) -> Any:
        key = runner, 0 if runner.levels or not runner.surveys else turn
        if key not in task.settled:
            values = []
            if runner.levels:
                asked = task.treatment.denoise, task.treatment.sharpen
                found = (self.estimate(task.stack[0]) if None in asked else None) or asked
                values = [
                    np.array([b if a is None else a for a, b in zip(asked, found, strict=True)], np.float32)
                ]
            elif runner.surveys:
                values = runner.survey(_sample(_turned(task.stack, turn), *PATCHES))
            task.settled[key] = runner.settle(values, task.stack[..., 0].size)
        return task.settled[key]
