"""Trying a faster runner against a trusted one."""

import time
from collections.abc import Callable

import numpy as np

from upscale_cli.engine.choice import Work
from upscale_cli.engine.runner import Runner
from upscale_cli.engine.tiler import Tiler
from upscale_cli.errors import UsageError

TRIED_SIDE = 512  # the longest tile that a community model is given in half precision
APART = 1.5  # levels, as the root mean square of any eighth of the width


def _tried(runner: Runner, height: int, width: int, runs: int) -> tuple[np.ndarray, float]:
    """The result for slanted edges, waves and a little grain, and the seconds of the last run."""
    y, x, colour = np.ogrid[:height, :width, :3]
    waves = 50 * np.sin(x / 3 + y / 5 + colour / 2) + 90 * ((x + 2 * y) // 19 % 2)
    pixels = (80 + waves + np.random.default_rng(0).normal(0, 3, (height, width, 1))).astype(np.uint8)
    for _ in range(runs):
        began = time.perf_counter()
        result = Tiler.of(runner, max(height, width)).upscale(pixels)
    return result.astype(np.float32), time.perf_counter() - began


def agrees(runner: Runner, trusted: Runner, height: int, width: int, faster: bool = False) -> bool:
    """False too if `runner` fails in any way, or is to be `faster` and is not."""
    try:
        result, seconds = _tried(runner, height, width, 1 + faster)
    except Exception:
        return False
    expected, usual = _tried(trusted, height, width, 1 + faster)
    worst = max(part.mean() for part in np.array_split((result - expected) ** 2, 8, 1))
    return bool(worst <= APART**2) and (seconds < usual or not faster)


def wins(rival: Callable[[Work], Runner], usual: Callable[[Work], Runner]) -> bool:
    try:
        return agrees(rival(Work.USUAL), usual(Work.USUAL), 256, 256, faster=True)
    except UsageError:  # a precision that the rival lacks
        return False
