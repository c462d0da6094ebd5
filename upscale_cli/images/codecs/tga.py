"""TGA, written uncompressed from the top down."""

import struct
from collections.abc import Iterator

import numpy as np

from upscale_cli.images.codecs import palettes, pillow
from upscale_cli.images.codecs.bmp import as_bgr
from upscale_cli.images.limits import Limits
from upscale_cli.images.picture import Colour, Data, Encoding, Page, Picture
from upscale_cli.images.pixels.bands import slices

MAPPED, TRUE_COLOUR, GREY, TOP_DOWN = 1, 2, 3, 0x20


def read(data: Data, limits: Limits) -> Picture:
    image = pillow.open_as("TGA", data)
    alpha_bits = data[17] & 0xF

    def mend(pixels: np.ndarray) -> np.ndarray:
        """Undeclared alpha is often real, but not where it would hide everything."""
        padding = image.mode == "RGBA" and not alpha_bits and not pixels[..., 3].any()
        return pixels[..., :3] if padding else pixels

    return palettes.attached(pillow.still("TGA", image, mend=mend), lambda: palettes.of_image(image, 8))


def encode(pages: Iterator[Page], encoding: Encoding) -> Iterator[bytes]:
    for page in pages:
        frame = page.frame
        kind = GREY if frame.colour is Colour.GREY else TRUE_COLOUR
        if frame.indexed and frame.palette:
            colours = frame.palette.colours
            depth = 3 if colours[:, 3].min() == 255 else 4
            layout = (len(colours), 8 * depth, *page.size, 8, TOP_DOWN | 8 * (depth == 4))
            yield (
                struct.pack("<xBB2xHB4xHHBB", 1, MAPPED, *layout) + as_bgr(colours[None, :, :depth]).tobytes()
            )
        else:
            pixel = 8 * frame.pixels.shape[2], TOP_DOWN | 8 * frame.alpha
            yield struct.pack("<2xB9xHHBB", kind, *page.size, *pixel)
        for band in slices(page.bands, 1 << 19):
            yield as_bgr(band).tobytes()
    yield bytes(8) + b"TRUEVISION-XFILE.\0"
