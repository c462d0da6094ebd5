"""What the formats with a palette share."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from upscale_cli.images.picture import Palette, Picture

if TYPE_CHECKING:
    from PIL import Image


def table(rgb: bytes, alpha: bytes = b"") -> np.ndarray:
    """(N, 4) colours, opaque where `alpha` does not reach."""
    colours = np.frombuffer(rgb, np.uint8, len(rgb) // 3 * 3).reshape(-1, 3)[:256]
    return np.insert(colours, 3, list(alpha.ljust(len(colours), b"\xff")[: len(colours)]), axis=1)


BLACK_AND_WHITE = Palette(table(b"\0\0\0\xff\xff\xff"), 1, implied=True)


def attached(picture: Picture, palette: Callable[[], Palette | None]) -> Picture:
    """`palette` is asked once the frame has been decoded."""
    return replace(picture, frames=lambda: (replace(frame, palette=palette()) for frame in picture.frames()))


def of_image(image: "Image.Image", bits: int) -> Palette | None:
    if image.mode == "1":
        return BLACK_AND_WHITE
    if image.mode != "P":
        return None
    colours = np.array(image.getpalette("RGBA"), np.uint8).reshape(-1, 4)[: 1 << bits]
    return Palette(colours, bits, lambda: np.asarray(image))


def packed(indices: np.ndarray, bits: int) -> np.ndarray:
    """(H, W, 1) indices as rows of bytes, the first pixel in the highest bits."""
    rows, share = indices[..., 0], 8 // bits
    if bits in (1, 8):
        return np.packbits(rows, axis=1) if bits == 1 else rows
    rows = np.pad(rows, ((0, 0), (0, -rows.shape[1] % share)))
    return np.bitwise_or.reduce([rows[:, at::share] << 8 - bits * (at + 1) for at in range(share)])
