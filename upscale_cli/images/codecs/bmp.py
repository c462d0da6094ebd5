"""BMP. Rows are written from the top down, so that they stream."""

import struct
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from upscale_cli.images.codecs import palettes, pillow
from upscale_cli.images.limits import Limits
from upscale_cli.images.picture import (
    Colour,
    Data,
    Encoding,
    Frame,
    Metadata,
    Page,
    Picture,
    grey_as_rgb,
    round_to,
)
from upscale_cli.images.pixels.bands import slices

INCH = 0.0254
FILE_HEADER, PLAIN_HEADER, V5_HEADER = 14, 40, 124
EMBEDDED, SRGB, BIT_FIELDS = b"DEBM", b"BGRs", 3
MASKS = (0xFF0000, 0xFF00, 0xFF, 0xFF000000)


def read(data: Data, limits: Limits) -> Picture:
    header = data[FILE_HEADER : FILE_HEADER + V5_HEADER]
    if header[0] < PLAIN_HEADER:
        image = pillow.open_as("BMP", data)
        return palettes.attached(pillow.still("BMP", image), lambda: palettes.of_image(image, header[10]))
    width, height, bits, compression, *per_metre = struct.unpack_from("<4xii2xHI4xii", header)
    profile = None
    if header[0] == V5_HEADER and header[56:60] == EMBEDDED:
        start, length = struct.unpack_from("<II", header, 112)
        profile = data[FILE_HEADER + start : FILE_HEADER + start + length]
    across, down = (round(dots * INCH, 1) for dots in per_metre)
    metadata = Metadata(icc=profile, density=(across, down) if across > 0 and down > 0 else None)
    notes: list[str] = []

    def words() -> np.ndarray:
        stride = -(-width * bits // 32) * 32 // bits
        stored = np.frombuffer(
            data, f"<u{bits // 8}", stride * abs(height), *struct.unpack_from("<I", data, 10)
        )
        return stored.reshape(-1, stride)[:: -1 if height > 0 else 1, :width]

    def masked() -> Iterator[Frame]:
        """Pillow knows only some layouts, and drops the alpha of 16-bit ones."""
        *masks, alpha = struct.unpack_from("<4I", header.ljust(56), PLAIN_HEADER)
        masks += [alpha] if alpha and header[0] >= 56 else []
        stored = words()
        planes = [round_to((stored & mask) * np.float32(255 / mask), np.dtype(np.uint8)) for mask in masks]
        yield Frame(np.dstack(planes), Colour.RGB, metadata)

    def tell_of_spare_byte(pixels: np.ndarray) -> np.ndarray:
        if (bits, compression) == (32, 0) and np.ptp(words() >> 24):
            notes.append("its fourth channel, which the file does not declare as alpha, was left out")
        return pixels

    if (bits, compression) == (16, BIT_FIELDS):
        return Picture("BMP", [(width, abs(height))], masked)
    image = pillow.open_as("BMP", data)
    picture = replace(pillow.still("BMP", image, metadata, tell_of_spare_byte), notes=notes)
    return palettes.attached(picture, lambda: palettes.of_image(image, bits))


def as_bgr(band: np.ndarray) -> np.ndarray:
    return band if band.shape[2] < 3 else np.take(band, [2, 1, 0, 3][: band.shape[2]], axis=2)


def encode(pages: Iterator[Page], encoding: Encoding) -> Iterator[bytes]:
    for page in pages:
        (width, height), alpha, profile = page.size, page.frame.alpha, page.metadata.icc or b""
        bits = 32 if alpha else 8 * page.frame.colour.value
        palette = b"".join(bytes([level] * 3 + [0]) for level in range(256)) if bits == 8 else b""
        if page.frame.indexed and (table := page.frame.palette):
            bits = 4 if table.bits == 2 else table.bits
            palette = np.insert(table.colours[:, 2::-1], 3, 0, axis=1).tobytes()
        stride = -(-width * bits // 32) * 4
        header_size = V5_HEADER if alpha or profile else PLAIN_HEADER
        start = FILE_HEADER + header_size + len(palette)
        end = start + stride * height
        per_metre = (min(round(dpi / INCH), 2**31 - 1) for dpi in page.metadata.density or (0, 0))
        yield struct.pack("<2sI4xI", b"BM", end + len(profile), start)
        layout = (1, bits, BIT_FIELDS * alpha, stride * height)
        yield struct.pack(
            "<IiiHHIIiiI4x", header_size, width, -height, *layout, *per_metre, len(palette) // 4
        )
        if header_size == V5_HEADER:
            space = (EMBEDDED, 4, end - FILE_HEADER, len(profile)) if profile else (SRGB, 4, 0, 0)
            yield struct.pack("<4I4s48x3I4x", *MASKS, *space)
        yield palette
        for band in slices(page.bands, 1 << 19):
            rows = np.zeros((len(band), stride), np.uint8)
            band = palettes.packed(band, bits) if bits < 8 else as_bgr(grey_as_rgb(band) if alpha else band)
            rows[:, : band[0].size] = band.reshape(len(band), -1)
            yield rows.tobytes()
        yield profile
