"""The formats that srup reads and does not write, extras aside."""

import re
import struct
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from upscale_cli.images.codecs import boxes, opencv, palettes, pillow, png
from upscale_cli.images.limits import Limits, Size
from upscale_cli.images.metadata import exif
from upscale_cli.images.picture import (
    Data,
    Frame,
    Metadata,
    Picture,
    Unreadable,
    colour_of,
    round_to,
    upright,
)

XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
EXIF_UUID, IPTC_UUID = b"JpgTiffExif->JP2", bytes.fromhex("33c7a4d2b81d4723a0baf1a3e097ad38")
SPACE = rb"(?:\s|#[^\n]*\n)+"
PNM_HEADER = re.compile(rb"P(.)%s(\d{1,10})%s(\d{1,10})(?:%s(\d{1,5}))?" % (SPACE, SPACE, SPACE))


def qoi(data: Data, limits: Limits) -> Picture:
    if data.rfind(b"\0\0\0\0\0\0\0\x01") < 0:
        limits.check_input([struct.unpack_from(">II", data, 4)])
        raise Unreadable("truncated QOI")
    return pillow.still("QOI", pillow.open_as("QOI", data))


def ico(data: Data, limits: Limits) -> Picture:
    entries = [struct.unpack_from("<BB4xHII", data, 6 + 16 * index) for index in range(data[4])]
    chosen = max(entries, key=lambda entry: ((entry[0] or 256) * (entry[1] or 256), entry[2]))
    length, start = chosen[3:]
    stored = data[start : start + length]
    if stored.startswith(png.SIGNATURE):
        picture = png.read(stored, limits)
    else:
        # Pillow decodes as it opens, so it is shown only this entry, and only after the check.
        width, doubled_height = struct.unpack_from("<II", stored, 4)
        limits.check_input([(width, doubled_height // 2)])
        at = 6 + 16 * entries.index(chosen)
        alone = b"\0\0\x01\0\x01\0" + data[at : at + 12] + struct.pack("<I", 22) + stored
        picture = pillow.still("ICO", pillow.open_as("ICO", alone))
    if len(entries) > 1:
        picture.notes.append(f"only the largest of its {len(entries)} icons is kept")
    return replace(picture, format="ICO")


def jp2(data: Data, limits: Limits) -> Picture:
    image = pillow.open_as("JPEG2000", data)
    dpi = image.info.get("dpi")
    metadata = Metadata(density=dpi if dpi and min(dpi) > 0 else None)
    stream = memoryview(data)
    notes: list[str] = []
    if data[0] == 0:
        for name, body in boxes.walk(stream):
            if name == b"jp2c":
                stream = body
            elif name == b"uuid" and body[:16] == XMP_UUID:
                metadata = replace(metadata, xmp=bytes(body[16:]))
            elif name == b"uuid" and body[:16] == IPTC_UUID:
                metadata = replace(metadata, iptc=bytes(body[16:]))
            elif name == b"uuid" and body[:16] == EXIF_UUID:
                metadata = exif.attach(metadata, bytes(body[16:]), notes)
            elif name == b"jp2h" and (colour := boxes.find(body, b"colr"))[:1] in (b"\x02", b"\x03"):
                metadata = replace(metadata, icc=bytes(colour[3:]))
    channels, depth = struct.unpack_from(">HB", stream, 40)
    bits = depth + 1
    if bits > 16 or (bits > 8 and (channels == 2 or image.mode == "CMYK")):
        raise Unreadable("signed, over 16-bit, or deep CMYK or grey-and-alpha JPEG 2000 is not supported")
    if bits <= 8:
        picture = pillow.still("JP2", image, metadata)
    else:
        picture = _deep("JP2", data, image.size, 2**bits - 1, metadata)
    return replace(picture, sizes=[upright(picture.size, metadata.orientation)], notes=notes)


def pnm(data: Data, limits: Limits) -> Picture:
    if not (header := PNM_HEADER.match(data[:4096])):
        raise Unreadable("damaged PNM: invalid header")
    size, white = (int(header[2]), int(header[3])), int(header[4] or 1)
    if header[1] in b"Ff":
        return _deep("PFM", data, size, None, Metadata())
    if header[1] not in b"14" and white > 255:
        return _deep("PNM", data, size, white, Metadata())
    image = pillow.open_as("PPM", data)
    return palettes.attached(pillow.still("PNM", image), lambda: palettes.of_image(image, 1))


def _deep(name: str, data: Data, size: Size, white: int | None, metadata: Metadata) -> Picture:
    """More than 8 bits, which Pillow would cut from a colour picture without a word."""

    def frames() -> Iterator[Frame]:
        pixels = opencv.decode(data)
        if white not in (None, 0xFFFF):
            pixels = round_to(pixels * np.float32(0xFFFF / (white or 1)), pixels.dtype)
        yield Frame(pixels, colour_of(pixels), metadata)

    return Picture(name, [size], frames)
