"""AVIF. libvips has the deep and lossless stills; Pillow has animation, and writes grey as grey."""

import io
import struct
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from upscale_cli.images.codecs import boxes, heif, vips
from upscale_cli.images.limits import Limits
from upscale_cli.images.metadata import exif, profiles
from upscale_cli.images.metadata.edits import turned
from upscale_cli.images.picture import (
    UNTIMED,
    Colour,
    Data,
    Encoding,
    Frame,
    Metadata,
    Page,
    Picture,
    colour_of,
    fill_16_bits,
    full_scale,
    grey_as_rgb,
    round_to,
    upright,
)
from upscale_cli.images.pixels.bands import gather

QUALITY = 90
SPEED = 9  # libaom's fastest; 8 saves a twelfth of the file in over twice the time
MONOCHROME = 0x10
IDENTITY = 0  # the matrix that lossless files use


def cicp_of(file: memoryview) -> bytes | None:
    """The code points of the decoded RGB, where they matter."""
    points = heif.code_points(file)
    cicp = bytes([points[0] & 0xFF, points[1] & 0xFF, 0, 1]) if points else None
    # Here a profile overrules them, but in PNG they would overrule it.
    if any(body[:4] in (b"prof", b"rICC") for body in heif.properties(file, b"colr")):
        return cicp if profiles.is_hdr(cicp) else None
    return cicp if cicp and not profiles.is_plain(cicp) else None


def read(data: Data, limits: Limits) -> Picture:
    file = memoryview(data)
    names = [name for name, _ in boxes.walk(file)]
    limits.check_input([struct.unpack(">4xII", size) for size in heif.properties(file, b"ispe")])
    codings = heif.properties(file, b"av1C", primary=False)
    grey = bool(codings) and all(coding[2] & MONOCHROME for coding in codings)
    if b"moov" in names:
        return _read_sequence(data, grey)
    image = vips.load("heif", data, unlimited=True)
    notes = []
    if image.get("n-pages") > 1 or b"tmap" in bytes(boxes.find(file, b"meta", b"iinf")):
        notes.append("only its main picture is kept, not the gain map or other pictures stored with it")
    metadata = Metadata(
        icc=vips.field(image, "icc-profile-data"), cicp=cicp_of(file), xmp=vips.field(image, "xmp-data")
    )
    # libheif turns the pixels as the container says, which overrules EXIF.
    metadata = replace(exif.attach(metadata, vips.field(image, "exif-data"), notes), orientation=1)
    is_turned = heif.properties(file, b"irot") or heif.properties(file, b"imir")
    metadata = turned(metadata) if is_turned else replace(turned(metadata), xmp=metadata.xmp)
    bits = image.get("bits-per-sample")

    def frames() -> Iterator[Frame]:
        pixels = fill_16_bits(vips.to_array(vips.load("heif", data, unlimited=True)), bits)
        if grey:
            pixels = _one_channel(pixels)
            if not heif.grey_is_full_range(file):  # libheif expands only colour
                step = np.float32(256 ** (pixels.itemsize - 1))
                level = (pixels[..., 0] / step - 16) / 219
                pixels[..., 0] = round_to(level * full_scale(pixels.dtype), pixels.dtype)
        yield Frame(pixels, colour_of(pixels), metadata, bits=bits if bits > 8 else None)

    points = heif.code_points(file)
    lossy = not points or points[2] != IDENTITY
    return Picture("AVIF", [(image.width, image.height)], frames, lossy, notes=notes)


def _one_channel(pixels: np.ndarray) -> np.ndarray:
    """Grey, and alpha if there is any, from grey stored as RGB."""
    return np.take(pixels, range(0, pixels.shape[2], 3), axis=2)


def _tracks_only(data: Data) -> bytearray:
    """The file without its still cover picture, whose flaws would make libavif refuse sound tracks."""
    copy, at = bytearray(data), 0
    for name, body in boxes.walk(memoryview(data)):
        if name == b"ftyp":
            copy[8 : 8 + len(body)] = b"avis" + bytes(body[4:]).replace(b"avif", b"avis")
        elif name == b"meta":
            copy[at + 4 : at + 8] = b"free"
        elif name == b"mdat":
            break
        at += 8 + len(body)
    return copy


def _read_sequence(data: Data, grey: bool) -> Picture:
    from upscale_cli.images.codecs import pillow

    file, image = memoryview(data), pillow.open_as("AVIF", _tracks_only(data))
    notes = []
    if any(coding[2] & 0x40 for coding in heif.properties(file, b"av1C")):
        notes.append("an animated AVIF is decoded at 8 bits")
    # Pillow leaves the pixels as they are stored, and reports the container's turn through EXIF.
    metadata = Metadata(icc=image.info.get("icc_profile"), cicp=cicp_of(file), xmp=image.info.get("xmp"))
    metadata = exif.attach(metadata, image.info.get("exif"), notes)
    count = getattr(image, "n_frames", 1)

    def frames() -> Iterator[Frame]:
        for index in range(count):
            image.seek(index)
            pixels = pillow.to_array(image)
            pixels = _one_channel(pixels) if grey else pixels
            yield Frame(pixels, colour_of(pixels), metadata, image.info["duration"])

    sizes = [upright(image.size, metadata.orientation)] * count
    return Picture("AVIF", sizes, frames, lossy=True, loop=_plays(file), notes=notes)


def _durations(track: memoryview) -> tuple[memoryview, int]:
    """The field with a track's whole duration, and the duration of one play, or 0 if none is stated."""
    header, edits = boxes.find(track, b"tkhd"), boxes.find(track, b"edts", b"elst")
    once = int.from_bytes(edits[8 : 16 if edits[0] else 12]) if edits else 0
    return header[28:36] if header[0] else header[20:24], once


def _plays(file: memoryview) -> int:
    track = boxes.find(file, b"moov", b"trak")
    edits, (whole, once) = boxes.find(track, b"edts", b"elst"), _durations(track)
    if edits and not edits[3] & 1:
        return 1
    plays = -(-int.from_bytes(whole) // once) if once else 0
    return 0 if plays > 0xFFFF or whole == b"\xff" * len(whole) else plays


def encode(pages: Iterator[Page], encoding: Encoding) -> Iterator[bytes | bytearray]:
    first = next(pages)
    frame = first.frame
    if encoding.loop is not None or (frame.colour is Colour.GREY and frame.pixels.dtype == np.uint8):
        yield _with_pillow(first, pages, encoding)
        return
    pixels = gather(first.bands, first.size[1])
    next(pages, None)
    bits = 8 if pixels.dtype == np.uint8 else 10 if frame.bits == 10 else 12
    if bits == 12 and frame.bits != 12:
        encoding.note("AVIF holds 12 bits at most; the result is rounded to them")
    if frame.colour is Colour.GREY:
        encoding.note("deep grey is stored in AVIF as three equal channels")
    coded = vips.from_array(grey_as_rgb(pixels), Colour.RGB).heifsave_buffer(
        compression="av1",
        Q=encoding.quality or QUALITY,
        lossless=encoding.lossless,
        bitdepth=bits,
        subsample_mode="off",
        effort=9 - SPEED,
        keep="none",
    )
    yield from heif.with_metadata(coded, first.metadata)


def _with_pillow(first: Page, rest: Iterator[Page], encoding: Encoding) -> bytearray:
    from PIL import Image

    images, durations, elapsed = [], [], 0.0
    for page in chain([first], rest):
        images.append(Image.fromarray(grey_as_rgb(gather(page.bands, page.size[1]))))
        durations.append(max(1, round(elapsed + (page.frame.duration or UNTIMED)) - round(elapsed)))
        elapsed += page.frame.duration or UNTIMED
    grey, metadata, buffer = first.frame.colour is Colour.GREY, first.metadata, io.BytesIO()
    if encoding.lossless and not grey:
        encoding.note("animated AVIF is not quite lossless; PNG and WebP are")
    images[0].save(
        buffer,
        "AVIF",
        save_all=True,
        append_images=images[1:],
        duration=durations,
        quality=100 if encoding.lossless else encoding.quality or QUALITY,
        subsampling="4:0:0" if grey else "4:4:4",
        speed=SPEED,
        icc_profile=metadata.icc or b"",
        exif=metadata.exif or b"",
        xmp=metadata.xmp or b"",
    )
    # Pillow has no setting for code points or the number of plays, but writes the fields.
    coded = bytearray(buffer.getbuffer())
    file = memoryview(coded)
    header_end = len(coded) - len(boxes.find(file, b"mdat"))
    at = 0
    while metadata.cicp and (at := coded.find(b"colrnclx", at + 1, header_end)) >= 0:
        struct.pack_into(">HH", coded, at + 8, *metadata.cicp[:2])
    for name, track in boxes.walk(boxes.find(file, b"moov")):
        if name == b"trak" and encoding.loop:
            whole, once = _durations(track)
            whole[:] = (once * encoding.loop).to_bytes(len(whole))
    return coded
