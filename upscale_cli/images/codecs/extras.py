"""HEIC and JPEG XL, whose decoders are optional."""

import io
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from upscale_cli.errors import import_extra
from upscale_cli.images.codecs import avif, boxes, jpeg
from upscale_cli.images.limits import Limits, Size
from upscale_cli.images.metadata import exif
from upscale_cli.images.metadata.edits import turned
from upscale_cli.images.picture import (
    Data,
    Frame,
    Metadata,
    Picture,
    Unreadable,
    colour_of,
    fill_16_bits,
    upright,
)
from upscale_cli.images.pixels.alpha import unpremultiply

ASPECTS = {1: (1, 1), 2: (12, 10), 3: (4, 3), 4: (3, 2), 5: (16, 9), 6: (5, 4), 7: (2, 1)}
JXL_TYPES = {1: np.uint8, 2: np.uint16, 4: np.float32}  # by bytes a sample


def heic(data: Data, limits: Limits) -> Picture:
    library = import_extra("pillow_heif", "heic", "reading HEIC")
    list(boxes.walk(memoryview(data)))  # libheif would skip metadata that is cut off
    file = library.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False)
    info, notes = file.info, []
    if len(file) > 1 or info.get("aux") or info.get("depth_images"):
        notes.append(
            "only its main picture is kept, not the gain map, depth or other pictures stored with it"
        )
    metadata = Metadata(
        icc=info.get("icc_profile") or None,
        cicp=avif.cicp_of(memoryview(data)),
        xmp=info.get("xmp"),
        iptc=next((block["data"] for block in info["metadata"] if block["type"] == "iptc"), None),
    )
    # libheif turns the pixels as the container says, which overrules EXIF.
    metadata = turned(replace(exif.attach(metadata, info.get("exif"), notes), orientation=1))
    bits = info["bit_depth"]

    def frames() -> Iterator[Frame]:
        width, height = file.size
        pixels = fill_16_bits(np.atleast_3d(np.array(file))[:height, :width], bits)
        pixels = unpremultiply(pixels) if file.premultiplied_alpha else pixels
        yield Frame(pixels, colour_of(pixels), metadata, bits=bits if 8 < bits < 16 else None)

    return Picture("HEIC", [file.size], frames, lossy=True, notes=notes)


def jxl(data: Data, limits: Limits) -> Picture:
    library = import_extra("pillow_jxl", "jxl", "reading JPEG XL")
    stream = memoryview(data)
    found = dict(reversed(list(boxes.walk(stream)))) if data[0] == 0 else {b"jxlc": stream}
    size, bits, lossy = _jxl_header(found.get(b"jxlc") or found[b"jxlp"][4:])
    notes: list[str] = []

    def frames() -> Iterator[Frame]:
        is_jpeg, info, decoded, profile, contents = library.Decoder()(bytes(data))
        if is_jpeg:  # the original file, rebuilt
            yield from jpeg.read(bytes(decoded), limits).frames()
            return
        depth = len(decoded) // (info.height * info.width * (info.num_channels + info.has_alpha_channel))
        pixels = np.frombuffer(decoded, JXL_TYPES[depth]).reshape(info.height, info.width, -1)
        if bits > 8 * depth:
            notes.append(f"the JPEG XL decoder gives 8 of its {bits} bits")
        blocks = {bytes(box.box_type): bytes(box.data) for box in contents}
        block = blocks.get(b"Exif", b"")
        metadata = Metadata(icc=bytes(profile) or None, xmp=blocks.get(b"xml "))
        metadata = exif.attach(metadata, block[4 + int.from_bytes(block[:4]) :], notes)
        yield Frame(pixels, colour_of(pixels), turned(replace(metadata, orientation=1)))

    return Picture("JPEG XL", [size], frames, lossy or b"jbrd" in found, notes=notes)


def _jxl_header(stream: memoryview) -> tuple[Size, int, bool]:
    """Upright size, depth, and whether it is lossy. The plugin tells nothing until it has decoded."""
    rest = int.from_bytes(stream[2:66], "little")

    def take(count: int) -> int:
        nonlocal rest
        taken, rest = rest & (1 << count) - 1, rest >> count
        return taken

    def size() -> Size:
        small = take(1)

        def side() -> int:
            return 8 * (take(5) + 1) if small else take((9, 13, 18, 30)[take(2)]) + 1

        height, aspect = side(), ASPECTS.get(take(3))
        return height * aspect[0] // aspect[1] if aspect else side(), height

    stored, orientation = size(), 1
    if take(1):  # all else has its default
        return stored, 8, True
    if take(1):
        orientation = take(3) + 1
        if take(1):
            size()  # for display only
        if take(1):
            raise Unreadable("JPEG XL with a preview frame is not supported")
        if take(1):
            raise Unreadable("animated JPEG XL is not supported: its decoder gives only one frame")
    floats, choice = take(1), take(2)
    bits = take(6) + 1 if choice == 3 else ((32, 16, 24) if floats else (8, 10, 12))[choice]
    take(4 * floats + 1)
    # The flag for lossy coding comes after any extra channels; without it, assume lossless.
    return upright(stored, orientation), bits, not take(2) and bool(take(1))
