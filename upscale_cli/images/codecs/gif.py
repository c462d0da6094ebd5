"""GIF. Frames are coded one at a time and joined here, so that a long animation streams."""

import io
import struct
from collections.abc import Iterator
from itertools import chain

import numpy as np

from upscale_cli.images.codecs import vips
from upscale_cli.images.limits import Limits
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
)
from upscale_cli.images.pixels.bands import gather
from upscale_cli.overlap import overlapped

IMAGE, CONTROL, COMMENT, APPLICATION = b",", b"!\xf9", b"!\xfe", b"!\xff"
LOOP, ICC, XMP = b"\x0bNETSCAPE2.0", b"\x0bICCRGBG1012", b"\x0bXMP DataXMP"
HAS_PALETTE, INTERLACED = 0x80, 0x40
KEEP, CLEAR = 1, 2  # what happens to a frame once it has been shown


def _palette_size(flags: int) -> int:
    return 3 << (flags & 7) + 1 if flags & HAS_PALETTE else 0


def _blocks(data: Data) -> Iterator[tuple[bytes, bytes]]:
    """Each block's kind and the rest of it. Raises IndexError if the file ends before its trailer."""
    at = 13 + _palette_size(data[10])
    while data[at] != ord(";"):
        kind = IMAGE if data[at : at + 1] == IMAGE else data[at : at + 2]
        if kind[:1] not in b",!":
            raise Unreadable("damaged GIF: a block of an unknown kind")
        start = at = at + len(kind)
        if kind == IMAGE:
            at += 10 + _palette_size(data[at + 8])
        while length := data[at]:
            at += length + 1
        at += 1
        yield kind, data[start:at]


def _joined(pieces: bytes) -> bytes:
    found, at = [], 0
    while length := pieces[at]:
        found.append(pieces[at + 1 : at + 1 + length])
        at += length + 1
    return b"".join(found)


def read(data: Data, limits: Limits) -> Picture:
    limits.check_input([struct.unpack_from("<HH", data, 6)])
    durations: list[int] = []
    duration, loop, text, icc, xmp = 0, 1, [], None, None
    for kind, body in _blocks(data):
        if kind == IMAGE:
            durations.append(duration)
            limits.check_frames(len(durations))
            duration = 0
        elif kind == CONTROL:
            duration = 10 * struct.unpack_from("<H", body, 2)[0]
        elif kind == COMMENT:
            text.append(("Comment", _joined(body).decode(errors="replace")))
        elif kind == APPLICATION and body.startswith(LOOP + b"\x03\x01"):
            repeats = struct.unpack_from("<H", body, 14)[0]
            loop = repeats and repeats + 1
        elif kind == APPLICATION and body.startswith(ICC):
            icc = _joined(body[len(ICC) :])
        elif kind == APPLICATION and body.startswith(XMP):
            xmp = body[len(XMP) : -258]  # plain text, then a ramp that leads any reader to the end
    image, metadata = vips.load("gif", data), Metadata(icc=icc, xmp=xmp, text=tuple(text))

    def frames() -> Iterator[Frame]:
        strip = vips.load("gif", data, n=-1)
        for duration, pixels in zip(durations, vips.to_arrays(strip, len(durations)), strict=True):
            yield Frame(pixels, Colour.RGB, metadata, duration)

    return Picture("GIF", [(image.width, image.height)] * len(durations), frames, loop=loop)


def encode(pages: Iterator[Page], encoding: Encoding) -> Iterator[bytes]:
    first = next(pages)
    yield _header(first, encoding)
    # Choosing a palette takes longer than enlarging, and only one core.
    yield from overlapped(lambda step: _frame(*step, encoding), _steps(chain([first], pages), encoding))
    yield b";"


def _steps(
    pages: Iterator[Page], encoding: Encoding
) -> Iterator[tuple[np.ndarray, int, np.ndarray | None, bool]]:
    """Each frame's colours and delay, what is on the screen before it, and whether to clear that after it."""
    waiting: tuple[np.ndarray, int] | None = None
    shown, elapsed = None, 0.0
    for page in pages:
        colours = _packed(gather(page.bands, page.size[1]))
        if waiting is not None:
            # A frame cannot make a pixel transparent, so the one before it must clear the screen.
            clear = bool(((colours == 0) & (waiting[0] != 0)).any())
            yield *waiting, shown, clear
            shown = None if clear else waiting[0]
        if page.frame.duration % 10:
            encoding.note("GIF counts time in hundredths of a second; frame times are rounded")
        waiting = colours, min(round((elapsed + page.frame.duration) / 10) - round(elapsed / 10), 0xFFFF)
        elapsed += page.frame.duration
    if waiting is not None:
        yield *waiting, shown, False


def _header(page: Page, encoding: Encoding) -> bytes:
    header = b"GIF89a" + struct.pack("<HHB2x", *page.size, 0x70)
    if encoding.loop not in (None, 1):
        repeats = min(max((encoding.loop or 0) - 1, 0), 0xFFFF)
        header += APPLICATION + LOOP + struct.pack("<BBHx", 3, 1, repeats)
    for key, value in page.metadata.text:
        text = (value if key == "Comment" else f"{key}: {value}").encode()
        pieces = (text[at : at + 255] for at in range(0, len(text), 255))
        header += COMMENT + b"".join(bytes([len(piece)]) + piece for piece in pieces) + b"\0"
    return header


def _packed(pixels: np.ndarray) -> np.ndarray:
    """One RGBA number for each pixel: opaque, or 0."""
    pixels = grey_as_rgb(pixels)
    rgba = np.full((*pixels.shape[:2], 4), 255, np.uint8)
    rgba[..., :3] = pixels[..., :3]
    colours = rgba.view("<u4")[..., 0]
    if pixels.shape[2] == 4:
        colours[pixels[..., 3] < 128] = 0
    return colours


def _frame(
    colours: np.ndarray, delay: int, shown: np.ndarray | None, clear: bool, encoding: Encoding
) -> bytes:
    """Only what differs from the frame on the screen: that is smaller, and still parts do not flicker."""
    left = top = 0
    if shown is not None:
        changed = colours != shown
        colours = colours * changed
    if shown is not None and not clear:
        rows, columns = (np.flatnonzero(changed.any(axis=axis)).tolist() or [0] for axis in (1, 0))
        top, left = rows[0], columns[0]
        colours = colours[top : rows[-1] + 1, left : columns[-1] + 1]
    coded = _coded(np.ascontiguousarray(colours), encoding)
    blocks = dict(_blocks(coded))
    control, image = blocks.get(CONTROL, bytes(6)), blocks[IMAGE]
    flags, palette = image[8], b""
    if not flags & HAS_PALETTE:
        flags, palette = flags & INTERLACED | coded[10] & 0x87, coded[13 : 13 + _palette_size(coded[10])]
    disposal = (CLEAR if clear else KEEP) << 2 | control[1] & 1
    return b"".join(
        [
            CONTROL + struct.pack("<BBHBx", 4, disposal, delay, control[4]),
            IMAGE + struct.pack("<HH4sB", left, top, image[4:8], flags) + palette + image[9:],
        ]
    )


def _coded(colours: np.ndarray, encoding: Encoding) -> bytes:
    """A GIF of one frame, exact if its colours fit a palette."""
    from PIL import Image

    rgba = colours.view(np.uint8).reshape(*colours.shape, 4)
    counted = Image.fromarray(rgba).getcolors(256)
    if counted is None:
        encoding.note("GIF holds 256 colours a frame; PNG or WebP would keep them all")
        return vips.from_array(rgba, Colour.RGB).gifsave_buffer(effort=3, dither=0.5, keep="none")
    palette = np.sort(np.array([colour for _, colour in counted], np.uint8).view("<u4")[:, 0])
    image = Image.fromarray(np.searchsorted(palette, colours).astype(np.uint8))
    image.putpalette(palette.view(np.uint8).reshape(-1, 4)[:, :3].tobytes())
    buffer = io.BytesIO()
    image.save(buffer, "GIF", optimize=False, interlace=False, **({} if palette[0] else {"transparency": 0}))
    return buffer.getvalue()
