"""Pillow as a decoder, for the formats that libvips' wheel lacks."""

import io
import struct
from collections.abc import Callable, Iterator
from importlib import import_module

import numpy as np
from PIL import Image

from upscale_cli.images import limits
from upscale_cli.images.picture import Colour, Data, Frame, Metadata, Picture, Unreadable, colour_of

PLUGINS = {"JPEG2000": "Jpeg2K"}


def open_as(format: str, data: Data | bytearray) -> Image.Image:
    """Not through `Image.open`, whose limit on pixels is the host program's: `Limits` does that here.

    Pillow's TIFF reader applies that limit itself, so the command, which has no host, lifts it.
    """
    if limits.OWN_PROCESS:
        Image.MAX_IMAGE_PIXELS = None
    import_module(f"PIL.{PLUGINS.get(format, format.title())}ImagePlugin")
    try:
        return Image.OPEN[format][0](io.BytesIO(data), "")
    except (SyntaxError, IndexError, TypeError, struct.error) as error:
        raise Unreadable(f"damaged {format}, or a variant of it that cannot be decoded") from error
    except Image.DecompressionBombError as error:
        raise Unreadable(f"this variant of {format} is held to Pillow's MAX_IMAGE_PIXELS") from error
    except NotImplementedError as error:
        raise Unreadable(f"this variant of {format} is not supported: {error}") from error


def to_array(image: Image.Image) -> np.ndarray:
    if image.mode in ("P", "PA"):
        image.load()
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    elif image.mode in ("1", "YCbCr", "RGBX"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    elif image.mode not in ("L", "LA", "RGB", "RGBA", "CMYK", "I;16", "I;16B", "F"):
        raise Unreadable(f"{image.format} with {image.mode} pixels is not supported")
    pixels = np.atleast_3d(np.asarray(image))
    return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)


def still(
    name: str,
    image: Image.Image,
    metadata: Metadata | None = None,
    mend: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> Picture:
    """A picture of one frame. `mend` corrects what Pillow's decoder gets wrong."""

    def frames() -> Iterator[Frame]:
        pixels = mend(to_array(image))
        yield Frame(
            pixels, Colour.CMYK if image.mode == "CMYK" else colour_of(pixels), metadata or Metadata()
        )

    return Picture(name, [image.size], frames)
