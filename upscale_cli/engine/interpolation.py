"""The baselines, which need no network."""

from typing import Any

import numpy as np

from upscale_cli.engine.runner import Runner
from upscale_cli.engine.tiles import Reach
from upscale_cli.images.picture import full_scale, round_to, to_depth


def cubic(distance: np.ndarray) -> np.ndarray:
    """Keys' kernel with a = -0.5, as in MATLAB."""
    x = np.abs(distance)
    return np.where(x <= 1, (1.5 * x - 2.5) * x * x + 1, ((-0.5 * x + 2.5) * x - 4) * x + 2) * (x < 2)


class Nearest(Runner):
    reach, area = Reach(0), 2**16

    def __init__(self, scale: int) -> None:
        self.scale = scale

    def run(self, tiles: np.ndarray, kept: tuple[slice, slice], out: np.ndarray, settled: Any) -> None:
        out[:] = to_depth(tiles[:, *kept], out.dtype).repeat(self.scale, 2).repeat(self.scale, 1)


class Bicubic(Nearest):
    reach = Reach(2)

    def run(self, tiles: np.ndarray, kept: tuple[slice, slice], out: np.ndarray, settled: Any) -> None:
        import cv2

        offsets = (np.arange(self.scale) + 0.5) / self.scale - 0.5
        phases = cubic(np.arange(-2, 3) - offsets[:, None]).astype(np.float32)
        gain = np.float32(full_scale(out.dtype) / full_scale(tiles.dtype))
        for tile, result in zip(tiles, out, strict=True):
            levels = tile * gain
            across = [cv2.filter2D(levels, -1, taps[None], borderType=cv2.BORDER_REFLECT) for taps in phases]
            wide = np.concatenate(across, 2)[:, kept[1]].reshape(len(tile), -1)
            for row, taps in enumerate(phases):
                rows = cv2.filter2D(wide, -1, taps[:, None], borderType=cv2.BORDER_REFLECT)[kept[0]]
                result[row :: self.scale] = round_to(rows, out.dtype).reshape(len(rows), -1, 3)
