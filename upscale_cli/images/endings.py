"""Whether another picture follows the first, as when several files are piped in one after another."""

import re
import struct
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from upscale_cli.images.formats import TGA, TIFF, Format
from upscale_cli.images.picture import Data, Unreadable
from upscale_cli.images.sniff import HEAD, sniff

MP_ENTRIES = 0xB002


def _after(marker: bytes) -> Callable[[Data], int]:
    return lambda data: data.find(marker) + len(marker) if data.find(marker) >= 0 else len(data)


def _png(data: Data) -> int:
    at, name = 8, b""
    while name != b"IEND":
        length, name = struct.unpack_from(">I4s", data, at)
        at += length + 12
    return at


def _jpeg(data: Data) -> int:
    """Past the gain map or other views that the file lists as its own."""
    from upscale_cli.images.codecs import jpeg
    from upscale_cli.images.metadata.ifd import Structure

    segments = list(jpeg.segments_of(data))
    end = data.find(b"\xff\xd9", segments[-1][2]) + 2
    for marker, body, stop in segments:
        if marker == jpeg.APP2 and body.startswith(b"MPF\0"):
            index = Structure(body[4:])
            entries = index.directory(index.first)[0][MP_ENTRIES].data
            listed = struct.iter_unpack(index.order + "4xII4x", entries)
            end = max(end, *(stop - len(body) + 4 + start + length for length, start in listed if start))
    return end


def _gif(data: Data) -> int:
    from upscale_cli.images.codecs import gif

    return gif.end_of(data)


def _boxes(data: Data) -> int:
    at = 0
    while at <= 12 or data[at + 4 : at + 8] not in (b"ftyp", b"JXL "):
        (length,) = struct.unpack_from(">I", data, at)
        at += max(8, struct.unpack_from(">Q", data, at + 8)[0] if length == 1 else length or len(data))
    return at


def _pnm(data: Data) -> int:
    from upscale_cli.images.codecs.read_only import PNM_HEADER

    header = PNM_HEADER.match(data[:4096])
    assert header
    kind, width, height = header[1], int(header[2]), int(header[3])
    if kind in b"123":  # written out in digits
        return next(
            (each.start() for each in re.finditer(rb"(?m)^P[1-6]\s", data) if each.start()), len(data)
        )
    if kind == b"4":
        return header.end(3) + 1 + -(-width // 8) * height
    samples = width * height * (3 if kind in b"6F" else 1)
    if kind in b"Ff":
        return data.find(b"\n", header.end(3) + 1) + 1 + 4 * samples
    return header.end() + 1 + samples * (1 + (int(header[4]) > 255))


def _repeated(data: Data) -> int:
    """Where a file's first bytes come again; for formats whose end is nowhere stated."""
    return data.find(data[:12], 1) % (len(data) + 1)


def _tiff(data: Data) -> int:
    """Its parts lie in any order, so: where, past all of its pages, another header leads to a page."""
    from upscale_cli.images.codecs.tiff_tags import Tag
    from upscale_cli.images.metadata.ifd import HEIGHT, WIDTH, Structure

    own, pages = Structure(data), {0: 0}
    at = own.first
    while at not in pages:
        fields, link = own.directory(at)
        strips = fields.get(Tag.STRIP_OFFSETS) or fields[Tag.TILE_OFFSETS]
        pages[at], at = max(link, *strips.values), own.follow(link)
    for found in islice(re.compile(TIFF.signature).finditer(data, max(pages.values())), 64):
        with suppress(struct.error, ValueError):
            other = Structure(data[found.start() :])
            if {WIDTH, HEIGHT, Tag.PHOTOMETRIC} <= other.directory(other.first)[0].keys():
                return found.start()
    return len(data)


ENDS: dict[str, Callable[[Data], int]] = {
    "PNG": _png,
    "JPEG": _jpeg,
    "GIF": _gif,
    "TIFF": _tiff,
    "WebP": lambda data: 8 + int.from_bytes(data[4:8], "little"),
    "BMP": lambda data: int.from_bytes(data[2:6], "little") or len(data),
    "QOI": _after(b"\0\0\0\0\0\0\0\x01"),
    "TGA": _after(b"TRUEVISION-XFILE.\0"),
    **dict.fromkeys(("PNM", "PFM"), _pnm),
    **dict.fromkeys(("AVIF", "HEIC", "JPEG XL"), _boxes),
    **dict.fromkeys(("DDS", "PSD", "JP2"), _repeated),
}


def is_followed(data: Data, format: Format) -> bool:
    with suppress(struct.error, LookupError, ValueError, TypeError, Unreadable):  # no end was found
        end = ENDS[format.name](data)
        following = sniff(data[end : end + HEAD].lstrip())
        return end > 1 and following is not None and (following != TGA or format == TGA)
    return False
