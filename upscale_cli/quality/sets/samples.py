"""From a pair of files to the input and the truth that the papers' protocol compares."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from upscale_cli.errors import SrupError
from upscale_cli.images.picture import Colour
from upscale_cli.images.pixels.alpha import visible
from upscale_cli.images.read import read
from upscale_cli.quality.sets.layouts import Pair
from upscale_cli.quality.sets.resize import shrink


@dataclass(frozen=True)
class Sample:
    path: Path
    small: np.ndarray  # (H, W, 3) uint8
    truth: np.ndarray  # (H * scale, W * scale, 3) uint8
    inputs: str  # how `small` came about: "bicubic", "paired" or "equal-size"


def load_sample(pair: Pair, scale: int, jpeg: int | None = None) -> Sample:
    small, truth, inputs = _read(pair, scale)
    if small is None:
        truth = _cropped(truth, scale)
        small = shrink(truth, scale)
    return Sample(pair.truth, small if jpeg is None else _compressed(small, jpeg), truth, inputs)


def read_pair(pair: Pair, scale: int) -> tuple[np.ndarray | None, np.ndarray]:
    """The input, if one is given, and the truth, cropped to fit that input. Both are 8-bit RGB."""
    return _read(pair, scale)[:2]


def _read(pair: Pair, scale: int) -> tuple[np.ndarray | None, np.ndarray, str]:
    truth = _read_rgb(pair.truth)
    height, width = (side // scale for side in truth.shape[:2])
    if not height or not width:
        raise SrupError(f"{pair.truth} is too small to shrink by {scale}")
    if pair.small is None:
        return None, truth, "bicubic"
    small = _read_rgb(pair.small)
    if small.shape == truth.shape:
        return shrink(_cropped(small, scale), scale), _cropped(truth, scale), "equal-size"
    if small.shape[:2] != (height, width):
        raise SrupError(
            f"{pair.small} is {small.shape[1]}x{small.shape[0]}, but scale {scale} needs {width}x{height}"
            " or the size of its original"
        )
    return small, _cropped(truth, scale), "paired"


def _cropped(pixels: np.ndarray, scale: int) -> np.ndarray:
    return pixels[: len(pixels) // scale * scale, : pixels.shape[1] // scale * scale]


def _read_rgb(path: Path) -> np.ndarray:
    frame = next(read(path).frames())
    if frame.colour is Colour.CMYK:
        raise SrupError(f"{path} is CMYK, not RGB or grey")
    return np.ascontiguousarray(visible(frame))


def _compressed(pixels: np.ndarray, quality: int) -> np.ndarray:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality, subsampling="4:2:0")
    return np.array(Image.open(file))
