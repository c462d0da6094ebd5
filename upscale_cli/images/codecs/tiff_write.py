"""Writing TIFF: deflated strips as they arrive, then the directories, then the header."""

import io
import struct
from collections.abc import Iterator

import numpy as np
from isal import isal_zlib

from upscale_cli.images.codecs import palettes
from upscale_cli.images.codecs.tiff_tags import DESCRIPTIVE, GEO, Tag
from upscale_cli.images.metadata import exif, ifd
from upscale_cli.images.metadata.ifd import Field
from upscale_cli.images.picture import Colour, Encoding, Frame, Page, Palette
from upscale_cli.images.pixels.bands import regroup

HEADER_ROOM = 16  # enough for BigTIFF's, since the choice is made last
CLASSIC_LIMIT = 2**32
STRIP_BYTES = 1 << 19
PHOTOMETRIC = {Colour.GREY: 1, Colour.RGB: 2, Colour.CMYK: 5}
DEFLATE, DIFFERENCES, STRAIGHT_ALPHA, FLOAT = 8, 2, 2, 3
GROUP_4, WHITE_IS_ZERO, PALETTE = 4, 0, 3
DESCRIPTION = 270
# Programs that keep the array's shape in the description would trust it over the new size.
SHAPE_DESCRIPTIONS = (b'{"shape"', b"shape=", b"ImageJ=", b"<?xml")


def encode(pages: Iterator[Page], encoding: Encoding) -> Iterator[bytes | bytearray]:
    """The last piece is the header, which replaces the first."""
    yield bytes(HEADER_ROOM)
    at = HEADER_ROOM
    written = []
    for page in pages:
        rows = max(1, min(page.size[1], STRIP_BYTES // (page.size[0] * page.frame.pixels[0, 0].nbytes)))
        edges = [at]
        for strip in regroup(page.bands, rows):
            packed = _compressed(strip, page.frame)
            edges.append(at := at + len(packed))
            yield packed
        written.append((_tags(page, rows, encoding), edges))
    yield bytes(at % 2)
    at += at % 2
    try:
        directories = _directories(written, at, big=False)
    except struct.error:  # an offset past 32 bits
        directories = None
    if directories is not None and at + len(directories) < CLASSIC_LIMIT:
        yield from (directories, struct.pack("<2sHI", b"II", 42, at))
    else:
        yield from (_directories(written, at, big=True), struct.pack("<2sHHHQ", b"II", 43, 8, 0, at))


def _compressed(strip: np.ndarray, frame: Frame) -> bytes:
    if not (frame.indexed and frame.palette):
        return isal_zlib.compress(_stored(strip, frame.bits).data, 2)
    rows = palettes.packed(strip, frame.palette.bits)
    if not _is_fax(frame.palette):
        return isal_zlib.compress(rows.tobytes(), 2)
    from PIL import Image

    # Group 4's codes are made for runs of white as 0. Pillow hands libtiff the bits as they are.
    inked = ~rows if frame.palette.colours[1, 0] else rows
    image, file = Image.frombytes("1", strip.shape[1::-1], inked.tobytes()), io.BytesIO()
    image.save(file, "TIFF", compression="group4", strip_size=2**31 - 1)
    structure = ifd.Structure(coded := file.getvalue())
    fields, _ = structure.directory(structure.first)
    start, length = (int(ifd.number(fields, tag, 0)) for tag in (Tag.STRIP_OFFSETS, Tag.STRIP_LENGTHS))
    return coded[start : start + length]


def _is_fax(palette: Palette) -> bool:
    return palette.bits == 1 and sorted(palette.colours[:, :3].sum(axis=1)) == [0, 3 * 255]


def _palette_tags(palette: Palette) -> dict[Tag, list[int]]:
    tags = {Tag.BITS: [palette.bits], Tag.PREDICTOR: []}
    if _is_fax(palette):
        return tags | {Tag.COMPRESSION: [GROUP_4], Tag.PHOTOMETRIC: [WHITE_IS_ZERO]}
    colours = np.zeros((3, 1 << palette.bits), int)
    colours[:, : len(palette.colours)] = palette.colours[:, :3].T
    return tags | {Tag.PHOTOMETRIC: [PALETTE], Tag.COLOUR_MAP: (257 * colours).ravel().tolist()}


def _stored(strip: np.ndarray, bits: int | None) -> np.ndarray:
    if strip.dtype.kind == "f" and bits:
        limit = np.finfo(np.float16).max
        return np.ascontiguousarray(np.where(np.isinf(strip), strip, strip.clip(-limit, limit)), "<f2")
    if strip.dtype.kind == "f":
        return np.ascontiguousarray(strip)
    differences = np.empty(strip.shape, strip.dtype.newbyteorder("<"))
    differences[:, 0] = strip[:, 0]
    np.subtract(strip[:, 1:], strip[:, :-1], out=differences[:, 1:])
    return differences


def _directories(written: list[tuple[ifd.Tree, list[int]]], at: int, big: bool) -> bytearray:
    packed, kind = bytearray(), ifd.LONG8 if big else ifd.LONG
    for index, (tags, edges) in enumerate(written, 1):
        strips = {
            Tag.STRIP_OFFSETS.value: Field.of(kind, edges[:-1]),
            Tag.STRIP_LENGTHS.value: Field.of(kind, np.diff(edges).tolist()),
        }
        directory, link = ifd.pack({**tags, **strips}, at + len(packed), big=big)
        if index < len(written):
            struct.pack_into("<Q" if big else "<I", directory, link, at + len(packed) + len(directory))
        packed += directory
    return packed


def _tags(page: Page, rows: int, encoding: Encoding) -> ifd.Tree:
    frame, metadata = page.frame, page.metadata
    channels, floats = frame.pixels.shape[2], frame.pixels.dtype.kind == "f"
    tags: dict[int, Field | ifd.Tree] = {}
    if metadata.exif:
        tags = {tag: value for tag, value in exif.to_tree(metadata.exif).items() if tag in DESCRIPTIVE}
    if isinstance(text := tags.get(DESCRIPTION), Field) and bytes(text.data).startswith(SHAPE_DESCRIPTIONS):
        del tags[DESCRIPTION]
        encoding.note("its description, which states the old layout of the pixels, was left out")
    shorts = {
        Tag.BITS: [frame.bits if floats and frame.bits else 8 * frame.pixels.itemsize] * channels,
        Tag.COMPRESSION: [DEFLATE],
        Tag.PHOTOMETRIC: [PHOTOMETRIC[frame.colour]],
        Tag.SAMPLES: [channels],
        Tag.PLANAR: [1],
        Tag.PREDICTOR: [] if floats else [DIFFERENCES],
        Tag.SAMPLE_FORMAT: [FLOAT] * channels if floats else [],
        Tag.EXTRA_SAMPLES: [STRAIGHT_ALPHA] if frame.alpha else [],
    }
    if frame.indexed and frame.palette:
        shorts |= _palette_tags(frame.palette)
    tags |= {tag: Field.of(ifd.SHORT, values) for tag, values in shorts.items() if values}
    for tag, length in ((ifd.WIDTH, page.size[0]), (ifd.HEIGHT, page.size[1]), (Tag.STRIP_ROWS, rows)):
        tags[tag] = Field.of(ifd.LONG, [length])
    if resolution := metadata.density or metadata.aspect:
        tags |= exif.density_fields(resolution, unit=2 if metadata.density else 1)
    for tag, kind, block in (
        (Tag.ICC, ifd.UNDEFINED, metadata.icc),
        (Tag.XMP, ifd.BYTE, metadata.xmp),
        (Tag.IPTC, ifd.UNDEFINED, metadata.iptc),
    ):
        if block:
            tags[tag] = Field(kind, block)
    for tag, value in metadata.geo:
        tags[tag] = Field(ifd.ASCII, value) if isinstance(value, bytes) else Field.of(GEO[tag], value)
    return tags
