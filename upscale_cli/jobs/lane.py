"""One device, and the one thread that feeds it.

Any number of threads decode and encode, but only this one calls the engine. So a CPU runs a single team of
compute threads, the model loads while the first picture is decoded, and the device works one band
ahead of whoever reads them.
"""

import math
import os
import threading
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakSet

import numpy as np

from upscale_cli.engine.loader import Engine
from upscale_cli.engine.tiler import Tiler
from upscale_cli.errors import SrupError
from upscale_cli.images.pixels.bands import gather
from upscale_cli.options import EngineOptions, Treatment

SMALL = 512 * 512  # pixels of a result; up to here, pictures gain by sharing a call
CLEAN: dict[str, Any] = {"denoise": 0.0, "sharpen": 0.3}  # the levels of a clean picture


class Unloadable(SrupError):
    """The model or the device is at fault and not the picture, so a batch stops."""


@dataclass(frozen=True)
class Passes:
    """What the engine is to do to a plane."""

    engine: Engine
    scales: tuple[int, ...]
    treatment: Treatment

    def each(self) -> Iterator[tuple[int, Treatment]]:
        """The first pass cleans the picture, so the others are told that it is clean."""
        later = replace(self.treatment, **CLEAN) if self.engine.card.levels else self.treatment
        return ((scale, later if index else self.treatment) for index, scale in enumerate(self.scales))


class Lane:
    def __init__(self, options: EngineOptions) -> None:
        self.engine = Engine(options)
        # For planes that hold data, in which a denoiser would take detail for noise.
        alpha = self.engine.card.alpha
        self.faithful = Engine(replace(options, model=alpha)) if alpha else self.engine
        self._options = options
        self._mix: tuple[float, Engine] = 1, self.engine
        self._begin()
        _LANES.add(self)

    def _begin(self) -> None:
        self._thread = ThreadPoolExecutor(1, "srup-device")
        self._lock, self._mixing = threading.Lock(), threading.Lock()
        self._waiting: dict[tuple, list[tuple[np.ndarray, Future[np.ndarray]]]] = defaultdict(list)
        self._loading: dict[tuple[Engine, int], Future[Tiler]] = {}

    def close(self) -> None:
        """End the thread, once what it is running is done."""
        _LANES.discard(self)
        self._thread.shutdown(cancel_futures=True)

    def engine_for(self, treatment: Treatment) -> Engine:
        """The lane's own, but for a model that denoises by a mix of weights. The last mix is kept."""
        if not self.engine.card.mixes or treatment.denoise is None:
            return self.engine
        from upscale_cli.zoo import named

        model = named.find(self.engine.name)
        assert model
        with self._mixing:
            if self._mix[0] != treatment.denoise:
                mixed = Engine(replace(self._options, model=str(model.weights(treatment.denoise))))
                with self._lock:
                    self._loading = {
                        key: each for key, each in self._loading.items() if key[0] is not self._mix[1]
                    }
                self._mix = treatment.denoise, mixed
            return self._mix[1]

    def load(self, engine: Engine, scale: int) -> Future[Tiler]:
        """Start loading, unless that has begun already."""
        with self._lock:
            if (engine, scale) not in self._loading:
                self._loading[engine, scale] = self._thread.submit(_load, engine, scale)
            return self._loading[engine, scale]

    def estimate(self, pixels: np.ndarray, engine: Engine, scale: int) -> tuple[float, float]:
        """The noise and the softness of a picture, for a model that takes levels."""
        levels = self._thread.submit(lambda: _load(engine, scale).estimate(pixels)).result()
        assert levels
        return levels

    def bands(self, pixels: np.ndarray, passes: Passes) -> Iterator[np.ndarray]:
        """The enlarged rows of an (H, W, 1 or 3) picture.

        A small picture waits until its own rows or another's are read, and all equal ones then go together.
        """
        height, width, _ = pixels.shape
        if height * width * math.prod(passes.scales) ** 2 > SMALL:
            return self._streamed(pixels, passes)
        result: Future[np.ndarray] = Future()
        with self._lock:
            self._waiting[passes, pixels.shape, pixels.dtype].append((pixels, result))
        return self._gathered(result)

    def _streamed(self, pixels: np.ndarray, passes: Passes) -> Iterator[np.ndarray]:
        *earlier, last = passes.each()
        for scale, treatment in earlier:
            pixels = gather(self._ahead(pixels, passes.engine, scale, treatment), len(pixels) * scale)
        yield from self._ahead(pixels, passes.engine, *last)

    def _ahead(
        self, pixels: np.ndarray, engine: Engine, scale: int, treatment: Treatment
    ) -> Iterator[np.ndarray]:
        bands = self.load(engine, scale).result().bands(pixels, treatment)

        def ask() -> Future[np.ndarray | None]:
            return self._thread.submit(lambda: next(bands, None))

        coming = ask()
        try:
            while (band := coming.result()) is not None:
                coming = ask()
                yield band
        finally:
            coming.cancel()

    def _gathered(self, result: Future[np.ndarray]) -> Iterator[np.ndarray]:
        if not result.done():
            self._thread.submit(self._run_waiting)
        yield result.result()

    def _run_waiting(self) -> None:
        with self._lock:
            groups, self._waiting = self._waiting, defaultdict(list)
        for (passes, *_), group in groups.items():
            self._run_together(passes, group)

    def _run_together(self, passes: Passes, group: list[tuple[np.ndarray, Future[np.ndarray]]]) -> None:
        try:
            stack = np.stack([pixels for pixels, _ in group])
            for scale, treatment in passes.each():
                stack = _load(passes.engine, scale).upscale_many(stack, treatment)
        except Exception as error:
            if len(group) == 1:
                group[0][1].set_exception(error)
            else:  # one picture's fault must not become the others'
                for member in group:
                    self._run_together(passes, [member])
        else:
            for (_, result), enlarged in zip(group, stack, strict=True):
                result.set_result(enlarged)


def _after_fork() -> None:
    """A child has none of its parent's threads, nor anyone to release the locks that they held."""
    for lane in _LANES:
        lane._begin()


_LANES: WeakSet[Lane] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _load(engine: Engine, scale: int) -> Tiler:
    try:
        return engine.at(scale)
    except SrupError as error:
        failure = Unloadable(error)
        failure.exit_code = error.exit_code
        raise failure from error
