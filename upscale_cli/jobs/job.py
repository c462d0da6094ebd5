"""One picture from its header to its last written row."""

import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Protocol

from upscale_cli.engine.tiler import BAND_BYTES
from upscale_cli.errors import SrupError, UsageError
from upscale_cli.images.formats import PICTURE_SUFFIXES, Format, default_format, format_named
from upscale_cli.images.picture import Frame, Picture
from upscale_cli.images.write import Output
from upscale_cli.jobs.lane import SMALL, Lane
from upscale_cli.jobs.planes import Bands, enlarge, uses_engine
from upscale_cli.jobs.settings import Settings

LOSSY_HINT = "{model} was trained on clean pictures and sharpens compression artefacts; try -m photo"


class Tap(Protocol):
    """Sees a frame's enlarged bands on their way to the encoder, and passes them on."""

    def __call__(self, frame: Frame, bands: Bands, /) -> Bands: ...


@dataclass(frozen=True)
class Report:
    """What was done to a file. Sizes are those of the first frame, upright."""

    input_width: int
    input_height: int
    width: int
    height: int
    frames: int
    format: str
    model: str
    scale: float
    passes: tuple[int, ...]  # the model's native scales that ran, in order
    device: str
    precision: str | None  # None where no network ran
    seconds: float
    notes: tuple[str, ...]  # what could not be kept
    hint: str | None  # set where another model would do better


class Job:
    """Making one raises every refusal that the header allows; nothing is decoded before `start`."""

    def __init__(self, picture: Picture, format: Format, settings: Settings, lane: Lane) -> None:
        self.picture, self.format, self._settings, self._lane = picture, format, settings, lane
        self._began = time.perf_counter()
        self.routes = [settings.sizing.route(size, lane.engine.scales) for size in picture.sizes]
        targets = [route.target for route in self.routes]
        self._output = Output(picture, format, targets, settings.writing, settings.limits)
        self._results: Iterator[tuple[Frame, Bands]] | None = None

    @property
    def small(self) -> bool:
        """Whether starting it along with others pays, and costs little memory."""
        width, height = self.picture.size
        return len(self.routes) == 1 and width * height * self.routes[0].native ** 2 <= SMALL

    @property
    def memory(self) -> int:
        """Roughly the bytes held at the peak."""
        held = max(
            width * height * (8 + 8 * (route.native // max(route.passes, default=1)) ** 2)
            for (width, height), route in zip(self.picture.sizes, self.routes, strict=True)
        )
        result = sum(4 * route.target[0] * route.target[1] for route in self.routes)
        if self.format.name in ("WebP", "AVIF", "GIF"):  # their encoders take a result whole
            return held + 3 * result
        return held + min(result, 2 * BAND_BYTES)

    def start(self) -> Iterator[tuple[Frame, Bands]]:
        """Decode the first frame and queue it for the device, with the model loading meanwhile."""
        if self._results is None:
            if uses_engine(self._lane, self.routes[0]):
                engine = self._lane.faithful if self._settings.raw_channels else self._lane.engine
                self._lane.load(engine, self.routes[0].passes[0])
            results = (
                (frame, enlarge(frame, route, self._lane, self._settings))
                for frame, route in zip(self._output.frames(), self.routes, strict=True)
            )
            first = next(results)
            self._dtype = first[0].pixels.dtype
            self._results = chain(iter([first]), results)
        return self._results

    def write(self, file: BinaryIO, taps: Sequence[Tap] = ()) -> Report:
        def tapped() -> Iterator[tuple[Frame, Bands]]:
            for frame, bands in _one_ahead(self.start()) if len(self.routes) > 1 else self.start():
                for tap in taps:
                    bands = tap(frame, bands)
                yield frame, bands

        self._output.write(file, tapped())
        return self._report()

    def _report(self) -> Report:
        lane, route = self._lane, self.routes[0]
        engine = lane.faithful if self._settings.raw_channels else lane.engine
        ran = lane.load(engine, route.passes[0]).result() if uses_engine(lane, route) else None
        notes = list(self._output.notes)
        if not route.passes and engine.card.interpolation != "nearest":
            notes.append("the size asked for is no larger, so the model did not run")
        mismatched = (
            ran and self.picture.lossy and engine.card.clean_trained and not self._settings.raw_channels
        )
        return Report(
            *self.picture.size,
            *route.target,
            frames=len(self.routes),
            format=self.format.name,
            model=engine.name,
            scale=int(route.factor) if route.factor.denominator == 1 else float(route.factor),
            passes=route.passes if ran else (),
            device=ran.device if ran else "cpu",
            precision=ran.precision_for(self._dtype) if ran else None,
            seconds=round(time.perf_counter() - self._began, 4),
            notes=tuple(notes),
            hint=LOSSY_HINT.format(model=engine.name) if mismatched else None,
        )


def _one_ahead(results: Iterator[tuple[Frame, Bands]]) -> Iterator[tuple[Frame, Bands]]:
    """Decode each frame and begin to enlarge it while the one before is being encoded."""
    begun = ((frame, chain(iter([next(bands)]), bands)) for frame, bands in results)
    with ThreadPoolExecutor(1, "srup-frame") as thread:
        coming = thread.submit(lambda: next(begun, None))
        while result := coming.result():
            coming = thread.submit(lambda: next(begun, None))
            yield result


def result_name(source: Path, format: Format, tag: str) -> str:
    """The source's file name with `tag` before its extension, which stays if it is right for `format`."""
    stem = source.stem if source.suffix.lower() in PICTURE_SUFFIXES else source.name
    return stem + tag + (source.suffix if source.suffix.lower() in format.suffixes else format.suffix)


def prepare(
    picture: Picture, source: Path, output: str | os.PathLike[str] | None, settings: Settings, lane: Lane
) -> tuple[Job, Path]:
    """A job for one file, and where it goes: `output`, or a made-up name in that folder or the source's."""
    target = Path(output) if output else None
    if target is not None and not target.is_dir():
        if str(output).endswith(("/", os.sep)):
            raise UsageError(f"{output}: no such folder")
        named = format_named(target.suffix) if target.suffix else None
        if named and settings.format and named != settings.format:
            raise UsageError(f"{target} is no name for a {settings.format.name} file")
        return Job(
            picture, named or settings.format or default_format(picture.format), settings, lane
        ), target
    job = Job(picture, settings.format or default_format(picture.format), settings, lane)
    route, sizing = job.routes[0], settings.sizing
    tag = "_{}x{}".format(*route.target) if sizing.width or sizing.height else f"_x{float(route.factor):g}"
    return job, (target or source.parent) / result_name(source, job.format, tag)


def cause(error: BaseException, source: str) -> str:
    """Why `source` failed, on one line and without its name."""
    if isinstance(error, SrupError):
        return str(error).removeprefix(f"{source}: ")
    if isinstance(error, OSError) and error.strerror:
        elsewhere = error.filename not in (None, source)
        return f"{error.filename}: {error.strerror}" if elsewhere else error.strerror
    return "out of memory" if isinstance(error, MemoryError) else f"{type(error).__name__}: {error}"
