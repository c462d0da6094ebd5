"""A colour key: the one colour that stands for nothing. It stays exact, and never mixes with the rest."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from upscale_cli.errors import UsageError
from upscale_cli.images.picture import Colour, Frame, to_depth
from upscale_cli.images.pixels.alpha import spread
from upscale_cli.images.pixels.bands import Bands, regroup

Key = tuple[int, int, int]
_ROWS = 64


def key_named(text: str) -> Key:
    """From "magenta", "#f0f", "ff00ff" or "255,0,255"."""
    from PIL import ImageColor

    plain = text.replace(" ", "")
    spelt = (
        f"rgb({plain})"
        if re.fullmatch(r"\d+,\d+,\d+", plain)
        else re.sub(r"^(0x)?(?=[\da-f]{6}$)", "#", plain.lower())
    )
    try:
        red, green, blue = ImageColor.getrgb(spelt)  # type: ignore[misc]
        return tuple(bytes([red, green, blue]))  # type: ignore[return-value]
    except ValueError:
        raise UsageError(f"'{text}' is not a colour; write it as magenta, ff00ff or 255,0,255") from None


def samples(key: Key, frame: Frame) -> np.ndarray | None:
    """The key as this frame's colour channels would hold it, if they can."""
    if frame.colour is Colour.CMYK or (frame.colour is Colour.GREY and len(set(key)) > 1):
        return None
    return to_depth(np.array(key[: frame.colour.value], np.uint8), frame.pixels.dtype)


def keyed(
    frame: Frame,
    key: np.ndarray,
    mask: np.ndarray,
    enlarge: Callable[[Frame], Bands],
    outline: Bands,
    wrap: bool,
) -> Bands:
    """The picture is enlarged without the key, which is then put back within its enlarged `outline`."""
    pixels, count = frame.pixels.copy(), len(key)
    if not mask.all():
        pixels[..., :count] = spread(pixels[..., :count], ~mask, wrap=wrap)
    # A pixel that happens to reach the key would be a hole.
    step = 1e-6 if key.dtype.kind == "f" else 1
    beside = key[0] - step if key[0] else key[0] + step

    def painted(band: np.ndarray, inside: np.ndarray) -> np.ndarray:
        band = band.copy()
        colour = band[..., :count]
        colour[..., 0][matching(colour, key)] = beside
        colour[inside[..., 0]] = key
        return band

    return map(painted, regroup(enlarge(replace(frame, pixels=pixels)), _ROWS), regroup(outline, _ROWS))


def matching(pixels: np.ndarray, key: np.ndarray) -> np.ndarray:
    return np.logical_and.reduce([pixels[..., channel] == value for channel, value in enumerate(key)])
