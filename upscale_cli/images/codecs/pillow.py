"""Pillow as a decoder, for the formats that libvips' wheel lacks."""

import io
import warnings
from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image

from upscale_cli.images.picture import Colour, Data, Frame, Metadata, Picture, Unreadable, colour_of

Image.MAX_IMAGE_PIXELS = None  # `Limits` does this, and users can raise it
warnings.filterwarnings("ignore", module=r"PIL\.")


def open_as(format: str, data: Data | bytearray) -> Image.Image:
    try:
        return Image.open(io.BytesIO(data), formats=[format])
    except Image.UnidentifiedImageError as error:
        raise Unreadable(f"damaged {format}, or a variant of it that cannot be decoded") from error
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
