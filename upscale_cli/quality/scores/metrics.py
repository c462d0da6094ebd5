"""PSNR and SSIM as super-resolution papers measure them: on luma, without the border."""

import math

import cv2
import numpy as np

from upscale_cli.errors import SrupError

PEAK = 255.0
WINDOW = 11
_GAUSSIAN = cv2.getGaussianKernel(WINDOW, 1.5)
_BT601 = np.array([[65.481 / 255, 128.553 / 255, 24.966 / 255, 16.0]])
_ROWS = 64  # scored at a time, so that the float64 planes stay in cache whatever the picture's height


def luma(pixels: np.ndarray) -> np.ndarray:
    """(H,W,3) or (H,W,1) uint8 -> (H,W) float64: BT.601 studio-range Y, unrounded. Grey counts as R=G=B."""
    if pixels.shape[2] == 1:
        return pixels[..., 0] * _BT601[0, :3].sum() + _BT601[0, 3]
    return cv2.transform(pixels.astype(np.float64), _BT601)


def shaved(
    result: np.ndarray, truth: np.ndarray, shave: int, least: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Both pictures without `shave` pixels on each side, which must leave `least` each way."""
    height, width = truth.shape[:2]
    if result.shape[:2] != (height, width):
        raise SrupError(
            f"the result is {result.shape[1]}x{result.shape[0]}, but the reference is {width}x{height}"
        )
    if min(height, width) < 2 * shave + least:
        raise SrupError(f"{width}x{height} is too small to score: each side needs {2 * shave + least} pixels")
    inside = np.s_[shave : height - shave, shave : width - shave]
    return result[inside], truth[inside]


def mse(result: np.ndarray, truth: np.ndarray, shave: int) -> float:
    """Mean squared error of luma, in 8-bit levels."""
    result, truth = shaved(result, truth, shave)
    height, width = truth.shape[:2]
    total = sum(
        cv2.norm(luma(result[top : top + _ROWS]), luma(truth[top : top + _ROWS]), cv2.NORM_L2SQR)
        for top in range(0, height, _ROWS)
    )
    return total / (height * width)


def psnr(result: np.ndarray, truth: np.ndarray, shave: int) -> float:
    """In decibels, of (H,W,3) or (H,W,1) uint8 pictures; infinite when they are equal."""
    error = mse(result, truth, shave)
    return 10 * math.log10(PEAK**2 / error) if error else math.inf


def ssim(result: np.ndarray, truth: np.ndarray, shave: int) -> float:
    """Wang et al.'s index, averaged over every place where the whole window fits."""
    result, truth = shaved(result, truth, shave, WINDOW)
    height, width = (side - WINDOW + 1 for side in truth.shape[:2])
    strips = (slice(top, top + _ROWS + WINDOW - 1) for top in range(0, height, _ROWS))
    return float(sum(_ssim_map(luma(result[rows]), luma(truth[rows])).sum() for rows in strips)) / (
        height * width
    )


def _ssim_map(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    c1, c2 = (0.01 * PEAK) ** 2, (0.03 * PEAK) ** 2
    mean_x, mean_y = _blur(x), _blur(y)
    cross, squares = 2 * mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
    # The two variances appear only as a sum, so one blur serves both.
    covariance, variances = 2 * _blur(x * y) - cross, _blur(x * x + y * y) - squares
    return (cross + c1) * (covariance + c2) / ((squares + c1) * (variances + c2))


def _blur(plane: np.ndarray) -> np.ndarray:
    edge = WINDOW // 2
    return cv2.sepFilter2D(plane, cv2.CV_64F, _GAUSSIAN, _GAUSSIAN)[edge:-edge, edge:-edge]
