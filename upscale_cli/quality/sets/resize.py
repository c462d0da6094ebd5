"""MATLAB's antialiased bicubic reduction, which makes the field's benchmark inputs."""

import cv2
import numpy as np

from upscale_cli.engine.interpolation import cubic


def _taps(scale: int) -> np.ndarray:
    count = 4 * scale + scale % 2
    taps = cubic((np.arange(count) - (count - 1) / 2) / scale)
    return (taps / taps.sum()).astype(np.float32)[:, None]


def shrink(pixels: np.ndarray, scale: int) -> np.ndarray:
    """(H, W, C) uint8, with sides that are multiples of `scale` → (H / scale, W / scale, C) uint8."""
    taps = _taps(scale)
    anchor = (0, (len(taps) - scale) // 2)
    planes = pixels
    for _ in range(2):  # down the columns; then the same on the transpose, which is `scale` times smaller
        filtered = cv2.filter2D(planes, cv2.CV_32F, taps, anchor=anchor, borderType=cv2.BORDER_REFLECT)
        planes = np.ascontiguousarray(filtered[::scale].swapaxes(0, 1))
    return np.floor(planes + 0.5).clip(0, 255).astype(np.uint8).reshape(*planes.shape[:2], -1)
