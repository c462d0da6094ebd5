"""WebP. libvips codes one frame at a time; the container is ours, so timing and metadata stay exact."""

import struct
from collections.abc import Iterator

from upscale_cli.images.codecs import vips
from upscale_cli.images.limits import Limits
from upscale_cli.images.metadata import exif
from upscale_cli.images.picture import (
    Colour,
    Data,
    Encoding,
    Frame,
    Metadata,
    Page,
    Picture,
    Unreadable,
    grey_as_rgb,
    upright,
)
from upscale_cli.images.pixels.bands import gather

QUALITY = 95
ANIMATED, XMP, EXIF, ALPHA, ICC = 2, 4, 8, 16, 32
REPLACE = 2  # a frame's flag: do not blend it with the one before


def _chunks(view: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    while len(view) >= 8:
        name, length = struct.unpack_from("<4sI", view)
        yield name, view[8 : 8 + length]
        view = view[8 + length + length % 2 :]


def _chunk(name: bytes, body: bytes | memoryview | None) -> bytes:
    return b"".join([struct.pack("<4sI", name, len(body)), body, bytes(len(body) % 2)]) if body else b""


def read(data: Data, limits: Limits) -> Picture:
    end = 8 + struct.unpack_from("<I", data, 4)[0]
    if end > len(data):
        raise Unreadable("truncated WebP")
    chunks = list(_chunks(memoryview(data)[12:end]))
    found = dict(chunks)
    parts = [body for name, body in chunks if name == b"ANMF"]
    limits.check_frames(len(parts))
    if header := found.get(b"VP8X"):
        size = int.from_bytes(header[4:7], "little") + 1, int.from_bytes(header[7:10], "little") + 1
    else:
        image = vips.load("webp", data)
        size = image.width, image.height
    icc, block, xmp = (bytes(found.get(name, b"")) or None for name in (b"ICCP", b"EXIF", b"XMP "))
    notes: list[str] = []
    metadata = exif.attach(Metadata(icc=icc, xmp=xmp), block, notes)
    durations = [int.from_bytes(part[12:15], "little") for part in parts]

    def frames() -> Iterator[Frame]:
        if not parts:
            yield Frame(vips.to_array(vips.load("webp", data)), Colour.RGB, metadata)
            return
        for duration, pixels in zip(
            durations, vips.to_arrays(vips.load("webp", data, n=-1), len(parts)), strict=True
        ):
            yield Frame(pixels, Colour.RGB, metadata, duration)

    lossy = b"VP8 " in found or any(b"VP8 " in dict(_chunks(part[16:])) for part in parts)
    loop = struct.unpack_from("<H", found[b"ANIM"], 4)[0] if parts else None
    return Picture(
        "WebP", [upright(size, metadata.orientation)] * max(1, len(parts)), frames, lossy, loop, notes
    )


def encode(pages: Iterator[Page], encoding: Encoding) -> Iterator[bytes]:
    body, flags, elapsed = [], 0, 0.0
    for page in pages:
        image = vips.from_array(grey_as_rgb(gather(page.bands, page.size[1])), Colour.RGB)
        if encoding.lossless:  # where Q is how hard to try
            coded = image.webpsave_buffer(lossless=True, exact=True, Q=25, effort=0, keep="none")
        else:
            coded = image.webpsave_buffer(Q=encoding.quality or QUALITY, exact=True, effort=2, keep="none")
        stored = (
            chunk for chunk in _chunks(memoryview(coded)[12:]) if chunk[0] in (b"ALPH", b"VP8 ", b"VP8L")
        )
        pixels = b"".join(_chunk(*chunk) for chunk in stored)
        size = b"".join((side - 1).to_bytes(3, "little") for side in page.size)
        metadata, flags = page.metadata, flags | ALPHA * page.frame.alpha
        if encoding.loop is not None:
            duration = min(round(elapsed + page.frame.duration) - round(elapsed), 2**24 - 1)
            elapsed += page.frame.duration
            pixels = _chunk(
                b"ANMF", bytes(6) + size + duration.to_bytes(3, "little") + bytes([REPLACE]) + pixels
            )
        body.append(pixels)
    if encoding.loop is not None:
        flags |= ANIMATED
        body.insert(0, _chunk(b"ANIM", struct.pack("<4xH", min(encoding.loop, 0xFFFF))))
    flags |= ICC * bool(metadata.icc) | EXIF * bool(metadata.exif) | XMP * bool(metadata.xmp)
    if flags:
        body[:0] = [_chunk(b"VP8X", struct.pack("<I", flags) + size), _chunk(b"ICCP", metadata.icc)]
        body += [_chunk(b"EXIF", metadata.exif), _chunk(b"XMP ", metadata.xmp)]
    if (length := 4 + sum(map(len, body))) >= 2**32 - 8:
        raise Unreadable("the result is over the 4 GB that WebP holds; write PNG")
    yield struct.pack("<4sI4s", b"RIFF", length, b"WEBP")
    yield from body
