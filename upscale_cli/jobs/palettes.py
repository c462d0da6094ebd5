"""Pixel art under `nearest`: the result has the source's palette, and each pixel its index."""

from dataclasses import replace

import numpy as np

from upscale_cli.images.formats import GIF, Format
from upscale_cli.images.picture import Colour, Frame, Palette, grey_as_rgb
from upscale_cli.images.pixels.bands import slices


def holds(format: Format, palette: Palette) -> bool:
    alpha = palette.colours[:, 3]
    if format == GIF:  # one entry may be transparent, and only wholly
        return sorted(alpha[alpha < 255]) in ([], [0])
    return ("palette" if alpha.min() == 255 else "clear-palette") in format.holds


def indexed(frame: Frame) -> Frame | None:
    """The frame as places in its palette; None if it has a colour from elsewhere, as a composed one can."""
    palette = frame.palette
    assert palette
    indices = palette.indices() if palette.indices else _looked_up(frame.pixels, palette)
    if indices is None or indices.max() >= len(palette.colours):
        return None
    return replace(frame, pixels=indices[..., None], colour=Colour.GREY, indexed=True)


def coloured(frame: Frame, indices: np.ndarray) -> np.ndarray:
    """RGBA, from indices in that frame's palette."""
    assert frame.palette
    return frame.palette.colours[indices[..., 0]]


def _looked_up(pixels: np.ndarray, palette: Palette) -> np.ndarray | None:
    if palette.implied:
        return pixels[..., 0] >> 7
    known, firsts = np.unique(_words(palette.colours[None]), return_index=True)
    found = []
    for strip in slices([pixels], 1 << 18):
        words = _words(strip)
        places = np.searchsorted(known, words).clip(max=len(known) - 1)
        if not np.array_equal(known[places], words):
            return None
        found.append(firsts.astype(np.uint8)[places])
    return np.concatenate(found)


def _words(pixels: np.ndarray) -> np.ndarray:
    """One number for each colour. All that are transparent are 0."""
    pixels = grey_as_rgb(pixels)
    rgba = np.full((*pixels.shape[:2], 4), 255, np.uint8)
    rgba[..., : pixels.shape[2]] = pixels
    return rgba.view("<u4")[..., 0] * (rgba[..., 3] > 0)
