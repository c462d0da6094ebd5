"""Reading TIFF. The tags are read here, and choose the library that decodes each page."""

import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from isal import isal_zlib

from upscale_cli.images.codecs import opencv, palettes, vips
from upscale_cli.images.codecs.tiff_tags import DESCRIPTIVE, GEO, STORAGE, Tag
from upscale_cli.images.limits import Limits, Size
from upscale_cli.images.metadata import exif, ifd, photoshop, profiles
from upscale_cli.images.metadata.ifd import Field, Structure
from upscale_cli.images.picture import (
    Colour,
    Data,
    Frame,
    Metadata,
    Palette,
    Picture,
    Unreadable,
    fill_16_bits,
    upright,
)
from upscale_cli.images.pixels.alpha import unpremultiply
from upscale_cli.images.sniff import RAW_CAUSE

GREY, RGB, PALETTE, CMYK, YCBCR, LAB, ICC_LAB = 1, 2, 3, 5, 6, 8, 9
COLOURS = {0: Colour.GREY, GREY: Colour.GREY, CMYK: Colour.CMYK} | dict.fromkeys(
    (RGB, PALETTE, YCBCR, LAB, ICC_LAB), Colour.RGB
)
SENSOR_DATA = (32803, 34892)  # photometric interpretations
OLD_JPEG, JPEG, LZMA, ZSTD, WEBP = 6, 7, 34925, 50000, 50001
FAX, PACKBITS, DEFLATE = (2, 3, 4, 32771), 32773, (8, 32946)
# libvips' wheel has these. Given another, it may return black rather than fail.
VIPS_COMPRESSIONS = (1, 5, JPEG, 32809, PACKBITS, *FAX, *DEFLATE)
UNSIGNED, SIGNED, FLOAT = 1, 2, 3
FLOAT_PREDICTOR = 3
PREMULTIPLIED, STRAIGHT = 1, 2
COMBINATION = "this TIFF's combination of depth, channels, layout and compression is not supported"
LARGEST = float(np.finfo(np.float32).max)
REDUCED, MASK = 1, 4  # bits of the subfile type


@dataclass(frozen=True)
class _Directory:
    fields: dict[int, Field]
    at: int
    link: int

    def get(self, tag: int, default: int = 0) -> int:
        return int(ifd.number(self.fields, tag, default))

    def block(self, tag: int) -> bytes | None:
        return bytes(self.fields[tag].data) if tag in self.fields else None

    @property
    def size(self) -> Size:
        return self.get(ifd.WIDTH), self.get(ifd.HEIGHT)

    @property
    def photometric(self) -> int:
        return self.get(Tag.PHOTOMETRIC, GREY)

    @property
    def extras(self) -> tuple[int, ...]:
        """What each sample beyond the colour is. Some writers add alpha without saying so."""
        stored = 1 if self.photometric == PALETTE else COLOURS[self.photometric].value
        stated = self.fields[Tag.EXTRA_SAMPLES].values if Tag.EXTRA_SAMPLES in self.fields else (STRAIGHT,)
        count = max(0, min(self.get(Tag.SAMPLES, stored) - stored, 0xFFFF))
        return (*stated, *[0] * count)[:count]

    @property
    def pieces(self) -> Iterator[tuple[int, int]]:
        """Where each strip or tile starts and ends."""
        for tags in ((Tag.STRIP_OFFSETS, Tag.STRIP_LENGTHS), (Tag.TILE_OFFSETS, Tag.TILE_LENGTHS)):
            starts, lengths = (self.fields[tag].values if tag in self.fields else () for tag in tags)
            yield from ((start, start + length) for start, length in zip(starts, lengths, strict=False))

    @property
    def is_half(self) -> bool:
        return self.get(Tag.BITS) == 16 and self.get(Tag.SAMPLE_FORMAT) == FLOAT

    @property
    def as_integers(self) -> bool:
        """libvips reads a half float's NaN as infinity, so it is asked for the bare bits where it can be."""
        return self.is_half and self.library == "vips" and self.get(Tag.PREDICTOR) != FLOAT_PREDICTOR

    @property
    def library(self) -> str:
        bits, compression = self.get(Tag.BITS, 1), self.get(Tag.COMPRESSION, 1)
        if bits in (10, 12, 14, 64) or compression == WEBP:
            return "opencv"
        tiled_planes = (
            self.get(Tag.PLANAR) == 2 and Tag.TILE_WIDTH in self.fields and self.get(Tag.SAMPLES) > 1
        )
        subsampled = self.photometric == YCBCR and compression != JPEG
        if (
            compression not in VIPS_COMPRESSIONS
            or tiled_planes
            or subsampled
            or Tag.PHOTOMETRIC not in self.fields
        ):
            # Pillow keeps more than 8 bits only in grey.
            return "pillow" if bits <= 8 or self.get(Tag.SAMPLES, 1) == 1 else "opencv"
        return "vips"


def read(data: Data, limits: Limits) -> Picture:
    structure = Structure(data)
    directories: dict[int, _Directory] = {}
    at = structure.first
    while at and at not in directories:
        fields, link = structure.directory(at)
        directories[at] = _Directory(fields, at, link)
        limits.check_frames(len(directories))
        at = structure.follow(link)
    if any(_is_raw(structure, directory) for directory in directories.values()):
        raise Unreadable(RAW_CAUSE)
    if structure.cut_short:
        raise Unreadable("truncated TIFF")
    pages = [page for page in directories.values() if not page.get(Tag.SUBFILE_TYPE) & (REDUCED | MASK)]
    notes = []
    if not pages and len(directories) == 1:
        pages = list(directories.values())
    if not pages:
        raise Unreadable("damaged TIFF: it has no full-size page")
    if len(pages) < len(directories):
        notes.append("the previews or masks stored beside its pages were left out")
    for page in pages:
        _check(page, len(data), notes)

    def frames() -> Iterator[Frame]:
        described = [_metadata(structure, page) for page in pages]
        copy = data if isinstance(data, mmap.mmap) else bytearray(data)  # a map is private already
        for page, metadata in zip(pages, described, strict=True):
            yield replace(_decode(copy, structure, page, metadata), palette=_palette(copy, structure, page))

    sizes = [upright(page.size, exif.orientation(page.fields)) for page in pages]
    lossy = any(page.get(Tag.COMPRESSION) in (OLD_JPEG, JPEG) for page in pages)
    return Picture("TIFF", sizes, frames, lossy, notes=notes)


def _is_raw(structure: Structure, directory: _Directory) -> bool:
    """RAW files lead with a thumbnail, and keep the sensor's data in a later or lower directory."""
    if directory.photometric in SENSOR_DATA or Tag.DNG_VERSION in directory.fields:
        return True
    below = (
        directory.fields[Tag.SUB_DIRECTORIES].values[:16] if Tag.SUB_DIRECTORIES in directory.fields else ()
    )
    return any(
        page.photometric in SENSOR_DATA or page.size[0] > directory.size[0]
        for page in (_Directory(structure.directory(at)[0], at, 0) for at in below)
    )


def _check(page: _Directory, file_size: int, notes: list[str]) -> None:
    bits, kind, compression = (
        page.get(Tag.BITS, 1),
        page.get(Tag.SAMPLE_FORMAT, 1),
        page.get(Tag.COMPRESSION, 1),
    )
    if page.photometric not in COLOURS or (page.photometric == CMYK and page.get(Tag.INK_SET, 1) != 1):
        raise Unreadable(f"TIFF with photometric interpretation {page.photometric} is not supported")
    if compression not in (*VIPS_COMPRESSIONS, OLD_JPEG, LZMA, ZSTD, WEBP):
        raise Unreadable(f"TIFF with compression scheme {compression} is not supported")
    if (kind, bits, page.photometric, page.library) == (SIGNED, 16, GREY, "vips") and not page.extras:
        notes.append("its signed integers became floats")
    elif bits not in {UNSIGNED: (1, 2, 4, 8, 10, 12, 14, 16), FLOAT: (16, 32, 64)}.get(kind, ()):
        name = {UNSIGNED: "integer", SIGNED: "signed integer", FLOAT: "float"}.get(kind, "complex")
        raise Unreadable(f"TIFF with {bits}-bit {name} samples is not supported")
    # OpenCV scrambles separate planes, has no LZMA, and gets only plain grey and RGB right.
    plain = page.photometric in (GREY, RGB) and (page.get(Tag.PLANAR) != 2 or page.get(Tag.SAMPLES) == 1)
    if page.library == "opencv" and (not plain or compression in (LZMA, ZSTD) or (bits == 8 and page.extras)):
        raise Unreadable(COMBINATION)
    if bits < 8 and page.photometric == RGB:
        raise Unreadable(COMBINATION)
    if any(end > file_size for _, end in page.pieces):
        raise Unreadable("truncated TIFF")
    spare = len(page.extras) - any(extra in (PREMULTIPLIED, STRAIGHT) for extra in page.extras)
    if spare > 1 and COLOURS[page.photometric] is Colour.GREY:
        raise Unreadable(f"multispectral TIFF ({page.get(Tag.SAMPLES)} bands) is not supported")
    if spare:
        notes.append(f"{spare} extra channel(s), neither colour nor transparency, were left out")
    if page.photometric in (LAB, ICC_LAB):
        if page.get(Tag.SAMPLES) < 3 or kind == FLOAT or page.library != "vips":
            raise Unreadable("this variant of Lab TIFF is not supported")
        notes.append("Lab was converted to sRGB")
    if bits == 64:
        notes.append("64-bit floats were rounded to 32 bits")
    if Tag.LAYERS in page.fields:
        notes.append("its Photoshop layers were left out; the merged picture is kept")


def _metadata(structure: Structure, page: _Directory) -> Metadata:
    described = {tag: field for tag, field in page.fields.items() if tag in DESCRIPTIVE}
    try:
        tree = structure.tree(described)
    except exif.DAMAGE:
        tree = structure.tree(described, ())
    density, ratio = exif.density(page.fields), exif.resolution(page.fields)
    uneven = ratio and not density and ratio[0] != ratio[1]
    return Metadata(
        icc=None if page.photometric in (LAB, ICC_LAB) else page.block(Tag.ICC),
        exif=exif.from_tree(tree) if tree else None,
        xmp=page.block(Tag.XMP),
        iptc=page.block(Tag.IPTC)
        or photoshop.resources(page.block(Tag.PHOTOSHOP) or b"").get(photoshop.IPTC),
        geo=tuple(
            (tag, bytes(field.data) if GEO[tag] == ifd.ASCII else field.values)
            for tag, field in page.fields.items()
            if GEO.get(tag) == field.kind
        ),
        density=density,
        aspect=(round(ratio[0] * 100) or 1, round(ratio[1] * 100) or 1) if ratio and uneven else None,
        orientation=exif.orientation(page.fields),
    )


@contextmanager
def _alone(copy: bytearray | mmap.mmap, structure: Structure, page: _Directory) -> Iterator[None]:
    """Decoders see a file of this one page, with nothing to turn, divide by alpha, convert or warn about.

    They would each do those differently, and would walk all the pages to reach one.
    """
    order, room = structure.order, struct.calcsize(structure.pointer)
    changes = {
        Tag.EXTRA_SAMPLES: [STRAIGHT if extra == PREMULTIPLIED else extra for extra in page.extras],
        Tag.PHOTOMETRIC: [RGB if page.photometric in (LAB, ICC_LAB) else page.photometric],
    }
    if page.as_integers:
        changes[Tag.SAMPLE_FORMAT] = [UNSIGNED] * page.get(Tag.SAMPLES, 1)
        changes[Tag.PHOTOMETRIC] = [page.photometric or GREY]  # bare bits must not be inverted
    original = copy[page.at : page.link + room]
    for tag, values in changes.items():
        if field := page.fields.get(tag):
            changed = Field.of(field.kind, values, order).data[: len(field.data)]
            copy[field.place : field.place + len(changed)] = changed
    entries = [page.fields[tag].entry for tag in sorted(STORAGE & page.fields.keys())]
    table = struct.pack(order + ("Q" if structure.big else "H"), len(entries))
    table += b"".join(copy[at : at + 4 + 2 * room] for at in entries) + bytes(room)
    copy[page.at : page.at + len(table)] = table
    struct.pack_into(order + structure.pointer, copy, structure.first_link, page.at)
    try:
        yield
    finally:  # the page's fields are views of a mapped file
        copy[page.at : page.at + len(original)] = original


def _palette(copy: bytearray | mmap.mmap, structure: Structure, page: _Directory) -> Palette | None:
    bits = page.get(Tag.BITS, 1)
    if page.extras or bits > 8:
        return None
    if page.photometric != PALETTE or Tag.COLOUR_MAP not in page.fields:
        return palettes.BLACK_AND_WHITE if bits == 1 and page.photometric in (0, GREY) else None

    def indices() -> np.ndarray:
        from upscale_cli.images.codecs import pillow

        with _alone(copy, structure, page):
            return np.asarray(pillow.open_as("TIFF", copy))

    colours = np.reshape(page.fields[Tag.COLOUR_MAP].values, (3, -1)).T
    colours = colours >> 8 if colours.max() > 255 else colours  # some writers store 8 bits
    table = palettes.table(colours.astype(np.uint8).tobytes())[: 1 << bits]
    return Palette(table, bits, indices)


def _verify_deflate(data: memoryview, page: _Directory) -> None:
    """libtiff stops once a strip is full, which in a damaged one is before the checksum."""
    for start, end in set(page.pieces):
        stream = isal_zlib.decompressobj()
        for at in range(start, end, 1 << 14):
            if not stream.eof:
                stream.decompress(data[at : min(at + (1 << 14), end)])


def _no_data(page: _Directory, dtype: np.dtype) -> float | None:
    """GDAL's value for "no data", rounded as the pixels were. NaN needs no declaring."""
    try:
        value = float((page.block(Tag.NO_DATA) or b"").rstrip(b"\0"))
    except ValueError:
        return None
    if not np.isfinite(value) or page.photometric not in (GREY, RGB):
        return None
    if dtype.kind != "f":
        return value if page.get(Tag.BITS) in (8, 16) or not value else None
    stored = np.finfo(np.float16 if page.is_half else np.float32)
    return float(stored.dtype.type(min(max(value, float(stored.min)), float(stored.max))))


def _decode(copy: bytearray | mmap.mmap, structure: Structure, page: _Directory, metadata: Metadata) -> Frame:
    colour, extras, bits = COLOURS[page.photometric], page.extras, page.get(Tag.BITS, 1)
    library, compression = page.library, page.get(Tag.COMPRESSION)
    if compression in DEFLATE and page.get(Tag.FILL_ORDER, 1) == 1:
        _verify_deflate(structure.data, page)
    # These decoders fill in what is missing and only warn, as libtiff also does of unstated alpha.
    strict = compression in (*FAX, JPEG, PACKBITS) and (Tag.EXTRA_SAMPLES in page.fields or not extras)
    with _alone(copy, structure, page):
        if library == "vips":
            pixels = vips.to_array(vips.load("tiff", copy, "warning" if strict else "error", unlimited=True))
        elif library == "opencv":
            pixels = fill_16_bits(opencv.decode(copy), bits)
        else:
            from upscale_cli.images.codecs import pillow

            pixels = pillow.to_array(pillow.open_as("TIFF", copy))
    if page.photometric == PALETTE and pixels.shape[2] < 3:  # libvips finds palettes of greys
        colour = Colour.GREY
    alpha = [at for at, extra in enumerate(extras) if extra in (PREMULTIPLIED, STRAIGHT)][:1]
    kept = [*range(colour.value), *(colour.value + at for at in alpha)]
    if kept[-1] >= pixels.shape[2] or pixels.itemsize * 8 < bits:
        raise Unreadable(COMBINATION)
    if len(kept) < pixels.shape[2]:
        pixels = np.take(pixels, kept, axis=2)
    if page.as_integers:
        pixels = pixels.view(np.float16).astype(np.float32)
    elif page.is_half:  # of the two, NaN is by far the commoner
        pixels = np.where(np.isinf(pixels), np.nan, pixels)
    elif pixels.dtype == np.int16:
        pixels, bits = pixels.astype(np.float32), 32
    elif pixels.dtype == np.float64:
        pixels = np.where(np.isinf(pixels), pixels, pixels.clip(-LARGEST, LARGEST)).astype(np.float32)
    if alpha and extras[alpha[0]] == PREMULTIPLIED:
        pixels = unpremultiply(pixels)
    if page.photometric in (LAB, ICC_LAB):
        pixels = profiles.lab_to_srgb(pixels, signed=page.photometric == LAB)
    frame = Frame(pixels, colour, metadata, no_data=_no_data(page, pixels.dtype))
    return replace(frame, bits=bits) if 8 < bits < 8 * pixels.itemsize else frame
