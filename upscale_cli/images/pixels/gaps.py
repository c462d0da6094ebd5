"""Samples that are no measurement: NaN, infinity, a fill value, or what a file declares as "no data"."""

import numpy as np

from upscale_cli.images.picture import Frame, full_scale
from upscale_cli.images.pixels.alpha import spread
from upscale_cli.images.pixels.bands import Bands, regroup
from upscale_cli.images.pixels.resample import nearest

LARGEST = 1e30  # beyond it lie only the fill values of maps, such as -3.4e38, declared or not


def gaps_of(frame: Frame) -> np.ndarray | None:
    """Which samples are, if any. As in GDAL, each channel has its own."""
    gaps = ~(abs(frame.pixels) < LARGEST) if frame.pixels.dtype.kind == "f" else None
    if frame.no_data is not None:
        declared = frame.pixels == frame.no_data
        declared[..., frame.colour.value :] = False  # transparent is not unknown
        gaps = declared if gaps is None else gaps | declared
    return gaps if gaps is not None and gaps.any() else None


def filled(pixels: np.ndarray, gaps: np.ndarray, wrap: bool) -> np.ndarray:
    """With the values around each gap grown into it."""
    return np.dstack([spread(pixels[..., [c]], ~gaps[..., c], wrap=wrap) for c in range(pixels.shape[2])])


def reopened(bands: Bands, frame: Frame, target: tuple[int, int]) -> Bands:
    """The bands of the filled frame, with gaps over the same ground, and nowhere else."""
    rows = max(1, (1 << 18) // target[0])
    for band, source in zip(regroup(bands, rows), regroup(nearest(frame.pixels, target), rows), strict=True):
        if (value := frame.no_data) is not None and (chance := gaps_of(_with(frame, band))) is not None:
            band = np.where(chance, _beside(value, band.dtype), band)
        gaps = gaps_of(_with(frame, source))
        yield band if gaps is None else np.where(gaps, source, band)


def _with(frame: Frame, pixels: np.ndarray) -> Frame:
    return Frame(pixels, frame.colour, no_data=frame.no_data)


def _beside(value: float, dtype: np.dtype) -> np.generic:
    """The nearest value that is not `value`."""
    if dtype.kind == "f":
        return np.nextafter(dtype.type(value), dtype.type(0 if value else 1))
    return dtype.type(value - 1 if value == full_scale(dtype) else value + 1)
