"""What `photo` is told of an input: its noise and its softness, measured against its clean form."""

import cv2
import numpy as np
from numpy.random import Generator

from upscale_cli.quality.sets.resize import shrink

CLEAN_SOFTNESS = 0.3  # below this lie pictures that were sharpened already
DOUBT = (0.06, 0.07)  # about the estimator's error, which the network must learn to bear
GRAIN_SHARE = 0.05


def _split(small: np.ndarray, clean: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Fit the damage as a filter of `clean`. Gives its softness, what is left, and where that shows most."""
    exact = clean.astype(np.float32)
    near, far = (cv2.GaussianBlur(exact, (0, 0), sigma) for sigma in (0.7, 1.5))
    bands, change = np.stack([exact - near, near - far]).reshape(2, -1), (small - exact).ravel()
    gains = np.linalg.solve(bands @ bands.T + 0.3 * len(change) * np.eye(2), bands @ change)
    rest = (change - gains.astype(np.float32) @ bands).reshape(clean.shape)
    calm = 1 / (cv2.blur(np.abs(exact - far), (5, 5)) + 4)
    return CLEAN_SOFTNESS - 0.4 * float(gains.sum()), rest, calm


def labelled(
    small: np.ndarray, sharp: np.ndarray, scale: int, rng: Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """The true noise and softness, then the two to tell; and sometimes grain to add to the truth.

    A network that is told less noise than there is should keep the difference, which that grain teaches.
    """
    softness, rest, calm = _split(small, shrink(sharp, scale))
    noise = np.average(np.abs(rest), weights=calm)
    kept = min(1, rng.uniform(0.3, 1.5)) if rng.random() < GRAIN_SHARE else 0
    true, told = ([np.log2(1 + share * noise) / 4, softness] for share in (1, 1 - kept))
    grain = cv2.resize(kept * rest, sharp.shape[1::-1], interpolation=cv2.INTER_CUBIC) if kept else None
    return np.clip([*true, *rng.normal(told, DOUBT)], 0, 1), grain
