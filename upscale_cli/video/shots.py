"""Levels of noise and softness that move slowly within a shot, so that the result does not flicker."""

from collections.abc import Callable

import cv2
import numpy as np

Levels = tuple[float, float]

EVERY = 7  # frames from one estimate to the next; a prime, so as not to fall on key frames alone
MEMORY = 8  # estimates in the running mean
STEP = 0.004  # the most that a level moves from one frame to the next
_CUT = 0.06  # a change of thumbnail, as a share of white, that can be a cut
_SUDDEN = 3  # and how many times the recent change it must be, which a pan is not


class Steady:
    def __init__(self, estimate: Callable[[np.ndarray], Levels], levels: Levels | None = None) -> None:
        """`levels` are those of the frame before the first, where a run is resumed."""
        self._estimate = estimate
        self._levels = self._aim = np.array(levels or (0, 0), float)
        self._age = MEMORY * EVERY if levels else 0  # frames since the cut
        self._thumbnail: np.ndarray | None = None
        self._motion = 0.0

    def __call__(self, pixels: np.ndarray) -> Levels:
        if self._is_cut(pixels):
            self._age = 0
        if self._age % EVERY == 0:
            weight = 1 / min(self._age // EVERY + 1, MEMORY)
            self._aim = self._aim + weight * (np.array(self._estimate(pixels)) - self._aim)
        self._levels = self._levels + (self._aim - self._levels).clip(-STEP, STEP) if self._age else self._aim
        self._age += 1
        noise, softness = self._levels.clip(0, 1).tolist()
        return noise, softness

    def _is_cut(self, pixels: np.ndarray) -> bool:
        step = max(1, min(pixels.shape[:2]) // 128)
        thumbnail = cv2.resize(pixels[::step, ::step, :3], (16, 16), interpolation=cv2.INTER_AREA)
        before, self._thumbnail = self._thumbnail, thumbnail / np.iinfo(pixels.dtype).max
        change = 0.0 if before is None else float(abs(self._thumbnail - before).mean())
        cut = change > max(_CUT, _SUDDEN * self._motion)
        self._motion = max(change, 0.7 * self._motion)
        return cut
