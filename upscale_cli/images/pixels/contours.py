"""A mask of two values at another size, with smooth outlines in place of its stair steps.

The mask becomes a field that is positive inside. The field is smoothed several times, and after each time
every pixel is put back on its own side, so dots, hairlines and dither survive. Its zero line is the outline.
"""

from collections.abc import Iterator

import cv2
import numpy as np

from upscale_cli.images.limits import Size

_ROUNDS = 4
_SIGMA, _KERNEL = 0.8, (5, 5)
_MARGIN = 0.2  # how far every pixel stays from the outline, in the field's units
_REACH = 4 * _ROUNDS + 4  # rows that can affect a row: two blurs a round, then the cubic
_STRIP = 1 << 21  # pixels of the result made at a time


def traced(mask: np.ndarray, target: Size, *, wrap: bool = False) -> Iterator[np.ndarray]:
    """(H, W) booleans as (rows, width, 1) bands of booleans."""
    height, width = mask.shape
    if target[0] <= width and target[1] <= height:
        yield cv2.resize(mask * np.uint8(255), target, interpolation=cv2.INTER_AREA)[..., None] > 127
        return
    padded = np.pad(mask, _REACH, mode="wrap" if wrap else "edge")
    columns, across = _taps(np.arange(target[0]), width / target[0])
    step = max(_STRIP // target[0], min(4 * _REACH * target[1] // height, 8 * _STRIP // target[0]), 1)
    for top in range(0, target[1], step):
        rows, down = _taps(np.arange(top, min(top + step, target[1])), height / target[1])
        first = max(0, rows[0] - _REACH)
        field = _field(padded[first : rows[-1] + _REACH + 4])[rows[0] - first : rows[-1] - first + 4]
        # Rows are gathered many times faster than columns, so the first pass works on the transpose.
        wide = cv2.transpose(_mixed(cv2.transpose(field), columns, across))
        yield _mixed(wide, rows - rows[0], down)[..., None] > 0


def _field(mask: np.ndarray) -> np.ndarray:
    field = side = mask * np.float32(2) - 1
    # A pixel among others of the opposite colour is held more firmly, or a dot would shrink to nothing.
    margin = np.maximum(-1.4 * side * cv2.blur(side, (3, 3)) - _MARGIN, _MARGIN)
    for _ in range(_ROUNDS):
        blurred = cv2.GaussianBlur(field, _KERNEL, _SIGMA)
        # Taking off the blur's own blur keeps strokes at their width.
        smooth = cv2.addWeighted(blurred, 2, cv2.GaussianBlur(blurred, _KERNEL, _SIGMA), -1, 0)
        field = side * np.maximum(side * smooth, margin)
    return field


def _taps(places: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """For each place in the result: the first of its four samples in the padded field, and their weights."""
    centres = (places + 0.5) * step - 0.5
    before = np.floor(centres)
    t = (centres - before).astype(np.float32)
    weights = [-t * (1 - t) ** 2, 2 - t * t * (5 - 3 * t), t * (1 + t * (4 - 3 * t)), -t * t * (1 - t)]
    return before.astype(int) - 1 + _REACH, np.stack(weights)[..., None] / 2


def _mixed(field: np.ndarray, firsts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    total = field[firsts] * weights[0]
    for tap in (1, 2, 3):
        total += field[firsts + tap] * weights[tap]
    return total
