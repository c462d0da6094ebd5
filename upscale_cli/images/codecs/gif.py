"""GIF. Frames are coded one at a time and joined here, so that a long animation streams."""

import io
import struct
from collections.abc import Iterator
from itertools import chain

import numpy as np

from upscale_cli.images.codecs import palettes, vips
from upscale_cli.images.limits import Limits
from upscale_cli.images.picture import (
    UNTIMED,
    Colour,
    Data,
    Encoding,
    Frame,
    Metadata,
    Page,
    Palette,
    Picture,
    Unreadable,
    grey_as_rgb,
)
from upscale_cli.images.pixels.bands import gather
from upscale_cli.images.pixels.dither import dithered
from upscale_cli.overlap import overlapped

IMAGE, CONTROL, COMMENT, APPLICATION = b",", b"!\xf9", b"!\xfe", b"!\xff"
LOOP, ICC, XMP = b"\x0bNETSCAPE2.0", b"\x0bICCRGBG1012", b"\x0bXMP DataXMP"
HAS_PALETTE, INTERLACED = 0x80, 0x40
SHORTEST = 2  # hundredths of a second; browsers play a shorter delay as `UNTIMED`
KEEP, CLEAR = 1, 2  # what happens to a frame once it has been shown
TOO_FAST = "browsers play GIF at up to 50 frames a second, so some frames were left out"

Drawn = tuple[np.ndarray, Frame]  # a result, and what it was made from
Indexed = tuple[np.ndarray, np.ndarray]  # (H, W) indices, and their (N, 4) colours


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


def end_of(data: Data) -> int:
    return 14 + _palette_size(data[10]) + sum(len(kind) + len(body) for kind, body in _blocks(data))


def _joined(pieces: bytes) -> bytes:
    found, at = [], 0
    while length := pieces[at]:
        found.append(pieces[at + 1 : at + 1 + length])
        at += length + 1
    return b"".join(found)


def _palette(data: Data, image: bytes, clear: int | None, *, first: bool) -> Palette:
    """A frame's own or the file's. Only a first frame that fills the screen shows its indices as stored."""
    own = image[9 : 9 + _palette_size(image[8])]
    alpha = b"" if clear is None else b"\xff" * clear + b"\0"
    colours = palettes.table(own or data[13 : 13 + _palette_size(data[10])], alpha)

    def indices() -> np.ndarray:
        from upscale_cli.images.codecs import pillow

        return np.asarray(pillow.open_as("GIF", data))

    bits = next(bits for bits in (1, 2, 4, 8) if len(colours) <= 1 << bits)
    return Palette(colours, bits, indices if first and image[:8] == bytes(4) + data[6:10] else None)


def read(data: Data, limits: Limits) -> Picture:
    limits.check_input([struct.unpack_from("<HH", data, 6)])
    durations: list[int] = []
    tables: list[Palette] = []
    clear: int | None = None
    duration, loop, text, icc, xmp = 0, 1, [], None, None
    for kind, body in _blocks(data):
        if kind == IMAGE:
            durations.append(duration if duration >= 10 * SHORTEST else UNTIMED)
            limits.check_frames(len(durations))
            tables.append(_palette(data, body, clear, first=not tables))
            duration, clear = 0, None
        elif kind == CONTROL:
            duration = 10 * struct.unpack_from("<H", body, 2)[0]
            clear = body[4] if body[1] & 1 else None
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
        for duration, table, pixels in zip(
            durations, tables, vips.to_arrays(strip, len(durations)), strict=True
        ):
            yield Frame(pixels, Colour.RGB, metadata, duration, palette=table if len(table.colours) else None)

    return Picture("GIF", [(image.width, image.height)] * len(durations), frames, loop=loop)


def encode(pages: Iterator[Page], encoding: Encoding) -> Iterator[bytes]:
    first = next(pages)
    yield _header(first, encoding)
    # Choosing a palette takes only one core.
    shared = _shared_table(first)
    yield from overlapped(
        lambda step: _frame(*step, shared, encoding), _steps(chain([first], pages), encoding)
    )
    yield b";"


def _timed(pages: Iterator[Page], encoding: Encoding) -> Iterator[tuple[Drawn, int]]:
    """Frames and delays that take the animation's time in a browser. Frames too short are left out."""
    held: list[tuple[Drawn, int]] = []
    elapsed, ticks = 0.0, 0
    for index, page in enumerate(pages, 1):
        drawn = gather(page.bands, page.size[1]), page.frame
        duration = 0 if encoding.loop is None else page.frame.duration or UNTIMED
        if duration % 10:
            encoding.note("GIF counts time in hundredths of a second; frame times are rounded")
        elapsed += duration
        delay = round(elapsed / 10) - ticks
        if duration and delay < SHORTEST:
            if index < encoding.count:
                encoding.note(TOO_FAST)
                continue
            # The last frame may stay on the screen, so it takes its time from the one before.
            before, both = (held[0][0], held[0][1] + delay) if held else (drawn, delay)
            if both >= 2 * SHORTEST:
                held, delay = [(before, both - SHORTEST)], SHORTEST
            else:
                encoding.note(TOO_FAST)
                held, delay = [], max(both, SHORTEST)
        yield from held
        held, ticks = [(drawn, min(delay, 0xFFFF))], round(elapsed / 10)
    yield from held


def _steps(
    pages: Iterator[Page], encoding: Encoding
) -> Iterator[tuple[np.ndarray, int, Indexed | None, np.ndarray | None, bool]]:
    """Each frame's colours, delay and indices, what is on the screen before it, and whether to clear that."""
    waiting: tuple[np.ndarray, int, Indexed | None] | None = None
    shown = None
    for (pixels, frame), delay in _timed(pages, encoding):
        indexed = (pixels[..., 0], frame.palette.colours) if frame.indexed and frame.palette else None
        colours = _packed(indexed[1][None])[0][indexed[0]] if indexed else _packed(pixels)
        if waiting is not None:
            # A frame cannot make a pixel transparent, so the one before it must clear the screen.
            clear = bool(((colours == 0) & (waiting[0] != 0)).any())
            yield *waiting, shown, clear
            shown = None if clear else waiting[0]
        waiting = colours, delay, indexed
    if waiting is not None:
        yield *waiting, shown, False


def _shared_table(first: Page) -> bytes:
    """The file's own palette: the first frame's, where that is kept."""
    return _table(first.frame.palette.colours) if first.frame.indexed and first.frame.palette else b""


def _table(colours: np.ndarray) -> bytes:
    return colours[:, :3].tobytes().ljust(3 << max(1, (len(colours) - 1).bit_length()), b"\0")


def _header(page: Page, encoding: Encoding) -> bytes:
    table = _shared_table(page)
    flags = 0x70 | (HAS_PALETTE | (len(table) // 3).bit_length() - 2 if table else 0)
    header = b"GIF89a" + struct.pack("<HHB2x", *page.size, flags) + table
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
    colours: np.ndarray,
    delay: int,
    indexed: Indexed | None,
    shown: np.ndarray | None,
    clear: bool,
    shared: bytes,
    encoding: Encoding,
) -> bytes:
    """Only what differs from the frame on the screen: that is smaller, and still parts do not flicker."""
    left = top = 0
    shown = None if indexed else shown  # a kept palette may have no entry to spare for "as before"
    if shown is not None:
        changed = colours != shown
        colours = colours * changed
    if shown is not None and not clear:
        rows, columns = (np.flatnonzero(changed.any(axis=axis)).tolist() or [0] for axis in (1, 0))
        top, left = rows[0], columns[0]
        colours = colours[top : rows[-1] + 1, left : columns[-1] + 1]
    coded = _from_indices(*indexed) if indexed else _coded(np.ascontiguousarray(colours), encoding)
    blocks = dict(_blocks(coded))
    control, image = blocks.get(CONTROL, bytes(6)), blocks[IMAGE]
    flags, palette = image[8], b""
    if not flags & HAS_PALETTE:
        flags, palette = flags & INTERLACED | coded[10] & 0x87, coded[13 : 13 + _palette_size(coded[10])]
    if indexed:
        own = _table(indexed[1])
        flags, palette = (0, b"") if own == shared else (HAS_PALETTE | (len(own) // 3).bit_length() - 2, own)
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
        indices, palette = dithered(colours, _chosen)
    else:
        palette = np.sort(np.array([colour for _, colour in counted], np.uint8).view("<u4")[:, 0])
        indices = np.searchsorted(palette, colours).astype(np.uint8)
    return _from_indices(indices, palette.view(np.uint8).reshape(-1, 4))


def _chosen(sample: np.ndarray) -> np.ndarray:
    """libimagequant's palette, which libvips gives only by way of a file."""
    image = vips.from_array(sample.view(np.uint8).reshape(-1, 1, 4), Colour.RGB)
    coded = image.gifsave_buffer(effort=7, dither=0, keep="none")
    return _packed(vips.to_array(vips.load("gif", coded)))


def _from_indices(indices: np.ndarray, colours: np.ndarray) -> bytes:
    from PIL import Image

    image, buffer = Image.fromarray(indices), io.BytesIO()
    image.putpalette(colours[:, :3].tobytes())
    clear = colours[:, 3].tobytes().find(0)
    image.save(
        buffer, "GIF", optimize=False, interlace=False, **({"transparency": clear} if clear >= 0 else {})
    )
    return buffer.getvalue()
