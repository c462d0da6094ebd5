"""One picture from its header to its last written row."""

import math
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Protocol

from upscale_cli import __version__
from upscale_cli.engine.tiler import BAND_BYTES
from upscale_cli.errors import SrupError
from upscale_cli.images.formats import PICTURE_SUFFIXES, RAW, Format, default_format
from upscale_cli.images.picture import Frame, Picture
from upscale_cli.images.pixels.bands import Bands
from upscale_cli.images.read import read
from upscale_cli.images.sniff import format_of
from upscale_cli.images.write import Output, WriteOptions
from upscale_cli.jobs.forms import TRACED, TRACED_HINT, Forms, shown_to
from upscale_cli.jobs.job import Job, Progress, Report, counted
from upscale_cli.jobs.lane import SMALL, Lane
from upscale_cli.jobs.max_size import fitting, spelled
from upscale_cli.jobs.planes import Enlarger
from upscale_cli.jobs.request import NOT_SHAPING, Request
from upscale_cli.jobs.sizes import Route
from upscale_cli.overlap import one_ahead

POOR = 40  # a quality under which --max-size warns
LOSSY_HINT = "{model} was trained on clean pictures and sharpens compression artefacts; try -m photo"


class Tap(Protocol):
    """Sees a frame's enlarged bands on their way to the encoder, and passes them on."""

    def __call__(self, frame: Frame, bands: Bands, /) -> Bands: ...


def result_format(source: Path, request: Request) -> Format | None:
    found = format_of(source)
    if found is None and source.suffix.lower() not in PICTURE_SUFFIXES:
        return None
    # Reading what has no known format refuses it, with the cause.
    name = read(source).format if found is None or found == RAW else found.name
    return request.format or default_format(name)


def open_job(source: Path | bytes, request: Request, lane: Lane) -> "PictureJob":
    return PictureJob(read(source, request.limits), request, lane)


class PictureJob(Job):
    def __init__(self, picture: Picture, request: Request, lane: Lane) -> None:
        if picture.is_data and (request.treatment.denoise, request.treatment.sharpen) == (None, None):
            request = request.given(raw_channels=True)
        self.picture, self._request, self._lane = picture, request, lane
        self._began = time.perf_counter()
        self.format = request.format or default_format(picture.format)
        self._enlarger = Enlarger(lane, request, lambda: self._output.frames(), len(picture.sizes))
        self.routes = [self._enlarger.route(size) for size in picture.sizes]
        self.route, self.used = self.routes[0], self._enlarger.used
        self._forms = Forms(self._enlarger, picture, self.format, request)
        self._levels: tuple[float | None, float | None] = None, None
        self.taps: list[Tap] = []
        targets = [route.target for route in self.routes]
        self._changed = targets != picture.sizes or any(map(self._enlarger.runs_model, self.routes))
        writing = request.writing_for(changed=self._changed)
        self._output: Output = Output(picture, self.format, targets, writing, request.limits, self._mark)
        self.copies = not self._changed and self._changes_nothing(writing)
        self._quality = (
            request.writing.quality if "quality" in self.format.holds and not self.copies else None
        )
        self._results: Iterator[tuple[Frame, Bands]] | None = None

    def _changes_nothing(self, writing: WriteOptions) -> bool:
        """Of a picture that keeps its size and meets no model. Any other setting counts as a change."""
        request = self._request
        idle = {*NOT_SHAPING, *vars(request.engine), *vars(request.sizing), *vars(request.treatment)}
        idle |= {"raw_channels", "max_size", "codec", "dpi"}
        if request.sizing.only_enlarge or "quality" not in self.format.holds:
            idle.add("quality")
        fits = len(self.picture.data) <= (request.max_size or math.inf)
        return (
            fits
            and self.format.name == self.picture.format
            and not writing.dpi
            and request.changes().keys() <= idle
        )

    def _mark(self) -> str | None:
        if not self.route.passes:
            return None
        model = TRACED if self._forms.traced else ascii(self._enlarger.engine.name)[1:-1]
        return f"enlarged x{float(self.route.factor):.4g} by srup {__version__} with {model}"

    @property
    def memory(self) -> int:
        """Roughly the bytes held at the peak."""
        held = max(
            width * height * (8 + 8 * (route.native // max(route.passes, default=1)) ** 2)
            for (width, height), route in zip(self.picture.sizes, self.routes, strict=True)
        )
        result = sum(4 * route.target[0] * route.target[1] for route in self.routes)
        if self.format.name in ("WebP", "AVIF", "GIF") or self._request.max_size:  # these take a result whole
            return held + 3 * result
        return held + min(result, 2 * BAND_BYTES)

    def start_if_small(self) -> bool:
        width, height = self.picture.size
        small = len(self.routes) == 1 and width * height * self.route.native**2 <= SMALL
        return small and not self.copies and bool(self._start())

    def _start(self) -> Iterator[tuple[Frame, Bands]]:
        """Decode the first frame and queue it for the device, with the model loading meanwhile."""
        if self._results is None:
            if self._enlarger.runs_model(self.route):
                self._lane.load(self._enlarger.engine, self.route.passes[0])
            results = map(self._enlarge, self._output.frames(), self.routes)
            first = next(results)
            self._dtype = first[0].pixels.dtype
            self._results = chain(iter([first]), results)
        return self._results

    def _enlarge(self, frame: Frame, route: Route) -> tuple[Frame, Bands]:
        if not self.picture.animated:
            self._enlarger.forget_levels()
        frame, bands = self._forms(frame, route)
        if self._levels == (None, None):
            self._levels = self._enlarger.treatment.denoise, self._enlarger.treatment.sharpen
        return frame, bands

    def write(self, file: BinaryIO, progress: Progress | None = None) -> Report:
        if self.copies:
            file.write(self.picture.data)
            file.flush()
            for _, bands in self._results_shown(progress):  # a damaged file must not pass for a result
                deque(bands, 0)
        elif self._request.max_size:
            file.write(self._within(self._request.max_size, progress))
            file.flush()
        else:
            with closing(self._results_shown(progress)) as results:
                self._output.write(file, results)
        return self._report()

    def _results_shown(self, progress: Progress | None) -> Generator[tuple[Frame, Bands], None, None]:
        """To the taps and to `progress`. Each frame is decoded and begun while the one before is encoded."""
        heights = [route.target[1] for route in self.routes]
        results, rows, before = self._start(), sum(heights), 0
        with ExitStack() as stack:
            if len(heights) > 1:
                begun = ((frame, chain(iter([next(bands)]), bands)) for frame, bands in results)
                results = stack.enter_context(closing(one_ahead(begun)))
            for (frame, bands), height in zip(results, heights, strict=True):
                for tap in self.taps:
                    bands = shown_to(tap, frame, bands)
                yield frame, counted(bands, progress, before, rows)
                before += height

    def _within(self, room: int, progress: Progress | None) -> bytes:
        """The model runs once, and the encoder until the best quality that fits is found."""
        with closing(self._results_shown(progress)) as shown:
            results = [(frame, list(bands)) for frame, bands in shown]
        lossy, usual = "quality" in self.format.holds, self._quality
        found = fitting(lambda file, q: self._output.write(file, results, q), room, (usual or 100) * lossy)
        if not found:
            way = (
                "even at quality 1; ask for fewer pixels"
                if lossy
                else "which has no quality to lower; try --format jpg"
            )
            raise SrupError(
                f"{self.picture.name}: the result is over {spelled(room)} as {self.format.name}, {way}"
            )
        data, self._quality = found[0], found[1] or usual
        if found[1] and found[1] < POOR:
            self._enlarger.notes[f"fitting {spelled(room)} took quality {self._quality}, which will show"] = (
                None
            )
        return data

    def _report(self) -> Report:
        engine, route = self._enlarger.engine, self.route
        traced = self._forms.traced
        runs = self._enlarger.runs_model(route) and not traced
        ran = self._lane.load(engine, route.passes[0]).result() if runs else None
        notes = [] if self.copies else [*self._output.notes, *self._enlarger.notes]
        if (
            not route.passes
            and engine.card.interpolation != "nearest"
            and not self._request.sizing.only_enlarge
        ):
            cleaning = self._request.sizing.scale == 1 and not self._request.raw_channels
            why = (
                f"{engine.name} only enlarges (photo also cleans)"
                if cleaning
                else "the size asked for is no larger"
            )
            notes.append(f"{why}, so the model did not run")
        mismatched = (
            ran and self.picture.lossy and engine.card.clean_trained and not self._request.raw_channels
        )
        return Report(
            *self.picture.size,
            *route.target,
            frames=len(self.routes),
            format=self.format.name,
            model=TRACED if traced else engine.name,
            scale=int(route.factor) if route.factor.denominator == 1 else float(route.factor),
            passes=route.passes if ran else (),
            device=ran.device if ran else "cpu",
            precision=ran.precision_for(self._dtype, math.prod(self.picture.size)) if ran else None,
            seconds=round(time.perf_counter() - self._began, 4),
            notes=tuple(notes),
            hint=LOSSY_HINT.format(model=engine.name) if mismatched else TRACED_HINT if traced else None,
            denoise=self._levels[0] if ran else None,
            sharpen=self._levels[1] if ran else None,
            quality=self._quality,
            copied=self.copies,
        )
