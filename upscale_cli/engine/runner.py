"""A model, ready on a device, as the tiler sees it."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from upscale_cli.engine.tiles import Reach
from upscale_cli.networks.graph import Graph

# Only CUDA's allocator has an exception type. These are the words of the others: torch's on Linux, Windows
# and Apple's GPUs; cuDNN, cuBLAS, oneDNN; ONNX Runtime and WebGPU.
_NO_MEMORY = re.compile(
    r"out.?of.?(device.)?memory|not enough memory|(can't|cannot|failed to) allocate"
    r"|invalid buffer size|exceeds the max.* buffer"
    r"|unable to find an? (engine|valid cudnn algorithm)|alloc(ation)?_failed|bad.alloc",
    re.IGNORECASE,
)


class NotFinite(ArithmeticError):
    """A tile came out with NaN or infinity in it."""


@contextmanager
def out_of_memory() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if _NO_MEMORY.search(str(error)):
            raise MemoryError from None
        raise


class Runner:
    scale: int
    reach: Reach
    area: int  # input pixels that one call should take
    longest: int | None = None  # the longest side of a tile, if not any
    device = "cpu"
    precision = "fp32"
    whole = False  # the model must not be tiled
    surveys = False  # the model reads statistics of the whole picture
    levels = False  # and they are its noise and softness

    def survey(self, patches: np.ndarray) -> list[np.ndarray]:
        """Statistics of the picture that (N, H, W, 3) `patches` are from."""
        raise NotImplementedError

    def settle(self, values: Sequence[np.ndarray], area: int) -> Any:
        """What `run` needs for a picture of `area` pixels with those statistics, if any."""

    def run(
        self, tiles: np.ndarray, kept: tuple[slice, slice], out: np.ndarray, settled: Any
    ) -> Callable[[], None] | None:
        """Enlarge the `kept` rows and columns of (N, H, W, 3) `tiles` into `out`, whose type may differ.

        A GPU returns early, with a function that waits for `out`. Either may raise MemoryError or NotFinite.
        """
        raise NotImplementedError

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Memory for results, of the kind that the device fills fastest."""
        return np.empty(shape, dtype)

    def peak_memory(self) -> int | None:
        return None


class GraphRunner(Runner):
    def __init__(self, graph: Graph) -> None:
        self.graph, self.scale, self.reach = graph, graph.scale, Reach(graph.halo, graph.align)
        self.surveys, self.levels = bool(graph.given), graph.levels
