"""JPEG. libvips codes the pixels, a stripe at a time; the segments around them are ours."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from upscale_cli.images.codecs import vips
from upscale_cli.images.limits import Limits
from upscale_cli.images.metadata import exif, photoshop
from upscale_cli.images.picture import (
    Colour,
    Data,
    Encoding,
    Frame,
    Metadata,
    Page,
    Picture,
    Unreadable,
    upright,
)
from upscale_cli.images.pixels.bands import regroup

QUALITY = 95
APP0, APP1, APP2, APP11, APP13, APP14, COMMENT, SCAN = 0xE0, 0xE1, 0xE2, 0xEB, 0xED, 0xEE, 0xFE, 0xDA
SEQUENTIAL, LOSSLESS = (0xC0, 0xC1), (0xC3, 0xCB)
PADDING = re.compile("extraneous bytes before marker 0x(d9|da|c4)")  # libjpeg has no codes to tell it by
FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
JFIF, ICC, PHOTOSHOP = b"JFIF\0", b"ICC_PROFILE\0", b"Photoshop 3.0\0"
XMP, EXTENDED_XMP = b"http://ns.adobe.com/xap/1.0/\0", b"http://ns.adobe.com/xmp/extension/\0"
MOTION = re.compile(rb"Camera:(MotionPhoto|MicroVideo)(=.|>)1")
ROOM = 65533  # bytes in a segment
# Restart markers count to eight and start again. With one after every row of blocks, stripes
# of a multiple of 64 rows can be coded on their own and joined by the eighth.
CYCLE, LAST_RESTART = 64, b"\xff\xd7"
STRIPE_PIXELS = 1 << 21


def segments_of(data: Data) -> Iterator[tuple[int, bytes, int]]:
    """Marker, content and end of each segment, up to the first scan's header."""
    at, marker = 2, 0
    while marker != SCAN:
        at = data.find(b"\xff", at)  # some writers leave stray bytes between segments
        marker, length = struct.unpack_from(">xBH", data, at if at >= 0 else len(data))
        if marker in (0, 1, 0xFF) or 0xD0 <= marker <= 0xD8:
            at += 1
        else:
            at, content = at + 2 + length, data[at + 4 : at + 2 + length]
            yield marker, content, at


def read(data: Data, limits: Limits) -> Picture:
    segments = list(segments_of(data))

    def find(marker: int, prefix: bytes = b"") -> list[bytes]:
        return [
            body[len(prefix) :] for kind, body, _ in segments if kind == marker and body.startswith(prefix)
        ]

    marker, header = next(((kind, body) for kind, body, _ in segments if kind in FRAME_MARKERS), (0, b""))
    bits, height, width, channels = struct.unpack_from(">BHHB", header)
    if bits != 8 or channels not in (1, 3, 4):
        raise Unreadable(f"{bits}-bit, {channels}-channel JPEG is not supported")
    notes: list[str] = []
    packet = next(iter(find(APP1, XMP)), None)
    resources = photoshop.resources(b"".join(find(APP13, PHOTOSHOP)))
    for present, what in (
        (find(APP2, b"MPF\0"), "the gain map, preview or other views stored beside its main picture"),
        (packet and MOTION.search(packet), "the video stored beside its picture"),
        (find(APP1, EXTENDED_XMP), "the extended part of its XMP"),
        (find(APP11, b"JP"), "its signed content credentials, which hold only for the original"),
        (resources.keys() & photoshop.PATHS, "its Photoshop paths"),
    ):
        if present:
            notes.append(f"not kept: {what}")
    metadata = Metadata(
        icc=b"".join(piece[2:] for piece in sorted(find(APP2, ICC), key=lambda piece: piece[:1])) or None,
        xmp=packet,
        iptc=resources.get(photoshop.IPTC),
        text=tuple(("Comment", _text(comment)) for comment in find(COMMENT)),
    )
    with suppress(IndexError, struct.error):
        unit, across, down = struct.unpack_from(">2xBHH", find(APP0, JFIF)[0])
        if across and down and unit in (1, 2):
            metadata = replace(
                metadata, density=(across, down) if unit == 1 else (across * 2.54, down * 2.54)
            )
        elif across and down and across != down:
            metadata = replace(metadata, aspect=(across, down))
    metadata = exif.attach(metadata, next(iter(find(APP1, exif.PREFIX)), None), notes)

    def frames() -> Iterator[Frame]:
        yield Frame(_decode(_bare(segments, marker, data), notes), Colour(channels), metadata)

    sizes = [upright((width, height), metadata.orientation)]
    return Picture("JPEG", sizes, frames, lossy=marker not in LOSSLESS, notes=notes)


def _bare(segments: list[tuple[int, bytes, int]], coding: int, data: Data) -> bytes:
    """The file without the harmless flaws that cameras leave in headers, so that a warning means damage."""
    pieces = [b"\xff\xd8"]
    for marker, body, _ in segments:
        if marker == APP0 and body.startswith(JFIF):
            pieces.append(_jfif(Metadata()))
        elif marker == SCAN and coding in SEQUENTIAL:
            pieces.append(_segment(marker, body[:-3] + b"\0\x3f\0"))
        elif marker < APP0 or marker == APP14:
            pieces.append(_segment(marker, body))
    return b"".join([*pieces, memoryview(data)[segments[-1][2] :]])


def _decode(bare: bytes, notes: list[str]) -> np.ndarray:
    """libjpeg fills a hole in the data with grey and only warns, so its warnings are failures here."""
    try:
        return vips.to_array(vips.load("jpeg", bare, fail_on="warning"))
    except vips.Error as error:
        if not PADDING.search(vips.cause(error)):
            raise
    notes.append("it has stray bytes after its pixel data: usually padding, but look for damage")
    return vips.to_array(vips.load("jpeg", bare))


def _text(comment: bytes) -> str:
    try:
        return comment.rstrip(b"\0").decode()
    except UnicodeDecodeError:
        return comment.rstrip(b"\0").decode("latin-1")


def _segment(marker: int, body: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def _jfif(metadata: Metadata) -> bytes:
    dots = (min(max(1, round(value)), 0xFFFF) for value in metadata.density or metadata.aspect or (1, 1))
    return _segment(APP0, JFIF + struct.pack(">BBBHH2x", 1, 2, bool(metadata.density), *dots))


def encode(pages: Iterator[Page], encoding: Encoding) -> Iterator[bytes | memoryview]:
    for page in pages:
        width, height = page.size
        rows = height if encoding.tight else CYCLE * max(1, STRIPE_PIXELS // (CYCLE * width))
        for index, stripe in enumerate(regroup(page.bands, rows)):
            coded = vips.from_array(stripe, page.frame.colour).jpegsave_buffer(
                Q=encoding.quality or QUALITY,
                subsample_mode="auto" if encoding.tight else "off",  # that halves the colour under quality 90
                optimize_coding=encoding.tight,
                restart_interval=-(-width // 8) if height > rows else 0,
                keep="none",
            )
            segments = list(segments_of(coded))
            if index:
                yield LAST_RESTART
            else:
                yield b"\xff\xd8" + b"".join(_metadata_segments(page, encoding))
                for marker, body, _ in segments:
                    if marker in FRAME_MARKERS:
                        yield _segment(marker, body[:1] + height.to_bytes(2) + body[3:])
                    elif marker < APP0 or marker == APP14:  # the latter says how CMYK is stored
                        yield _segment(marker, body)
            yield memoryview(coded)[segments[-1][2] : -2]
    yield b"\xff\xd9"


def _metadata_segments(page: Page, encoding: Encoding) -> Iterator[bytes]:
    metadata = page.metadata
    if page.frame.colour is not Colour.CMYK:  # JFIF promises grey or YCbCr
        yield _jfif(metadata)
    elif metadata.density and not exif.has_density(metadata.exif):
        metadata = replace(metadata, exif=exif.with_density(metadata.exif, metadata.density))
    comments = [value if key == "Comment" else f"{key}: {value}" for key, value in metadata.text]
    for name, marker, prefix, body in (
        ("EXIF", APP1, exif.PREFIX, metadata.exif),
        ("XMP", APP1, XMP, metadata.xmp),
        *(("text", COMMENT, b"", comment.encode()) for comment in comments),
    ):
        if body and len(prefix + body) > ROOM:
            encoding.note(f"its {name} is over the 64 KB that JPEG has room for and was left out")
        elif body:
            yield _segment(marker, prefix + body)
    profile = _pieces(metadata.icc or b"", ROOM - len(ICC) - 2)
    if len(profile) > 255:
        raise Unreadable("its colour profile is over the 16 MB that JPEG has room for; write PNG or TIFF")
    for index, piece in enumerate(profile):
        yield _segment(APP2, ICC + bytes([index + 1, len(profile)]) + piece)
    for piece in _pieces(photoshop.wrap_iptc(metadata.iptc) if metadata.iptc else b"", ROOM - len(PHOTOSHOP)):
        yield _segment(APP13, PHOTOSHOP + piece)


def _pieces(block: bytes, size: int) -> list[bytes]:
    return [block[at : at + size] for at in range(0, len(block), size)]
