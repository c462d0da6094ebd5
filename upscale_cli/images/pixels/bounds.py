"""Holding a network's result to what the input's pixels around each place allow.

A network only ever comes close, and on input unlike its training it strays. These rules know nothing of it,
so they hold for any weights. Each takes the bands of `plane` enlarged by `scale`, and changes them in place.
"""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view as windows

from upscale_cli.images.picture import round_to
from upscale_cli.images.pixels.bands import Bands, in_multiples

STRIP = 1 << 17  # a result's pixels handled at a time, so that they stay in cache
# By how many levels two channels may differ, given the most that they do in the input nearby.
COLOUR_ALLOWED = np.array([2, 2, 3, 6, 8] + [255] * 251, np.uint8)
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
STEEPEST = 2  # how much steeper than cubic interpolation's the guide to a hard edge is
FREEDOM = 0.8  # how much of the way from that guide to its bounds a network may go


def padded(plane: np.ndarray, margin: int, wrap: bool) -> np.ndarray:
    return np.pad(plane, [(margin, margin)] * 2 + [(0, 0)] * (plane.ndim - 2), "wrap" if wrap else "edge")


def among_nine(choose: np.ufunc, near: np.ndarray) -> np.ndarray:
    """The least or the greatest of each 3×3 square; so one smaller on every side."""
    near = choose(choose(near[:-2], near[1:-1]), near[2:])
    return choose(choose(near[:, :-2], near[:, 1:-1]), near[:, 2:])


def alongside(band: np.ndarray, top: int, scale: int) -> Iterator[tuple[np.ndarray, slice]]:
    """Views of a band as (rows, scale, W, scale, C), each with its rows of the input, from `top`."""
    blocks = band.reshape(len(band) // scale, scale, -1, scale, band.shape[2])
    step = max(1, STRIP // (band.shape[1] * scale))
    for first in range(0, len(blocks), step):
        strip = blocks[first : first + step]
        yield strip, slice(top + first, top + first + len(strip))


def _with_tops(bands: Bands, scale: int) -> Iterator[tuple[np.ndarray, int]]:
    top = 0
    for band in in_multiples(bands, scale):
        yield np.require(band, requirements=["C", "W"]), top
        top += len(band) // scale


def keep_neutral(bands: Bands, plane: np.ndarray, scale: int, wrap: bool) -> Bands:
    """Where RGB of uint8 or float32 is grey or nearly so, let no more colour come out. Luma stays."""
    red, green, blue = np.moveaxis(plane, 2, 0)
    spread = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    eight_bits = plane.dtype == np.uint8
    free, faint = (255, 4) if eight_bits else (np.inf, 4 / 255)
    if spread.min() > faint or (spread := among_nine(np.maximum, padded(spread, 1, wrap))).min() > faint:
        yield from bands
        return
    for band, top in _with_tops(bands, scale):
        for blocks, rows in alongside(band, top, scale):
            if not len(grey := np.flatnonzero(spread[rows].min(axis=0) <= faint)):
                continue
            columns = slice(grey[0], grey[-1] + 1)
            near = spread[rows, columns]
            allowed = COLOUR_ALLOWED.take(near) if eight_bits else np.where(near <= faint, 2 * near, free)
            _limit_colour(blocks[:, :, columns], allowed, free)
        yield band


def _limit_colour(blocks: np.ndarray, allowed: np.ndarray, free: float) -> None:
    rows, scale = blocks.shape[:2]
    samples = blocks.reshape(rows, scale, -1)
    # Each sample against the next, in one run through memory. Blue is followed by another pixel's red.
    limits = allowed.repeat(3 * scale, axis=1)
    limits[:, 2::3] = free
    steps = np.maximum(samples[..., :-1], samples[..., 1:])
    steps -= np.minimum(samples[..., :-1], samples[..., 1:])
    strays = steps > limits[:, None, :-1]
    if not strays.any():
        return
    line, at = np.divmod(np.flatnonzero(strays), strays.shape[2])
    pixels, places = samples.reshape(rows, scale, -1, 3), (line // scale, line % scale, at // 3)
    colour = pixels[places].astype(np.float32)
    red, green, blue = colour.T
    luma = (red * LUMA[0] + green * LUMA[1] + blue * LUMA[2])[:, None]
    spread = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    kept = allowed[places[0], places[2] // scale] / spread
    pixels[places] = round_to(luma + (colour - luma) * kept[:, None], blocks.dtype)


def keep_flats(bands: Bands, plane: np.ndarray, scale: int, wrap: bool) -> Bands:
    """Give each pixel of one channel that equals its eight neighbours its exact value back."""
    near = padded(plane, 1, wrap)
    flat = among_nine(np.minimum, near) == among_nine(np.maximum, near)
    for band, top in _with_tops(bands, scale):
        for blocks, rows in alongside(band, top, scale):
            exact, where = (each[rows].repeat(scale, axis=1)[:, None, :, 0] for each in (plane, flat))
            np.copyto(blocks.reshape(len(blocks), scale, -1), exact, where=where)
        yield band


def keep_outline(bands: Bands, plane: np.ndarray, scale: int, wrap: bool, freedom: float = FREEDOM) -> Bands:
    """Keep each channel within the range of the nine input pixels around it, and free of specks.

    Clipping alone would leave the crests of ringing standing. So the result stays near a guide that has
    none, a cubic interpolation with its hard edges made steeper, and meets it at either end of the range.
    """
    near = padded(plane, 3, wrap)
    for band, top in _with_tops(bands, scale):
        for blocks, rows in alongside(band, top, scale):
            for channel in range(plane.shape[2]):
                _guide(blocks[..., channel], near[rows.start : rows.stop + 6, :, channel], freedom)
        yield band


def _guide(blocks: np.ndarray, around: np.ndarray, freedom: float) -> None:
    scale = blocks.shape[1]
    least, most = (among_nine(choose, around) for choose in (np.minimum, np.maximum))
    down, across = np.nonzero((least != most)[2:-2, 2:-2])
    found = blocks[down, :, across].reshape(len(down), scale**2)
    blocks[:] = around[3:-3, None, 3:-3].repeat(scale, axis=2).reshape(len(blocks), 1, -1, scale)
    if not len(down):
        return

    def interpolated(values: np.ndarray, taps: np.ndarray) -> np.ndarray:
        squares = windows(values, (len(taps),) * 2)[down, across].reshape(len(down), -1)
        return np.einsum("nk,ks->ns", squares.astype(np.float32), np.kron(taps, taps))

    wider = among_nine(np.maximum, most).astype(np.float32) - among_nine(np.minimum, least)
    low, high = least[1:-1, 1:-1].astype(np.float32), most[1:-1, 1:-1].astype(np.float32)
    # A hard edge makes all of its change within three pixels, and a gradient half of that within five.
    hardness = (((high - low) / np.where(wider > 0, wider, 1) - 0.75) * 5).clip(0, 1)
    distances = _offsets(scale) - np.arange(-2, 3, dtype=np.float32)[:, None]
    line = np.maximum(0, 1 - abs(distances[1:-1]))
    guide = interpolated(around[1:-1, 1:-1], cubic(distances))
    guide += (STEEPEST - 1) * interpolated(hardness, line) * (guide - interpolated(low / 2 + high / 2, line))
    low, high = (bound[1:-1, 1:-1][down, across, None] for bound in (low, high))
    guide = guide.clip(low, high)
    room = freedom * np.maximum(np.minimum(guide - low, high - guide) - (high - low) / 128, 0)
    blocks[down, :, across] = round_to(found.clip(guide - room, guide + room), blocks.dtype).reshape(
        -1, scale, scale
    )


def keep_smooth(bands: Bands, plane: np.ndarray, scale: int, wrap: bool, least: float) -> Bands:
    """Let floats differ from a cubic interpolation by no more than the input does from a smooth curve.

    A network lays a faint grid over a gradient, which 8 bits round away and more do not. Roughness under
    `least` counts as none.
    """
    margins = [(3, 3), (3, 3), (0, 0)]
    near = np.pad(plane, margins, "wrap") if wrap else np.pad(plane, margins, "reflect", reflect_type="odd")
    taps = cubic(_offsets(scale)[:, None] - np.arange(-2, 3)).astype(np.float32)
    for band, top in _with_tops(bands, scale):
        for blocks, rows in alongside(band, top, scale):
            around = near[rows.start : rows.stop + 6]
            down, across = (abs(np.diff(around, 3, axis)) for axis in (0, 1))
            rough = np.maximum(
                np.maximum(down[:-1, 2:-2], down[1:, 2:-2]), np.maximum(across[2:-2, :-1], across[2:-2, 1:])
            )
            room = np.maximum(among_nine(np.maximum, rough).max(axis=2) - least, 0)
            room = room.repeat(scale * band.shape[2], axis=1)[:, None]
            wide = (
                (windows(around[1:-1, 1:-1], 5, axis=1) @ taps.T).swapaxes(2, 3).reshape(len(around) - 2, -1)
            )
            smooth = taps @ windows(wide, 5, axis=0).swapaxes(1, 2)
            result = blocks.reshape(smooth.shape)
            result.clip(smooth - room, smooth + room, out=result)
        yield band


def cubic(distance: np.ndarray) -> np.ndarray:
    """Keys' kernel with a = -0.5, as in MATLAB. It is exact on lines and parabolas."""
    x = np.abs(distance)
    return np.where(x <= 1, (1.5 * x - 2.5) * x * x + 1, ((-0.5 * x + 2.5) * x - 4) * x + 2) * (x < 2)


def _offsets(scale: int) -> np.ndarray:
    """Of a result's pixels from the centre of their input pixel."""
    return (np.arange(scale, dtype=np.float32) + 0.5) / scale - 0.5
