"""PNG and APNG. libvips decodes the pixels; the encoder is ours, around ISA-L's much faster deflate."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np
from isal import isal_zlib

from upscale_cli.images.codecs import palettes
from upscale_cli.images.limits import Limits, Size
from upscale_cli.images.metadata import exif, photoshop
from upscale_cli.images.picture import (
    Data,
    Encoding,
    Frame,
    Metadata,
    Page,
    Palette,
    Picture,
    Unreadable,
    colour_of,
    full_scale,
    upright,
)
from upscale_cli.images.pixels.alpha import over
from upscale_cli.images.pixels.bands import slices

SIGNATURE = b"\x89PNG\r\n\x1a\n"
DEPTHS = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by number of channels
COLOUR_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"mDCV", b"cLLI")
XMP_KEYWORD = "XML:com.adobe.xmp"
RAW_PROFILE = "Raw profile type "  # how ImageMagick and ExifTool store blocks in text chunks
METADATA_LIMIT = 64 << 20  # bytes, inflated
INCH = 0.0254
UP = 2
CLEAR, RESTORE = 1, 2  # what happens to a frame's region once it has been shown

Chunk = tuple[bytes, memoryview]


@dataclass
class _Part:
    """The stored rectangle of one frame."""

    size: Size
    left: int = 0
    top: int = 0
    duration: float = 0
    disposal: int = 0
    blend: bool = False
    data: list[memoryview] = field(default_factory=list)


def _chunk(name: bytes, *pieces: bytes | memoryview) -> bytes:
    checksum = isal_zlib.crc32(name)
    for piece in pieces:
        checksum = isal_zlib.crc32(piece, checksum)
    return b"".join([sum(map(len, pieces)).to_bytes(4), name, *pieces, checksum.to_bytes(4)])


def _chunks(data: Data, notes: list[str]) -> Iterator[Chunk]:
    view, at, name = memoryview(data), len(SIGNATURE), b""
    while name != b"IEND":
        length, name = struct.unpack_from(">I4s", data, at)
        end = at + 8 + length
        if isal_zlib.crc32(view[at + 4 : end]) == struct.unpack_from(">I", data, end)[0]:
            yield name, view[at + 8 : end]
        elif name[:1].isupper() or name in (b"tRNS", b"acTL", b"fcTL", b"fdAT"):
            raise Unreadable(f"damaged PNG: wrong checksum in its {name.decode('latin-1')} chunk")
        else:
            notes.append(f"its {name.decode('latin-1')} chunk is damaged and was left out")
        at = end + 4


def read(data: Data, limits: Limits) -> Picture:
    notes: list[str] = []
    chunks = _chunks(data, notes)
    name, header = next(chunks)
    if name == b"CgBI":
        raise Unreadable("Apple's CgBI variant of PNG is not supported")
    width, height, depth, kind = struct.unpack_from(">IIBB", header)
    if name != b"IHDR" or len(header) != 13 or depth not in DEPTHS.get(kind, ()):
        raise Unreadable("damaged PNG: invalid header")
    limits.check_input([(width, height)])
    still, others = _Part((width, height)), []
    parts: list[_Part] = []
    count = loop = 0
    for name, body in chunks:
        if name == b"acTL" and not still.data:
            count, loop = struct.unpack(">II", body)
            limits.check_frames(count)
        elif name == b"fcTL" and count:
            across, down, left, top, ticks, rate, disposal, blend = struct.unpack(">4x4I2H2B", body)
            if left + across > width or top + down > height:
                raise Unreadable("damaged PNG: a frame lies outside the picture")
            parts.append(_Part((across, down), left, top, 1000 * ticks / (rate or 100), disposal, blend == 1))
        elif name == b"IDAT":
            (parts[0] if parts else still).data.append(body)
        elif name == b"fdAT" and parts:
            parts[-1].data.append(body[4:])
        elif name[:1].isupper() and name not in (b"PLTE", b"IEND"):
            raise Unreadable(f"its PNG chunk {name.decode('latin-1')} is needed, and unknown to srup")
        else:
            others.append((name, body))
    if len(parts) != count or not all(part.data for part in parts or [still]):
        raise Unreadable("damaged PNG: pixel data is missing")
    if parts and still.data:
        notes.append("the still picture stored beside its animation was left out")
    metadata = _metadata(others, notes)
    palette = b"".join(_chunk(name, body) for name, body in others if name in (b"PLTE", b"tRNS"))
    colours, clear = (bytes(dict(others).get(name, b"")) for name in (b"PLTE", b"tRNS"))
    table = Palette(palettes.table(colours, clear)[: 1 << depth], depth) if kind == 3 else None
    if (kind, depth, clear) == (0, 1, b""):
        table = palettes.BLACK_AND_WHITE
    if table and parts and not _composes_within(table, parts, still.size):
        table = None
    key = None
    if len(clear) == {0: 2, 2: 6}.get(kind):
        stretch = max(1, 255 // (2**depth - 1))
        key = tuple(
            (value & 2**depth - 1) * stretch for value in struct.unpack(f">{len(clear) // 2}H", clear)
        )

    def decode(part: _Part, palette: bytes = palette) -> np.ndarray:
        from upscale_cli.images.codecs import vips

        start = SIGNATURE + _chunk(b"IHDR", struct.pack(">II", *part.size), header[8:]) + palette
        alone = b"".join([start, *(_chunk(b"IDAT", piece) for piece in part.data), _chunk(b"IEND")])
        return vips.to_array(vips.load("png", alone))

    def indices() -> np.ndarray:
        return decode(still, _chunk(b"PLTE", bytes(np.arange(1 << depth, dtype=np.uint8).repeat(3))))[..., 0]

    def frames() -> Iterator[Frame]:
        if not parts:
            pixels = decode(still)
            stored = table and replace(table, indices=None if table.implied else indices)
            yield Frame(pixels, colour_of(pixels), metadata, palette=stored, key=key)
        canvas = None
        for part in parts:
            pixels = decode(part)
            if pixels.shape[2] % 2 and _shows_background(parts, still.size):
                pixels = np.insert(pixels, pixels.shape[2], full_scale(pixels.dtype), axis=2)
            if canvas is None:
                canvas = np.zeros((height, width, pixels.shape[2]), pixels.dtype)
            region = canvas[part.top : part.top + part.size[1], part.left : part.left + part.size[0]]
            before = region.copy()
            region[:] = over(pixels, before) if part.blend and pixels.shape[2] % 2 == 0 else pixels
            yield Frame(canvas.copy(), colour_of(canvas), metadata, part.duration, palette=table)
            if part.disposal in (CLEAR, RESTORE):
                region[:] = before if part.disposal == RESTORE else 0

    sizes = [upright(still.size, metadata.orientation)] * max(count, 1)
    return Picture("PNG", sizes, frames, loop=loop if parts else None, notes=notes)


def _composes_within(palette: Palette, parts: list[_Part], size: Size) -> bool:
    """Whether laying the frames over each other makes no colour that the palette lacks."""
    alpha = palette.colours[:, 3]
    mixes = (alpha % 255).any() and any(part.blend for part in parts)
    return not mixes and (not alpha.all() or not _shows_background(parts, size))


def _shows_background(parts: list[_Part], size: Size) -> bool:
    """Whether opaque frames leave some of the transparent canvas to be seen."""
    cleared = any(part.disposal == CLEAR for part in parts[:-1]) or parts[0].disposal == RESTORE
    return parts[0].size != size or (cleared and any(part.size != size for part in parts))


def _metadata(chunks: list[Chunk], notes: list[str]) -> Metadata:
    room = METADATA_LIMIT

    def inflate(packed: bytes) -> bytes:
        nonlocal room
        stream = zlib.decompressobj()
        plain = stream.decompress(packed, max(room, 1))
        room -= len(plain)
        if not stream.eof:
            raise zlib.error
        return plain

    found: dict[bytes, bytes] = {}
    blocks: dict[str, bytes] = {}
    text = []
    for name, view in chunks:
        body = found[name] = bytes(view)
        try:
            if name == b"iCCP":
                blocks["icc"] = inflate(body.partition(b"\0")[2][1:])
            elif name in (b"tEXt", b"zTXt", b"iTXt"):
                keyword, _, value = body.partition(b"\0")
                if name == b"iTXt":
                    packed, value = value[0], value[2:].split(b"\0", 2)[2]
                else:
                    packed, value = name == b"zTXt", value[name == b"zTXt" :]
                key, value = keyword.decode("latin-1"), inflate(value) if packed else value
                if key == XMP_KEYWORD:
                    blocks["xmp"] = value
                elif key.startswith(RAW_PROFILE):
                    digits = value.split(b"\n", 3)[3].decode()
                    blocks.setdefault(key.removeprefix(RAW_PROFILE).lower(), bytes.fromhex(digits))
                elif not key.startswith("exif:"):  # ImageMagick's copies of EXIF would go stale
                    text.append((key, value.decode("utf-8" if name == b"iTXt" else "latin-1", "replace")))
        except (zlib.error, IndexError, ValueError):
            notes.append(f"its {name.decode()} chunk is damaged or too large and was left out")
    metadata = Metadata(
        icc=blocks.get("icc") or blocks.get("icm"),
        cicp=found[b"cICP"] if len(found.get(b"cICP", b"")) == 4 else None,
        png_colour=tuple((name, found[name]) for name in COLOUR_CHUNKS if name in found),
        xmp=blocks.get("xmp"),
        iptc=photoshop.unwrap_iptc(blocks.get("iptc") or blocks.get("8bim", b"")) or None,
        text=tuple(text),
    )
    with suppress(KeyError, struct.error):
        across, down, metres = struct.unpack(">IIB", found[b"pHYs"])
        if across and down and metres:
            metadata = replace(metadata, density=(_dpi(across), _dpi(down)))
        elif across and down and across != down:
            metadata = replace(metadata, aspect=(across, down))
    app1 = blocks.get("app1", b"")
    block = found.get(b"eXIf") or blocks.get("exif") or (app1 if app1.startswith(exif.PREFIX) else None)
    return exif.attach(metadata, block, notes)


def _dpi(per_metre: int) -> float:
    """PNG stores 72 dpi as 72.009; multiplying would make that error show."""
    whole = round(per_metre * INCH)
    return whole if round(whole / INCH) == per_metre and per_metre % 100 else per_metre * INCH


def encode(pages: Iterator[Page], encoding: Encoding) -> Iterator[bytes]:
    sequence = 0
    for index, page in enumerate(pages):
        if not index:
            *layout, tables = _layout(page.frame)
            header = struct.pack(">IIBB3x", *page.size, *layout)
            yield b"".join([SIGNATURE, _chunk(b"IHDR", header), *_metadata_chunks(page.metadata), tables])
            if encoding.loop is not None:
                yield _chunk(b"acTL", struct.pack(">II", encoding.count, encoding.loop))
        if encoding.loop is not None:
            seconds = min(page.frame.duration / 1000, 0xFFFF)
            delay = Fraction(seconds).limit_denominator(int(0xFFFF / max(seconds, 1))).as_integer_ratio()
            yield _chunk(b"fcTL", struct.pack(">3I8x2H2x", sequence, *page.size, *delay))
            sequence += 1
        for packed in filter(None, _deflate(page)):
            yield _chunk(b"fdAT", sequence.to_bytes(4), packed) if index else _chunk(b"IDAT", packed)
            sequence += bool(index)
    yield _chunk(b"IEND")


def _layout(frame: Frame) -> tuple[int, int, bytes]:
    """The depth, the colour type, and the chunks that these need."""
    if frame.indexed and (palette := frame.palette):
        if palette.implied:
            return 1, 0, b""
        alpha = palette.colours[:, 3].tobytes().rstrip(b"\xff")
        tables = _chunk(b"PLTE", palette.colours[:, :3].tobytes()) + (
            _chunk(b"tRNS", alpha) if alpha else b""
        )
        return palette.bits, 3, tables
    keyed = frame.key and not frame.alpha
    key = _chunk(b"tRNS", np.array(frame.key, ">u2").tobytes()) if keyed else b""
    return 8 * frame.pixels.itemsize, COLOUR_TYPES[frame.pixels.shape[2]], key


def _deflate(page: Page) -> Iterator[bytes]:
    """Each row as its difference from the row above: enlarged pictures are smooth, and it is one pass."""
    stream = isal_zlib.compressobj(2)
    above = np.zeros(1, np.uint8)
    for band in slices(page.bands, 1 << 19):
        if page.frame.indexed and page.frame.palette:
            band = palettes.packed(band, page.frame.palette.bits)
        rows = np.ascontiguousarray(band, band.dtype.newbyteorder(">")).reshape(len(band), -1).view(np.uint8)
        filtered = np.empty((len(rows), 1 + rows.shape[1]), np.uint8)
        filtered[:, 0] = UP
        np.subtract(rows[0], above, out=filtered[0, 1:])
        np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
        above = rows[-1].copy()
        yield stream.compress(filtered.data)
    yield stream.flush()


def _metadata_chunks(metadata: Metadata) -> Iterator[bytes]:
    if metadata.cicp:
        yield _chunk(b"cICP", metadata.cicp)
    if metadata.icc:
        yield _chunk(b"iCCP", b"ICC profile\0\0", zlib.compress(metadata.icc))
    for name, body in metadata.png_colour:
        yield _chunk(name, body)
    if metadata.density:
        per_metre = (min(max(1, round(dpi / INCH)), 2**31 - 1) for dpi in metadata.density)
        yield _chunk(b"pHYs", struct.pack(">IIB", *per_metre, 1))
    elif metadata.aspect:
        yield _chunk(b"pHYs", struct.pack(">IIB", *metadata.aspect, 0))
    if metadata.exif:
        yield _chunk(b"eXIf", metadata.exif)
    if metadata.xmp:
        yield _chunk(b"iTXt", XMP_KEYWORD.encode(), bytes(5), metadata.xmp)
    if metadata.iptc:
        block = photoshop.wrap_iptc(metadata.iptc)
        value = "\niptc\n{:8}\n{}\n".format(len(block), block.hex("\n", -36))
        yield _chunk(b"tEXt", f"{RAW_PROFILE}iptc\0{value}".encode())
    for key, value in metadata.text:
        if value.isascii():
            yield _chunk(b"tEXt", key.encode("latin-1"), b"\0", value.encode())
        else:
            yield _chunk(b"iTXt", key.encode("latin-1"), bytes(5), value.encode())
