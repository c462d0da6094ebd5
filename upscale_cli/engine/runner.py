"""A model, ready on a device, as the tiler sees it."""

from typing import Any

import numpy as np

from upscale_cli.engine.tiles import Reach


class NotFinite(ArithmeticError):
    """A tile came out with NaN or infinity in it."""


class Runner:
    scale: int
    reach: Reach
    area: int  # input pixels that one call should take
    device = "cpu"
    precision = "fp32"
    whole = False  # the model must not be tiled
    surveys = False  # the model reads statistics of the whole picture

    def survey(self, patches: np.ndarray) -> Any:
        """Statistics of the picture that (N, H, W, 3) `patches` are from."""
        raise NotImplementedError

    def run(self, tiles: np.ndarray, kept: tuple[slice, slice], out: np.ndarray, survey: Any) -> None:
        """Enlarge the `kept` rows and columns of (N, H, W, 3) `tiles` into `out`, whose type may differ.

        Raises MemoryError or NotFinite.
        """
        raise NotImplementedError

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Memory for results, of the kind that the device fills fastest."""
        return np.empty(shape, dtype)

    def peak_memory(self) -> int | None:
        return None
