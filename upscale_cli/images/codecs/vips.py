"""libvips, between bytes and arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyvips

from upscale_cli.images.codecs import vips_fork  # noqa: F401
from upscale_cli.images.picture import Colour, Data

Error = pyvips.Error
BAND_FORMATS = {"uint8": "uchar", "uint16": "ushort", "float32": "float"}


def load(kind: str, data: Data | bytearray, fail_on: str = "error", **options: Any) -> pyvips.Image:
    """Open `data` with one named loader, so that libvips never guesses. Only the header is read.

    libvips does not hold on to `data`: the caller must, until the pixels have been taken.
    """
    source = pyvips.Source.new_from_memory(data)
    return pyvips.Operation.call(
        f"{kind}load_source", source, access="sequential", fail_on=fail_on, **options
    )


def to_array(image: pyvips.Image) -> np.ndarray:
    pixels = image.numpy()
    return pixels if pixels.ndim == 3 else pixels.reshape(image.height, image.width, -1)


def to_arrays(strip: pyvips.Image, count: int) -> Iterator[np.ndarray]:
    """The 8-bit frames of an animation, which libvips presents one under another."""
    region, height = pyvips.Region.new(strip), strip.height // count
    for index in range(count):
        rows = region.fetch(0, index * height, strip.width, height)
        yield np.frombuffer(rows, np.uint8).reshape(height, strip.width, -1)


def from_array(pixels: np.ndarray, colour: Colour) -> pyvips.Image:
    """Without a copy. The interpretation is what keeps libvips from reducing 16 bits to 8."""
    height, width, channels = pixels.shape
    memory = np.ascontiguousarray(pixels).data.cast("B")
    image = pyvips.Image.new_from_memory(memory, width, height, channels, BAND_FORMATS[pixels.dtype.name])
    shallow, deep = {1: ("b-w", "grey16"), 3: ("srgb", "rgb16"), 4: ("cmyk", "cmyk")}[colour.value]
    return image.copy(interpretation=deep if pixels.dtype == np.uint16 else shallow)


def field(image: pyvips.Image, name: str) -> Any:
    return image.get(name) if image.get_typeof(name) else None


def cause(error: Exception) -> str:
    """The first thing that went wrong, without the name of the function that noticed."""
    lines = [line.strip() for line in (getattr(error, "detail", "") or "").splitlines() if line.strip()]
    return lines[0].split(": ", 1)[-1] if lines else "it cannot be decoded"
