"""CUDA graphs: a tile's hundreds of launches as one."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable
from functools import cached_property

import torch
from torch import Tensor

KEPT = 8  # captures; the edges and corners of a picture make several shapes of tile
AFTER = 3  # runs of one shape, which show that it will come again
_ONE_AT_A_TIME = threading.Lock()  # in a process, whatever the devices

Work = Callable[[Tensor], list[Tensor]]


class Captured:
    """Runs work as it is, until its shape is familiar. For one thread at a time."""

    def __init__(self) -> None:
        self.on = True
        self.graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Tensor, list[Tensor]]] = {}
        self._seen: Counter[Hashable] = Counter()

    def __call__(self, work: Work, x: Tensor, *facts: Hashable) -> list[Tensor]:
        """`facts` are whatever else decides what `work` launches."""
        if not (self.on and x.is_cuda):
            return work(x)
        key = x.shape, x.dtype, facts
        if key not in self.graphs:
            if len(self._seen) > 8 * KEPT:
                self._seen.clear()
            self._seen[key] += 1
            if self._seen[key] <= AFTER or len(self.graphs) == KEPT or not self._capture(work, x, key):
                return work(x)
        graph, source, result = self.graphs[key]
        source.copy_(x)
        graph.replay()
        return [each.clone() for each in result]  # any replay may overwrite it

    def forget(self) -> None:
        """Frees their memory. Each shape first runs as it is again, since a capture can set nothing up."""
        self.graphs.clear()
        self._seen.clear()

    def _capture(self, work: Work, x: Tensor, key: Hashable) -> bool:
        graph, source = torch.cuda.CUDAGraph(), x.clone()
        pool = next((earlier.pool() for earlier, _, _ in self.graphs.values()), None)
        stream = torch.cuda.current_stream()
        try:
            with (
                _ONE_AT_A_TIME,
                torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"),
            ):
                result = work(source)
        except RuntimeError:  # too little memory, or something that cannot be captured
            torch.cuda.set_stream(stream)
            self.on = False
            self.forget()
            return False
        self.graphs[key] = graph, source, result
        return True

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        """Torch's own is shared by all threads, and is on the device that first asked for it."""
        return torch.cuda.Stream()
