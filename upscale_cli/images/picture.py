"""What a picture is between its file and the engine."""

import mmap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from upscale_cli.errors import SrupError
from upscale_cli.images.limits import Size

Data = bytes | mmap.mmap  # a whole file
UNTIMED = 100  # milliseconds for which browsers show a frame that has no time of its own


class NotAPicture(SrupError):
    """The file is no picture, by its content and by its name. A batch skips it."""


class Unreadable(Exception):
    """A decoder's cause for refusing a file. `read` adds the file's name."""


class Colour(Enum):
    """The value is the number of channels, alpha aside."""

    GREY = 1
    RGB = 3
    CMYK = 4


@dataclass(frozen=True)
class Metadata:
    icc: bytes | None = None
    cicp: bytes | None = None  # H.273: primaries, transfer, matrix, full range
    png_colour: tuple[tuple[bytes, bytes], ...] = ()  # gAMA, cHRM, sRGB and HDR chunks, by name
    exif: bytes | None = None  # a TIFF structure, without the "Exif" prefix
    xmp: bytes | None = None
    iptc: bytes | None = None  # bare IIM records
    text: tuple[tuple[str, str], ...] = ()  # keyword and text; JPEG's and GIF's keyword is "Comment"
    geo: tuple[tuple[int, tuple[float, ...] | bytes], ...] = ()  # GeoTIFF tags
    density: tuple[float, float] | None = None  # dots per inch, across and down
    aspect: tuple[int, int] | None = None  # density without a unit, for pixels that are not square
    orientation: int = 1  # EXIF's; always 1 once `read` has turned the pixels


@dataclass(frozen=True)
class Palette:
    colours: np.ndarray  # (N, 4) uint8, with alpha
    bits: int  # of an index
    indices: Callable[[], np.ndarray] | None = None  # decodes them as stored; without it, colours tell them
    implied: bool = False  # the file held plain black and white, and no table


@dataclass(frozen=True)
class Texture:
    """How a DDS file was stored."""

    compression: str | None  # "BC1" and the like; None for pixels laid out by masks
    described: bytes  # the header's pixel format, and its DX10 part if any
    mipmaps: bool


@dataclass(frozen=True)
class Frame:
    """A still picture, a page, or a whole composed frame of an animation."""

    pixels: np.ndarray  # (H, W, C) uint8, uint16 or float32; straight alpha, if any, comes last
    colour: Colour
    metadata: Metadata = Metadata()
    duration: float = 0  # milliseconds
    bits: int | None = None  # where the file held fewer than `pixels` does: 10, 12, or 16 for half floats
    no_data: float | None = None  # the value that the file declares to be no measurement
    palette: Palette | None = None  # that of the file, whose colours the pixels have
    indexed: bool = False  # the pixels are places in `palette`, on their way to an encoder
    key: tuple[int, ...] | None = None  # the colour that the file declares transparent
    texture: Texture | None = None

    @property
    def alpha(self) -> bool:
        return self.pixels.shape[2] > self.colour.value

    @property
    def size(self) -> Size:
        return self.pixels.shape[1], self.pixels.shape[0]


@dataclass
class Picture:
    """A file's header, and the means to decode it."""

    format: str  # "PNG", "JPEG", "PSD"...
    sizes: list[Size]  # upright, one for each frame
    frames: Callable[[], Iterator[Frame]]  # decodes one frame at a time
    lossy: bool = False
    loop: int | None = None  # an animation's number of plays, 0 for endless; None for stills and pages
    notes: list[str] = field(default_factory=list)  # what could not be kept; decoding may add more
    name: str = ""
    data: Data = b""  # the file itself; decoding may change a mapped one
    is_data: bool = False  # the format says that the channels are no colours, as a normal map's does

    @property
    def size(self) -> Size:
        return self.sizes[0]

    @property
    def animated(self) -> bool:
        return self.loop is not None and len(self.sizes) > 1


@dataclass(frozen=True)
class Page:
    """A frame's result, on its way to an encoder."""

    frame: Frame  # what it was made from, which has the same channels and type
    size: Size
    metadata: Metadata
    bands: Iterator[np.ndarray]


@dataclass(frozen=True)
class Encoding:
    """What an encoder needs to know of the whole file."""

    count: int  # of pages
    loop: int | None  # as in Picture
    quality: int | None  # None: the format's default
    lossless: bool  # for a format that has both kinds
    note: Callable[[str], None]
    tight: bool = False  # every byte counts, and the result is in memory already


def upright(size: Size, orientation: int) -> Size:
    return (size[1], size[0]) if orientation > 4 else size


def full_scale(dtype: np.dtype) -> float:
    """The value of white, and of opaque."""
    return 1.0 if dtype.kind == "f" else float(np.iinfo(dtype).max)


def round_to(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Floats that are already on `dtype`'s scale, as `dtype`. Floats stay unclipped."""
    if dtype.kind != "f":
        values = np.rint(values).clip(0, full_scale(dtype))
    return values.astype(dtype, order="C", copy=False)


def to_depth(pixels: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if pixels.dtype == dtype:
        return pixels
    if pixels.dtype.kind == "f":
        pixels = np.nan_to_num(pixels.clip(0, 1), copy=False)
    return round_to(pixels * np.float32(full_scale(dtype) / full_scale(pixels.dtype)), dtype)


def fill_16_bits(pixels: np.ndarray, bits: int) -> np.ndarray:
    """Samples that were shifted up from `bits` bits, stretched so that white and opaque are 65535."""
    return pixels | pixels >> bits if 8 < bits < 16 else pixels


def grey_as_rgb(pixels: np.ndarray) -> np.ndarray:
    return pixels[..., [0, 0, 0, 1][: pixels.shape[2] + 2]] if pixels.shape[2] < 3 else pixels


def colour_of(pixels: np.ndarray) -> Colour:
    """For formats without CMYK, where the number of channels tells."""
    return Colour.GREY if pixels.shape[2] < 3 else Colour.RGB
