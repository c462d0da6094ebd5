"""BMP. Rows are written from the top down, so that they stream."""

import struct
from collections.abc import Iterator

import numpy as np

from upscale_cli.images.bands import slices
from upscale_cli.images.codecs import pillow
from upscale_cli.images.limits import Limits
from upscale_cli.images.picture import Data, Encoding, Metadata, Page, Picture, grey_as_rgb

INCH = 0.0254
FILE_HEADER, PLAIN_HEADER, V5_HEADER = 14, 40, 124
EMBEDDED, SRGB, BIT_FIELDS = b"DEBM", b"BGRs", 3
MASKS = (0xFF0000, 0xFF00, 0xFF, 0xFF000000)


def read(data: Data, limits: Limits) -> Picture:
    image = pillow.open_as("BMP", data)
    header = data[FILE_HEADER : FILE_HEADER + V5_HEADER]
    profile = None
    if header[0] == V5_HEADER and header[56:60] == EMBEDDED:
        start, length = struct.unpack_from("<II", header, 112)
        profile = data[FILE_HEADER + start : FILE_HEADER + start + length]
    across, down = (round(dpi, 1) for dpi in image.info.get("dpi", (0, 0)))
    density = (across, down) if across > 0 and down > 0 else None
    return pillow.still("BMP", image, Metadata(icc=profile, density=density))


def as_bgr(band: np.ndarray) -> np.ndarray:
    return band if band.shape[2] < 3 else np.take(band, [2, 1, 0, 3][: band.shape[2]], axis=2)


def encode(pages: Iterator[Page], encoding: Encoding) -> Iterator[bytes]:
    for page in pages:
        (width, height), alpha, profile = page.size, page.frame.alpha, page.metadata.icc or b""
        depth = 4 if alpha else page.frame.colour.value
        stride = -(-width * depth // 4) * 4
        palette = b"".join(bytes([level] * 3 + [0]) for level in range(256)) if depth == 1 else b""
        header_size = V5_HEADER if alpha or profile else PLAIN_HEADER
        start = FILE_HEADER + header_size + len(palette)
        end = start + stride * height
        per_metre = (min(round(dpi / INCH), 2**31 - 1) for dpi in page.metadata.density or (0, 0))
        yield struct.pack("<2sI4xI", b"BM", end + len(profile), start)
        layout = (1, 8 * depth, BIT_FIELDS * alpha, stride * height)
        yield struct.pack(
            "<IiiHHIIiiI4x", header_size, width, -height, *layout, *per_metre, len(palette) // 4
        )
        if header_size == V5_HEADER:
            space = (EMBEDDED, 4, end - FILE_HEADER, len(profile)) if profile else (SRGB, 4, 0, 0)
            yield struct.pack("<4I4s48x3I4x", *MASKS, *space)
        yield palette
        for band in slices(page.bands, 1 << 19):
            rows = np.zeros((len(band), stride), np.uint8)
            rows[:, : width * depth] = as_bgr(grey_as_rgb(band) if alpha else band).reshape(len(band), -1)
            yield rows.tobytes()
        yield profile
