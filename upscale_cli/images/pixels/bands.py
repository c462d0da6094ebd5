"""Streams of bands: full-width runs of rows, (rows, W, C), from top to bottom."""

from collections.abc import Iterable, Iterator

import numpy as np

Bands = Iterator[np.ndarray]


def slices(bands: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """Views of about `size` bytes or one row, so that the steps applied to each stay in cache."""
    for band in bands:
        step = max(1, size // max(1, band[:1].nbytes))
        for top in range(0, len(band), step):
            yield band[top : top + step]


def regroup(bands: Iterable[np.ndarray], rows: int) -> Iterator[np.ndarray]:
    """Bands of exactly `rows` rows, but for the last. Only rows that straddle two bands are copied."""
    held: list[np.ndarray] = []
    missing = rows
    for band in bands:
        while len(band):
            held.append(band[:missing])
            band, missing = band[missing:], missing - len(held[-1])
            if not missing:
                yield held[0] if len(held) == 1 else np.concatenate(held)
                held, missing = [], rows
    if held:
        yield held[0] if len(held) == 1 else np.concatenate(held)


def in_multiples(bands: Iterable[np.ndarray], rows: int) -> Iterator[np.ndarray]:
    """Bands of any multiple of `rows` rows. Those that are so already pass as they are."""
    rest = np.empty(0)
    for band in bands:
        band = np.concatenate([rest, band]) if len(rest) else band
        whole = len(band) // rows * rows
        rest = band[whole:].copy()
        if whole:
            yield band[:whole]


def gather(bands: Iterable[np.ndarray], height: int) -> np.ndarray:
    """The whole picture. The bands are not held as well, and a single band is not copied."""
    whole, top = np.empty(0), 0
    for band in bands:
        if len(band) == height:
            whole = np.ascontiguousarray(band)
            continue
        if not top:
            whole = np.empty((height, *band.shape[1:]), band.dtype)
        whole[top : top + len(band)] = band
        top += len(band)
    return whole
