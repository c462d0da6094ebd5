"""A clip's frames through the model. Decoding and the network each have a thread, a frame apart."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from upscale_cli.images.picture import Colour, Frame
from upscale_cli.images.pixels.alpha import flatten, is_opaque
from upscale_cli.images.pixels.bands import gather
from upscale_cli.jobs.lane import Lane
from upscale_cli.jobs.planes import Enlarger
from upscale_cli.jobs.request import Request
from upscale_cli.jobs.sizes import Route
from upscale_cli.overlap import one_ahead
from upscale_cli.video.clip import Clip, Place
from upscale_cli.video.shots import Levels, Steady

Step = tuple[Place, np.ndarray | None]  # the pixels are None where they repeat the last


class Footage:
    def __init__(self, clip: Clip, route: Route, lane: Lane, request: Request, *, flattens: bool) -> None:
        self._clip, self._route, self._lane, self._request = clip, route, lane, request
        self._flattens, self.flattened = flattens, False
        enlarger = Enlarger(lane, request)
        self.engine, self.runs = enlarger.engine, enlarger.runs_model(route)

    def after(self, place: Place | None) -> Generator[Step, None, None]:
        with (
            closing(one_ahead(self._decoded(place))) as decoded,
            closing(one_ahead(map(self._enlarged, decoded))) as enlarged,
        ):
            yield from enlarged

    def _decoded(self, after: Place | None) -> Iterator[Step]:
        levels, before = after.levels if after else None, None
        steady = Steady(self._levels, levels) if self.runs and self.engine.card.levels else None
        for place, pixels in self._clip.frames(after):
            if before is not None and np.array_equal(pixels, before):
                yield replace(place, levels=levels), None
                continue
            before = pixels
            if self._flattens:
                self.flattened |= not is_opaque(pixels[..., 3])
                pixels = flatten(pixels, 1)
            levels = steady(pixels) if steady else None
            yield replace(place, levels=levels), pixels

    def _levels(self, pixels: np.ndarray) -> Levels:
        denoise, sharpen = self._request.treatment.denoise, self._request.treatment.sharpen
        if denoise is not None and sharpen is not None:
            return denoise, sharpen
        noise, softness = self._lane.estimate(pixels[..., :3], self.engine, self._route.passes[0])
        return noise if denoise is None else denoise, softness if sharpen is None else sharpen

    def _enlarged(self, step: Step) -> Step:
        (place, pixels), request = step, self._request
        if pixels is None:
            return step
        if place.levels:
            request = request.given(denoise=place.levels[0], sharpen=place.levels[1])
        bands = Enlarger(self._lane, request, graded=True)(Frame(pixels, Colour.RGB), self._route)
        return place, gather(bands, self._route.target[1])
