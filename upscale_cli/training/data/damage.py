"""Mild damage: a good picture, resampled and saved once or twice."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from upscale_cli.quality.sets.resize import shrink

CLEAN_SHARE = 0.2
# The sharp kernels teach restraint: without them, a crisp input gets halos.
KERNELS = {"bicubic": 0.58, "box": 0.18, "lanczos": 0.10, "bilinear": 0.08, "aliased": 0.06}


def resized(pixels: np.ndarray, size: tuple[int, int], kernel: str) -> np.ndarray:
    """To (width, height), by one of Pillow's kernels or "aliased"."""
    if kernel == "aliased":
        return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling[kernel.upper()]))


def _reduce(sharp: np.ndarray, scale: int, rng: Generator) -> np.ndarray:
    kernel = rng.choice(list(KERNELS), p=list(KERNELS.values()))
    size = (sharp.shape[1] // scale, sharp.shape[0] // scale)
    return shrink(sharp, scale) if kernel == "bicubic" else resized(sharp, size, kernel)


def _add_noise(small: np.ndarray, rng: Generator) -> np.ndarray:
    noise = rng.standard_normal((*small.shape[:2], rng.choice([1, 3])), np.float32)
    if rng.random() < 0.3:  # demosaicing makes grain coarser than a pixel
        noise = 1.6 * cv2.GaussianBlur(noise, (0, 0), 0.6).reshape(noise.shape)
    return np.rint(small + noise * rng.uniform(1, 7)).clip(0, 255).astype(np.uint8)


def compressed(
    small: np.ndarray, rng: Generator, quality: int = 0, corner: Sequence[int] = (0, 0)
) -> np.ndarray:
    """With a `corner`, the picture was cropped since, so that the grid of its blocks lies elsewhere."""
    quality = quality or int(rng.integers(30, 97) if rng.random() < 0.93 else rng.integers(12, 30))
    top, left = corner
    small = cv2.copyMakeBorder(small, top, 0, left, 0, cv2.BORDER_REPLICATE)
    if rng.random() < 0.15:
        suffix, settings = ".webp", [cv2.IMWRITE_WEBP_QUALITY, quality]
    else:
        full, half = cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420
        sampling = full if rng.random() < 0.2 else half
        suffix, settings = (
            ".jpg",
            [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling],
        )
    encoded = cv2.imencode(suffix, cv2.cvtColor(small, cv2.COLOR_RGB2BGR), settings)[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))[top:, left:]


def damaged(sharp: np.ndarray, scale: int, rng: Generator) -> np.ndarray:
    """A plausible real input for `sharp`, (H, W, 3) uint8. No step shifts the picture or its colours."""
    if rng.random() < CLEAN_SHARE:
        return shrink(sharp, scale)
    if rng.random() < 0.12:
        across, down = rng.uniform(0.15, 0.55) * scale * rng.uniform(0.8, 1.2, 2)
        sharp = cv2.GaussianBlur(sharp, (0, 0), across, sigmaY=down)
    small = _reduce(sharp, scale, rng)
    if rng.random() < 0.18:
        small = _add_noise(small, rng)
    if rng.random() < 0.12:  # an earlier save
        small = compressed(small, rng, corner=rng.integers(0, 8, 2).tolist())
    return compressed(small, rng) if rng.random() < 0.8 else small
