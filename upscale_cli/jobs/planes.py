"""One frame's channels through networks that know only RGB and grey, and together again."""

from collections.abc import Iterator

import numpy as np

from upscale_cli.images.picture import Colour, Frame, full_scale
from upscale_cli.images.pixels.alpha import spread_colour
from upscale_cli.images.pixels.bands import regroup, slices
from upscale_cli.images.pixels.resample import nearest, resample
from upscale_cli.jobs.lane import Lane, Passes
from upscale_cli.jobs.request import Request
from upscale_cli.jobs.sizes import Route

STRIP = 1 << 18  # pixels handled at a time, so that they stay in cache

Bands = Iterator[np.ndarray]


def uses_engine(lane: Lane, route: Route) -> bool:
    return bool(route.passes) and lane.engine.card.interpolation != "nearest"


def enlarge(frame: Frame, route: Route, lane: Lane, request: Request) -> Bands:
    """The frame's bands at the route's target size, with the same channels and type."""
    if lane.engine.card.interpolation == "nearest":
        return nearest(frame.pixels, route.target)
    bands = _through_networks(frame, route, lane, request) if route.passes else iter([frame.pixels])
    reached = frame.size[0] * route.native, frame.size[1] * route.native
    weighted = frame.alpha and not request.raw_channels
    return resample(bands, reached, route.target, alpha=weighted, wrap=request.treatment.wrap)


def _through_networks(frame: Frame, route: Route, lane: Lane, request: Request) -> Bands:
    pixels, scale = frame.pixels, route.native
    rows = scale * max(1, STRIP // (frame.size[0] * scale**2))
    as_picture = Passes(lane.engine, route.passes, request.treatment)
    as_data = Passes(lane.faithful, route.passes, request.treatment)

    def picture(plane: np.ndarray) -> Bands:
        if _is_constant(plane):
            return _constant(plane, scale, rows)
        return lane.bands(plane[..., :1] if _is_grey(plane) else plane, as_picture)

    def ink(plane: np.ndarray) -> Bands:
        # Inverted, inks look like the light that the networks were trained on.
        full = plane.dtype.type(full_scale(plane.dtype))
        return (full - band for band in picture(full - plane))

    def data(channel: int) -> Bands:
        plane = pixels[..., channel : channel + 1]
        if _is_constant(plane):
            return _constant(plane, scale, rows)
        return _keep_flats(regroup(lane.bands(plane, as_data), rows), plane, scale, request.treatment.wrap)

    # A part is a stream and the number of channels that it fills.
    if request.raw_channels:
        parts = [(data(channel), 1) for channel in range(pixels.shape[2])]
    else:
        colour = spread_colour(pixels, wrap=request.treatment.wrap) if frame.alpha else pixels
        if frame.colour is Colour.CMYK:
            parts = [(ink(colour[..., :3]), 3), (ink(colour[..., 3:]), 1)]
        else:
            parts = [(picture(colour), colour.shape[2])]
        if frame.alpha:
            parts.append((data(pixels.shape[2] - 1), 1))
    return _interleave(parts, rows)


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


def _keep_flats(bands: Bands, plane: np.ndarray, scale: int, wrap: bool) -> Bands:
    """Give each pixel that equals its eight neighbours its exact value back.

    A network only comes close, and alpha of 254 or 1 is a hole in the opaque or a haze on the transparent.
    Bands must be whole input rows high.
    """
    padded = np.pad(plane[..., 0], 1, mode="wrap" if wrap else "edge")
    least, most = min(0, plane.min()), max(1, plane.max())
    top = 0
    for band in bands:
        rows = len(band) // scale
        near = padded[top : top + rows + 2]
        top += rows
        level = (near[:, :-2] == near[:, 1:-1]) & (near[:, 1:-1] == near[:, 2:])
        centre = near[1:-1, 1:-1]
        flat = level[:-2] & level[1:-1] & level[2:] & (near[:-2, 1:-1] == centre) & (near[2:, 1:-1] == centre)
        flat, exact = (each.repeat(scale, axis=1)[:, None] for each in (flat, centre))
        kept = np.where(flat, exact, band.reshape(rows, scale, -1)).reshape(band.shape)
        # Floats leave the engine unclipped, but ringing must not take a mask past its own range.
        yield kept.clip(least, most) if kept.dtype.kind == "f" else kept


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
