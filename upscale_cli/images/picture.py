"""What a picture is between its file and the engine."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from upscale_cli.errors import SrupError
from upscale_cli.images.limits import Size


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
class Frame:
    """A still picture, a page, or a whole composed frame of an animation."""

    pixels: np.ndarray  # (H, W, C) uint8, uint16 or float32; straight alpha, if any, comes last
    colour: Colour
    metadata: Metadata = Metadata()
    duration: float = 0  # milliseconds
    bits: int | None = None  # 10 or 12, where the file held fewer bits than `pixels` spans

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

    @property
    def size(self) -> Size:
        return self.sizes[0]

    @property
    def animated(self) -> bool:
        return self.loop is not None and len(self.sizes) > 1


def full_scale(dtype: np.dtype) -> float:
    """The value of white, and of opaque."""
    return 1.0 if dtype.kind == "f" else float(np.iinfo(dtype).max)


def quantise(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Floats that are already on `dtype`'s scale, as `dtype`. Floats stay unclipped."""
    if dtype.kind != "f":
        values = np.rint(values).clip(0, full_scale(dtype))
    return values.astype(dtype, order="C", copy=False)


def to_depth(pixels: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if pixels.dtype == dtype:
        return pixels
    return quantise(pixels * np.float32(full_scale(dtype) / full_scale(pixels.dtype)), dtype)
