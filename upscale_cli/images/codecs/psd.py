"""The merged picture of a Photoshop document."""

import struct
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from PIL import Image

from upscale_cli.images.codecs import pillow
from upscale_cli.images.limits import Limits
from upscale_cli.images.metadata import exif, photoshop
from upscale_cli.images.picture import (
    Colour,
    Data,
    Frame,
    Metadata,
    Picture,
    Unreadable,
    full_scale,
    round_to,
    upright,
)

BITMAP, INDEXED = 0, 2
COLOURS = {BITMAP: Colour.GREY, 1: Colour.GREY, INDEXED: Colour.GREY, 3: Colour.RGB, 4: Colour.CMYK}
VERSION_INFO = 0x421


def read(data: Data, limits: Limits) -> Picture:
    version, channels, height, width, bits, mode = struct.unpack_from(">H6xHIIHH", data, 4)
    if version != 1 or bits > 16 or mode not in COLOURS:
        variant = (
            "large (PSB)" if version != 1 else f"{bits}-bit" if bits > 16 else "Lab, duotone or multichannel"
        )
        raise Unreadable(f"{variant} PSD is not supported; export it as TIFF")
    resources_at = _after(data, 26)
    layers_at = _after(data, resources_at)
    merged_at = _after(data, layers_at)
    resources = photoshop.resources(data[resources_at + 4 : layers_at])
    if resources.get(VERSION_INFO, b"")[4:5] == b"\0":
        raise Unreadable("this PSD has no merged picture; save it with Maximize Compatibility")
    layers, colour = _layer_count(data, layers_at + 4, merged_at), COLOURS[mode]
    notes = [f"its {abs(layers)} layers come out merged"] if abs(layers) > 1 else []
    # Only a negative count of layers makes the first extra channel transparency.
    alpha = layers < 0 and channels > colour.value and mode not in (BITMAP, INDEXED)
    if channels > colour.value + alpha:
        notes.append("its extra channels, neither colour nor transparency, were left out")
    across, down = struct.unpack(">I4xI4x", resources.get(photoshop.RESOLUTION, bytes(16)))
    metadata = Metadata(
        icc=resources.get(photoshop.ICC),
        xmp=resources.get(photoshop.XMP),
        iptc=resources.get(photoshop.IPTC),
        density=(across / 65536, down / 65536) if across and down else None,
    )
    metadata = exif.attach(metadata, resources.get(photoshop.EXIF), notes)
    sizes = [upright((width, height), metadata.orientation)]
    if mode in (BITMAP, INDEXED):
        return replace(pillow.still("PSD", pillow.open_as("PSD", data), metadata), sizes=sizes, notes=notes)

    def frames() -> Iterator[Frame]:
        (compression,) = struct.unpack_from(">H", data, merged_at)
        if compression > 1:
            raise Unreadable("PSD with a ZIP-compressed merged picture is not supported")
        # The planes lie one under another, so they decode as one tall picture of bytes.
        tall = width * bits // 8, height * (colour.value + alpha)
        stored = data[merged_at + 2 + compression * 2 * channels * height :]
        planes = Image.frombytes("L", tall, stored, "packbits" if compression else "raw", "L").tobytes()
        pixels = np.frombuffer(planes, f">u{bits // 8}").reshape(-1, height, width).transpose(1, 2, 0)
        pixels = pixels.astype(f"u{bits // 8}", order="C")
        if alpha:
            _lift_off_white(pixels)
        if colour is Colour.CMYK:  # stored with no ink as the highest value
            pixels[..., :4] = ~pixels[..., :4]
        yield Frame(pixels, colour, metadata)

    return Picture("PSD", sizes, frames, notes=notes)


def _after(data: Data, section: int) -> int:
    return section + 4 + struct.unpack_from(">I", data, section)[0]


def _layer_count(data: Data, start: int, end: int) -> int:
    if end - start < 6:
        return 0
    length, count = struct.unpack_from(">Ih", data, start)
    if length:
        return count
    deep = data.find(b"8BIMLr16", start, end)  # where 16-bit documents keep their layers
    return struct.unpack_from(">h", data, deep + 12)[0] if deep >= 0 else 0


def _lift_off_white(pixels: np.ndarray) -> None:
    """Photoshop lays the colour on white. Other programs do not, and then some is too dark for that."""
    white = full_scale(pixels.dtype)
    cover = pixels[..., -1:] / np.float32(white)
    laid = pixels[..., :-1] - white * (1 - cover)
    if laid.min(initial=0, where=cover > 0) > -white / 100:
        pixels[..., :-1] = round_to(laid / np.where(cover > 0, cover, 1), pixels.dtype)
