"""One picture from its header to its last written row."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Protocol

from upscale_cli.engine.tiler import BAND_BYTES
from upscale_cli.images.formats import PICTURE_SUFFIXES, RAW, Format, default_format
from upscale_cli.images.picture import Frame, Picture
from upscale_cli.images.pixels.bands import Bands
from upscale_cli.images.read import read
from upscale_cli.images.sniff import format_of
from upscale_cli.images.write import Output
from upscale_cli.jobs.forms import TRACED, TRACED_HINT, Forms, shown_to
from upscale_cli.jobs.job import Job, Progress, Report
from upscale_cli.jobs.lane import SMALL, Lane
from upscale_cli.jobs.planes import Enlarger
from upscale_cli.jobs.request import Request
from upscale_cli.jobs.sizes import Route
from upscale_cli.overlap import one_ahead

LOSSY_HINT = "{model} was trained on clean pictures and sharpens compression artefacts; try -m photo"


class Tap(Protocol):
    """Sees a frame's enlarged bands on their way to the encoder, and passes them on."""

    def __call__(self, frame: Frame, bands: Bands, /) -> Bands: ...


def result_format(source: Path, request: Request) -> Format | None:
    found = format_of(source)
    if found is None and source.suffix.lower() not in PICTURE_SUFFIXES:
        return None
    name = (
        read(source).format if found is None or found == RAW else found.name
    )  # that refuses it, with the cause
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
        several = (lambda: self._output.frames()) if len(picture.sizes) > 1 else None
        self._enlarger = Enlarger(lane, request, several)
        self.routes = [self._enlarger.route(size) for size in picture.sizes]
        self.route = self.routes[0]
        self._forms = Forms(self._enlarger, picture, self.format, request)
        self._levels: tuple[float | None, float | None] = None, None
        self.taps: list[Tap] = []
        targets = [route.target for route in self.routes]
        self._output: Output = Output(picture, self.format, targets, request.writing, request.limits)
        self._results: Iterator[tuple[Frame, Bands]] | None = None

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

    def start_if_small(self) -> bool:
        width, height = self.picture.size
        small = len(self.routes) == 1 and width * height * self.route.native**2 <= SMALL
        return small and bool(self._start())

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
        rows, done = sum(route.target[1] for route in self.routes), 0

        def counted(bands: Bands, tell: Progress) -> Bands:
            nonlocal done
            for band in bands:
                tell((done := done + len(band)) / rows)
                yield band

        def tapped(results: Iterator[tuple[Frame, Bands]]) -> Iterator[tuple[Frame, Bands]]:
            for frame, bands in results:
                for tap in self.taps:
                    bands = shown_to(tap, frame, bands)
                yield frame, counted(bands, progress) if progress else bands

        if len(self.routes) == 1:
            self._output.write(file, tapped(self._start()))
        else:  # each frame is decoded and begun while the one before is being encoded
            begun = ((frame, chain(iter([next(bands)]), bands)) for frame, bands in self._start())
            with closing(one_ahead(begun)) as results:
                self._output.write(file, tapped(results))
        return self._report()

    def _report(self) -> Report:
        engine, route = self._enlarger.engine, self.route
        traced = self._forms.traced
        runs = self._enlarger.runs_model(route) and not traced
        ran = self._lane.load(engine, route.passes[0]).result() if runs else None
        notes = [*self._output.notes, *self._enlarger.notes]
        if not route.passes and engine.card.interpolation != "nearest":
            notes.append("the size asked for is no larger, so the model did not run")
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
        )
