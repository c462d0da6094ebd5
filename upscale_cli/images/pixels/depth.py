"""Pictures of more than 8 bits, whose values may lie anywhere, through networks that know only 0 to 1."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from upscale_cli.images.picture import full_scale, round_to
from upscale_cli.images.pixels.alpha import spread
from upscale_cli.images.pixels.bands import Bands, regroup, slices
from upscale_cli.images.pixels.bounds import STRIP, among_nine, keep_outline, keep_smooth, padded

SAMPLE = 1 << 16  # pixels of a file from which its window is found
# Leave out a share of the values at each end. If the whole is over so many times as wide as the rest, then
# what lies more than so many widths beyond the rest is no part of the picture's range: a lamp, a hot pixel.
OUTLIERS = ((0.2, 150, 6), (0.02, 10, 1.5), (0.002, 2.5, 1))
APART = 10  # a single value so many widths from all others is a fill, however much ground it covers
OPEN = -math.inf, math.inf
FILL = 0.9  # the share of black to white that a photograph spans; more contrast makes a network oversharpen
SATURATED = 0.005  # the share of values at an extreme that shows it to be black or white
FAINTEST = 1 / 255  # of the window: networks know no fainter detail


def sample_of(plane: np.ndarray, known: np.ndarray | None = None, count: int = SAMPLE) -> np.ndarray:
    """About `count` of a plane's known pixels, and its extremes, as (N, C)."""
    pixels = plane.reshape(-1, plane.shape[2]) if known is None else plane[known]
    if len(pixels) <= count:
        return pixels
    extremes = [[choose(channel) for channel in pixels.T] for choose in (np.min, np.max)]
    # Steps of the golden ratio fall in with no width and no pattern.
    places = (np.arange(count) * (math.sqrt(5) - 1) / 2 % 1 * len(pixels)).astype(np.int64)
    return np.concatenate([pixels[places], extremes])


@dataclass(frozen=True)
class Window:
    """Which values are a picture's black and white."""

    black: np.ndarray  # for each channel
    width: float
    fences: tuple[float, float]  # what is beyond them would swamp the rest
    extremes: tuple[float, float]
    limits: tuple[float, float]  # which no result may pass, but beside what is beyond the fences

    @classmethod
    def whole(cls, dtype: np.dtype) -> Self:
        """For values whose black and white are known to be their type's."""
        white = full_scale(dtype)
        return cls(np.zeros(1), white, OPEN, (0, white), (0, white))

    @classmethod
    def of(cls, samples: Iterable[np.ndarray]) -> Self:
        """From `sample_of` each frame."""
        sample = np.concatenate(list(samples))
        whole = sample.dtype.kind != "f"
        sample = sample.astype(np.float64) if len(sample) else np.zeros((1, sample.shape[1]))
        extremes = float(sample.min()), float(sample.max())
        lamps = None if _is_ordinary(sample, white := _white(sample, whole)) else _past_lamps(sample)
        if lamps and lamps[1] < white and not whole and _is_ordinary(sample[sample <= white], white):
            lamps = lamps[0], white  # a night scene's own lights are no lamps, though a brighter one is
        fences = lamps or _past_fill(sample, white) or OPEN
        inside = ((sample >= fences[0]) & (sample <= fences[1])).all(axis=1)
        sample = sample[inside] if inside.any() else sample
        least, most, white = float(sample.min()), float(sample.max()), _white(sample, whole)
        floor = least if least < 0 or np.mean(sample == least) > SATURATED else 0
        limits = floor, most if np.mean(sample == most) > SATURATED else white if whole else math.inf
        if _is_ordinary(sample, white):
            return cls(np.zeros(1), white, fences, extremes, limits)
        black, width = sample.min(keepdims=True)[0], np.ptp(sample)
        if (widest := np.ptp(sample, axis=0).max()) < width / 2:  # channels far apart, as data may be
            black, width = sample.min(axis=0), widest
        width = float(width) / FILL or white
        return cls(black - width * (1 - FILL) / 2, width, fences, extremes, limits)


def _white(sample: np.ndarray, whole: bool) -> float:
    """Values of 10, 12 or 14 bits in a 16-bit file stay so."""
    return min(2**bits - 1 for bits in (8, 10, 12, 14, 16) if sample.max() < 2**bits) if whole else 1


def _is_ordinary(sample: np.ndarray, white: float) -> bool:
    inner = np.ptp(np.quantile(sample, [0.002, 0.998]))
    return bool(sample.min() >= 0 and sample.max() <= white and min(np.ptp(sample), 2 * inner) > white / 2)


def _past_lamps(sample: np.ndarray) -> tuple[float, float] | None:
    for share, ratio, reach in OUTLIERS:
        low, high = np.quantile(sample, [share, 1 - share]).tolist()
        width = high - low or abs(high)  # level ground has only its brightness to go by
        if 0 < ratio * width < np.ptp(sample):
            return low - reach * width, high + reach * width
    return None


def _past_fill(sample: np.ndarray, white: float) -> tuple[float, float] | None:
    """Two values from black to white are a drawing, and neither is a fill."""
    drawn = sample.min() >= 0 and sample.max() <= white
    for fill in (sample.min(), sample.max()):
        rest = sample[sample != fill]
        width = float(np.ptp(rest)) if rest.size else 0
        if (width or not drawn) and APART * width < np.ptp(sample) - width:
            return float(rest.min()) - width, float(rest.max()) + width
    return None


def through_window(
    enlarge: Callable[[np.ndarray], Bands], plane: np.ndarray, window: Window, scale: int, wrap: bool
) -> Bands:
    """`plane` through `enlarge`, which is given floats of about 0 to 1.

    The picture is enlarged as if its outliers were not there. If it has any, it is enlarged again in a
    window that holds them, and that result is taken right beside them.
    """

    def within(values: np.ndarray, black: np.ndarray, width: float) -> Bands:
        black, gain = black.astype(np.float32), np.float32(width)
        levels = (values - black) / gain
        step = 1 if plane.dtype.kind != "f" else float(np.spacing(abs(black).max() + gain / 2))
        # Grey stored as RGB comes back as one channel.
        bands: Bands = (
            band.repeat(3, 2) if band.shape[2] < levels.shape[2] else band for band in enlarge(levels)
        )
        bands = keep_smooth(bands, levels, scale, wrap, max(FAINTEST, 4 * step / width))
        return (strip * gain + black for strip in slices(bands, 4 * STRIP))

    (low, high), (least, most) = window.fences, window.extremes
    outliers = np.logical_or.reduce((plane < low) | (plane > high), axis=2)
    rest = spread(plane, ~outliers, wrap=wrap) if outliers.any() else plane
    bands: Bands = (band.clip(*window.limits) for band in within(rest, window.black, window.width))
    if outliers.any():
        # Ringing of a hundredth of a lamp would still swamp what is beside it.
        wide = keep_outline(
            within(plane, np.array([least]), most - least), plane.astype(np.float32), scale, wrap
        )
        bands = _where(among_nine(np.maximum, padded(outliers, 1, wrap)), wide, bands, scale)
    return (round_to(band, plane.dtype) for band in bands)


def _where(chosen: np.ndarray, these: Bands, others: Bands, scale: int) -> Bands:
    rows = max(1, STRIP // (chosen.shape[1] * scale**2))
    pairs = zip(regroup(these, rows * scale), regroup(others, rows * scale), strict=True)
    for top, pair in zip(range(0, len(chosen), rows), pairs, strict=True):
        yield np.where(chosen[top : top + rows, :, None].repeat(scale, 0).repeat(scale, 1), *pair)
