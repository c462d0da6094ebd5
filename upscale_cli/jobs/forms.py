"""Game art and scans come out as the kind of picture that went in: indexed, 1-bit or keyed."""

from collections.abc import Callable
from dataclasses import replace
from itertools import tee

import numpy as np

from upscale_cli.images.formats import GIF, JPEG, PNG, Format
from upscale_cli.images.picture import Colour, Frame, Picture
from upscale_cli.images.pixels.bands import Bands
from upscale_cli.images.pixels.resample import nearest
from upscale_cli.jobs import keys, palettes
from upscale_cli.jobs.planes import Enlarger
from upscale_cli.jobs.request import Request
from upscale_cli.jobs.sizes import Route

TRACED = "contours"  # what a report names as the model of a 1-bit picture
TRACED_HINT = "1-bit pictures stay 1-bit, with smoothed outlines; --grey runs the model instead"


class Forms:
    """Chooses each frame's way. A frame of no special form goes to `enlarger` as it is."""

    def __init__(self, enlarger: Enlarger, picture: Picture, format: Format, request: Request) -> None:
        self._enlarger, self._picture, self._format, self._request = enlarger, picture, format, request
        self._blocky = enlarger.engine.card.interpolation == "nearest"
        self.traced: bool | None = None  # whether all frames so far were

    def __call__(self, frame: Frame, route: Route) -> tuple[Frame, Bands]:
        """The frame as the encoder is to see it, and the bands of its result."""
        indexed = palettes.indexed(frame) if self._keeps_palette(frame, route) else None
        self.traced = self.traced is not False and bool(indexed) and not self._blocky
        if indexed and self._blocky:
            return indexed, nearest(indexed.pixels, route.target)
        if indexed:
            return indexed, (band.view(np.uint8) for band in self._outline(indexed.pixels[..., 0] > 0, route))
        if frame.key and self._format == PNG and not self._request.raw_channels:
            frame = replace(frame, pixels=frame.pixels[..., : frame.colour.value])
            return frame, self._keyed(frame, np.array(frame.key, frame.pixels.dtype), route)
        if self._request.key and not self._blocky:
            key = keys.samples(self._request.key, frame)
            if key is not None and keys.matching(frame.pixels, key).any():
                if self._is_lossy(frame):
                    self._enlarger.notes[f"{self._format.name} may change the key colour; PNG would not"] = (
                        None
                    )
                return frame, self._keyed(frame, key, route)
            self._enlarger.notes["no pixel has the colour given to --key"] = None
        return frame, self._enlarger(frame, route)

    def _keeps_palette(self, frame: Frame, route: Route) -> bool:
        palette, picture = frame.palette, self._picture
        if (
            not palette
            or not palettes.holds(self._format, palette)
            or (self._request.grey and palette.bits == 1)
        ):
            return False
        if self._blocky:  # an animated PNG has one palette for all of its frames
            return not (picture.animated and self._format == PNG and picture.format != PNG.name)
        two = palette.bits == 1 and palette.colours[:, 3].min() == 255
        # Made smaller in one bit, a scan would lose its thin strokes.
        return two and route.factor >= 1 and not picture.animated and picture.format != GIF.name

    def _is_lossy(self, frame: Frame) -> bool:
        chosen = "quality" in self._format.holds and (self._picture.lossy or self._request.writing.quality)
        blocks = self._format.name == "DDS" and frame.texture and frame.texture.compression
        return bool(self._format in (JPEG, GIF) or chosen or blocks)

    def _keyed(self, frame: Frame, key: np.ndarray, route: Route) -> Bands:
        if self._blocky:
            return self._enlarger(frame, route)
        mask, wrap = keys.matching(frame.pixels, key), self._request.treatment.wrap
        return keys.keyed(
            frame, key, mask, lambda f: self._enlarger(f, route), self._outline(mask, route), wrap
        )

    def _outline(self, mask: np.ndarray, route: Route) -> Bands:
        from upscale_cli.images.pixels.contours import traced

        return traced(mask, route.target, wrap=self._request.treatment.wrap)


def shown_to(tap: Callable[[Frame, Bands], Bands], frame: Frame, bands: Bands) -> Bands:
    """`tap(frame, bands)`, for a tap that knows only colours."""
    if not frame.indexed:
        return tap(frame, bands)
    plain = replace(frame, pixels=palettes.coloured(frame, frame.pixels), colour=Colour.RGB, indexed=False)
    bands, copies = tee(bands)
    seen = tap(plain, (palettes.coloured(frame, band) for band in copies))
    return (band for band, _ in zip(bands, seen, strict=True))
