"""A frame's channels through networks that know only RGB and grey from 0 to 1, and together again."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import chain

import numpy as np

from upscale_cli.engine.loader import Engine
from upscale_cli.errors import UsageError
from upscale_cli.images.limits import Size
from upscale_cli.images.picture import Colour, Frame, full_scale
from upscale_cli.images.pixels import alpha, bounds, gaps
from upscale_cli.images.pixels.bands import Bands, regroup, slices
from upscale_cli.images.pixels.depth import SAMPLE, Window, sample_of, through_window
from upscale_cli.images.pixels.resample import nearest, resample
from upscale_cli.jobs.job import Used
from upscale_cli.jobs.lane import Lane, Passes
from upscale_cli.jobs.request import Request
from upscale_cli.jobs.sizes import Route, cheapest_passes
from upscale_cli.options import Treatment

STRIP = 1 << 18  # pixels handled at a time, so that they stay in cache
HIDDEN_DETAIL = (
    "the colour under its transparent pixels has detail, and was replaced; --raw-channels keeps it"
)


class Enlarger:
    """One file's frames. They share a window and levels, so that nothing flickers.

    `frames` decodes all `count` of them. It is called only if the window of a deep picture needs it. `graded`
    frames, such as a video's, have their black and white where their type does, and need no window.
    """

    def __init__(
        self,
        lane: Lane,
        request: Request,
        frames: Callable[[], Iterable[Frame]] = tuple,
        count: int = 1,
        *,
        graded: bool = False,
    ) -> None:
        self._lane, self._request, self._frames, self._wrap = lane, request, frames, request.treatment.wrap
        stands_in = request.raw_channels and lane.engine.card.denoises
        self.engine = lane.faithful if stands_in else lane.engine_for(request.treatment)
        self.treatment = request.treatment  # with the levels in it, once they have been estimated
        self._count, self._graded = count, graded
        self.used: set[Used] = set()
        self.notes: dict[str, None] = {}
        self._windows: dict[tuple, Window] = {}
        self._adjusted = (self.treatment.denoise, self.treatment.sharpen) != (None, None)
        if self._adjusted and request.raw_channels:
            raise UsageError("raw channels are neither denoised nor sharpened")
        mixed = lane.engine.card.mixes and self.treatment.sharpen is None
        if self._adjusted and not self.engine.card.levels and not mixed:
            raise UsageError(
                f"{self.engine.name} has no control of denoising or sharpening; photo and faithful do"
            )

    def route(self, size: Size) -> Route:
        """A model that cleans also runs at scale 1, and at any size if it is told how much to."""
        cleans = self.engine.card.denoises and (self._adjusted or self._request.sizing.scale == 1)
        route = self._request.sizing.route(
            size, self._lane.engine.scales, cleans=cleans, dpi=self._request.writing.dpi
        )
        if self.engine is self._lane.engine:
            return route
        return replace(route, passes=cheapest_passes(route.factor, self.engine.scales))

    def runs_model(self, route: Route) -> bool:
        return bool(route.passes) and self.engine.card.interpolation != "nearest"

    def forget_levels(self) -> None:
        """For a frame that is another picture."""
        self.treatment = self._request.treatment

    def __call__(self, frame: Frame, route: Route) -> Bands:
        """The frame's bands at the route's target size, with the same channels and type."""
        if self.engine.card.interpolation == "nearest":
            return nearest(frame.pixels, route.target)
        holes = gaps.gaps_of(frame)
        whole = (
            frame if holes is None else replace(frame, pixels=gaps.filled(frame.pixels, holes, self._wrap))
        )
        bands = self._through_networks(whole, frame, route) if route.passes else iter([whole.pixels])
        reached = frame.size[0] * route.native, frame.size[1] * route.native
        weighted = frame.alpha and not self._request.raw_channels
        # Beside a lamp or a cliff, ringing would swamp the picture; and in data it is a wrong value.
        bounded = self._request.raw_channels or not (self._graded or frame.pixels.dtype == np.uint8)
        bands = resample(bands, reached, route.target, alpha=weighted, wrap=self._wrap, bounded=bounded)
        if frame.alpha and route.passes and route.target == frame.size:
            bands = _with_alpha(bands, whole.pixels[..., -1])
        return bands if holes is None and frame.no_data is None else gaps.reopened(bands, frame, route.target)

    def _through_networks(self, frame: Frame, original: Frame, route: Route) -> Bands:
        pixels, scale, wrap = frame.pixels, route.native, self._wrap
        rows = scale * max(1, STRIP // (frame.size[0] * scale**2))
        count = frame.colour.value

        def picture(plane: np.ndarray) -> Bands:
            if _is_grey(plane):
                return self._as_picture(plane[..., :1], route)
            return bounds.keep_neutral(self._as_picture(plane, route), plane, scale, wrap)

        def data(plane: np.ndarray) -> Bands:
            return self._as_data(plane, route, self.engine)

        def cover(plane: np.ndarray) -> Bands:
            return self._as_data(plane, route, self._lane.faithful)

        def ink(plane: np.ndarray) -> Bands:
            # Inverted, inks look like the light that the networks were trained on.
            full = plane.dtype.type(full_scale(plane.dtype))
            return (full - band for band in picture(full - plane))

        def part(source: np.ndarray, first: int, last: int, enlarge: Callable[[np.ndarray], Bands]) -> Bands:
            plane = source[..., first:last]
            if _is_constant(plane):
                return _constant(plane, scale, rows)
            if plane.dtype == np.uint8:
                return enlarge(plane)
            return through_window(enlarge, plane, self._window(original, first, last), scale, wrap)

        # A part is a stream and the number of channels that it fills.
        if self._request.raw_channels:
            parts = [
                (bounds.keep_flats(part(pixels, c, c + 1, data), pixels[..., c : c + 1], scale, wrap), 1)
                for c in range(count)
            ]
        else:
            colour = self._visible(pixels) if frame.alpha else pixels
            if frame.colour is Colour.CMYK:
                parts = [(part(colour, 0, 3, ink), 3), (part(colour, 3, 4, ink), 1)]
            else:
                parts = [(part(colour, 0, count, picture), count)]
        if frame.alpha:
            plane = pixels[..., count:]
            if _is_constant(plane):
                mask = _constant(plane, scale, rows)
            elif route.target == frame.size or ((plane == plane.min()) | (plane == plane.max())).all():
                # An outline that was never smoothed tells a network nothing, and it would sharpen the steps.
                mask = bounds.keep_outline(map(np.copy, _constant(plane, scale, rows)), plane, scale, wrap, 0)
            else:
                mask = bounds.keep_outline(part(pixels, count, count + 1, cover), plane, scale, wrap)
            parts.append((mask, 1))
        return _interleave(parts, rows)

    def _visible(self, pixels: np.ndarray) -> np.ndarray:
        """The colour, with nothing left of what alpha hides: that would leak into enlarged edges."""
        colour, shown = pixels[..., :-1], pixels[..., -1] > 0
        if shown.all() or not shown.any():  # where all is hidden, there is no edge
            return np.ascontiguousarray(colour)
        if HIDDEN_DETAIL not in self.notes and alpha.hides_detail(colour, shown):
            self.notes[HIDDEN_DETAIL] = None
        return alpha.spread(colour, shown, wrap=self._wrap)

    def _as_picture(self, plane: np.ndarray, route: Route) -> Bands:
        held = self.treatment
        if self.engine.card.levels and None in (held.denoise, held.sharpen):
            noise, softness = self._lane.estimate(plane, self.engine, route.passes[0])
            self.treatment = replace(
                held,
                denoise=noise if held.denoise is None else held.denoise,
                sharpen=softness if held.sharpen is None else held.sharpen,
            )
        self.used.update(("model", scale) for scale in route.passes)
        return self._lane.bands(plane, Passes(self.engine, route.passes, self.treatment))

    def _as_data(self, plane: np.ndarray, route: Route, engine: Engine) -> Bands:
        """Through a model that may have other scales than the picture's."""
        scale, (height, width, _) = route.native, plane.shape
        passes = route.passes if engine is self.engine else cheapest_passes(Fraction(scale), engine.scales)
        self.used.update(("model" if engine is self._lane.engine else "data", scale) for scale in passes)
        treatment = Treatment(self._wrap, self.treatment.tta)
        bands = self._lane.bands(plane, Passes(engine, passes, treatment)) if passes else iter([plane.copy()])
        reached = math.prod(passes)
        return resample(
            bands, (width * reached, height * reached), (width * scale, height * scale), wrap=self._wrap
        )

    def _window(self, frame: Frame, first: int, last: int) -> Window:
        def kind(each: Frame) -> tuple:
            return each.pixels.dtype, each.pixels.shape[2], each.colour, first, last

        def sample(each: Frame, count: int) -> np.ndarray:
            holes = gaps.gaps_of(each)
            known = None if holes is None else ~holes[..., first:last].max(axis=2)
            shown = each.pixels[..., -1] > 0
            if each.alpha and last <= each.colour.value and not self._request.raw_channels and shown.any():
                known = shown if known is None else known & shown
            return sample_of(each.pixels[..., first:last], known, count)

        if self._graded:
            return Window.whole(frame.pixels.dtype)
        if kind(frame) not in self._windows:
            frames = chain([frame], self._frames() if self._count > 1 else ())
            count = max(256, SAMPLE // self._count)
            self._windows[kind(frame)] = Window.of(sample(f, count) for f in frames if kind(f) == kind(frame))
        return self._windows[kind(frame)]


def _with_alpha(bands: Bands, plane: np.ndarray) -> Bands:
    top = 0
    for band in bands:
        band[..., -1] = plane[top : (top := top + len(band))]
        yield band


def _is_constant(plane: np.ndarray) -> bool:
    return all((strip == plane[0, 0]).all() for strip in slices([plane], STRIP))


def _is_grey(plane: np.ndarray) -> bool:
    return all(
        np.array_equal(strip[..., 0], strip[..., channel])
        for strip in slices([plane], STRIP)
        for channel in range(1, plane.shape[2])
    )


def _constant(plane: np.ndarray, scale: int, rows: int) -> Bands:
    height = len(plane) * scale
    strip = np.tile(plane[0, 0], (min(rows, height), plane.shape[1] * scale, 1))
    for top in range(0, height, rows):
        yield strip[: height - top]


def _interleave(parts: list[tuple[Bands, int]], rows: int) -> Bands:
    """Parts side by side as channels. A grey stream fills each of its part's channels."""
    streams, counts = zip(*parts, strict=True)
    # Not `zip` for a lone stream: it keeps an earlier tuple for reuse, and with it a whole band.
    together: Iterator[tuple[np.ndarray, ...]] = ((band,) for band in streams[0])
    if len(parts) > 1:
        together = zip(*(regroup(stream, rows) for stream in streams), strict=True)
    for pieces in together:
        if pieces[0].shape[2] == sum(counts):
            yield pieces[0]
            continue
        channels = [
            piece[..., channel % piece.shape[2]]
            for piece, count in zip(pieces, counts, strict=True)
            for channel in range(count)
        ]
        yield np.stack(channels, axis=2)
