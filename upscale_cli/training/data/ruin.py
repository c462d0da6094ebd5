"""Severe damage: what a poor lens, a small sensor and years of being passed around do to a picture."""

import cv2
import numpy as np
from numpy.random import Generator

from upscale_cli.quality.sets.resize import shrink
from upscale_cli.training.data.damage import compressed, resized

CLEAN_SHARE = 0.07
KERNELS = {"bicubic": 0.3, "lanczos": 0.2, "bilinear": 0.15, "box": 0.12, "hamming": 0.03, "aliased": 0.2}


def _resized(pixels: np.ndarray, size: tuple[int, int], rng: Generator) -> np.ndarray:
    kernel = rng.choice(list(KERNELS), p=list(KERNELS.values()))
    # Pillow's box picks whole pixels, which at uneven ratios moves them.
    return resized(pixels, size, "hamming" if kernel == "box" and pixels.shape[1] % size[0] else kernel)


def _blurred(pixels: np.ndarray, sigma: float, rng: Generator) -> np.ndarray:
    """Round or elongated, and from long-tailed to disc-like."""
    reach, angle = int(3 * sigma) + 1, rng.uniform(0, np.pi)
    y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1] / sigma
    narrowing = 1 if rng.random() < 0.6 else rng.uniform(1, 2.5)
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    power = 1 if rng.random() < 0.6 else rng.uniform(0.65, 3)
    kernel = np.exp(-(((along**2 + (narrowing * across) ** 2) / 2) ** power)).astype(np.float32)
    return cv2.filter2D(pixels, -1, kernel / kernel.sum(), borderType=cv2.BORDER_REFLECT)


def _noisy(pixels: np.ndarray, sigma: float, rng: Generator) -> np.ndarray:
    """Grey to coloured, white or coarse, even or growing with the light."""
    noise = rng.standard_normal((*pixels.shape[:2], 4), np.float32)
    grey: np.ndarray = np.ascontiguousarray(noise[..., 0])
    colour: np.ndarray = np.ascontiguousarray(noise[..., 1:])
    if rng.random() < 0.55:
        grey = cv2.GaussianBlur(grey, (0, 0), fine := rng.uniform(0.4, 0.9))
        colour = cv2.GaussianBlur(colour, (0, 0), fine * rng.choice([1, rng.uniform(1, 3.5)]))
        grey, colour, sigma = grey / grey.std(), colour / colour.std(), 0.75 * sigma
    share = min(1, max(0, rng.uniform(-0.25, 1.5)))
    noise = (1 - share) ** 0.5 * grey[..., None] + share**0.5 * colour
    if rng.random() < 0.35:
        noise *= (pixels / np.float32(128) + 0.1) ** rng.uniform(-0.3, 0.6)
    return cv2.add(pixels, np.float32(sigma) * noise, dtype=cv2.CV_8U)


def _sharpened(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    amount = rng.uniform(0.2, 1.8)
    return cv2.addWeighted(
        pixels, 1 + amount, cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.6, 1.6)), -amount, 0
    )


def _ringing(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """A hard cut of the high frequencies, as video and old scalers make."""
    taps = (np.sinc(np.arange(-5, 6) * rng.uniform(0.45, 0.85)) * np.hanning(17)[3:-3]).astype(np.float32)
    return cv2.sepFilter2D(pixels, -1, taps / taps.sum(), taps / taps.sum(), borderType=cv2.BORDER_REFLECT)


def _handled(pixels: np.ndarray, severity: float, rng: Generator) -> np.ndarray:
    """One life at one size."""
    if rng.random() < 0.42:
        pixels = _noisy(pixels, 1 + 27 * severity * rng.random(), rng)
    if rng.random() < 0.28:
        pixels = _sharpened(pixels, rng)
    if rng.random() < 0.15 * severity:
        pixels = _ringing(pixels, rng)
    if rng.random() < 0.68:
        corner = rng.integers(0, 8, 2) * (rng.random() < 0.4)
        pixels = compressed(pixels, rng, int(rng.uniform(max(15, 80 - 75 * severity), 96)), corner.tolist())
    return pixels


def _passed_around(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Saved again and again, each time on another grid, as a picture shared on the web is."""
    for _ in range(rng.integers(2, 6)):
        pixels = compressed(pixels, rng, int(rng.integers(25, 85)), rng.integers(0, 8, 2).tolist())
    return _sharpened(pixels, rng) if rng.random() < 0.5 else pixels


def ruined(sharp: np.ndarray, scale: int, rng: Generator) -> np.ndarray:
    """A plausible real input for `sharp`, (H, W, 3) uint8. No step shifts the picture or its colours."""
    if rng.random() < CLEAN_SHARE:
        return shrink(sharp, scale)
    pixels, severity = sharp, rng.uniform(0.2, 1.15)
    height, width = (side // scale for side in sharp.shape[:2])
    if rng.random() < 0.6:
        pixels = resized(pixels, (2 * width, 2 * height), "lanczos")  # a blur is cheaper there
        pixels = _blurred(pixels, 2 * rng.uniform(0.15, 0.25 + 1.2 * severity), rng)
    if rng.random() < 0.65:
        zoom = 2 ** rng.uniform(-0.9 * severity, 0.77)
        earlier = _resized(pixels, (max(2, round(width * zoom)), max(2, round(height * zoom))), rng)
        pixels = _handled(earlier, severity, rng)
    pixels = _resized(pixels, (width, height), rng)
    if rng.random() < 0.3 * severity:
        pixels = _passed_around(pixels, rng)
    pixels = _handled(pixels, severity, rng)
    grey = np.array_equal(sharp[..., 0], sharp[..., 2]) and rng.random() < 0.7  # and so is its noise
    return np.ascontiguousarray(pixels[..., [1, 1, 1]] if grey else pixels)
