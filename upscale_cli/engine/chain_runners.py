"""`swift` and `photo` on a CPU through ONNX Runtime, which starts in a twentieth of torch's time."""

import os
import platform
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from typing import Any

import numpy as np

from upscale_cli.engine.onnx_graph import Graph
from upscale_cli.engine.runner import NotFinite, Runner
from upscale_cli.engine.tiles import Reach
from upscale_cli.images.picture import full_scale, round_to
from upscale_cli.networks.chain import PIXEL_COPIES, Chain, Int8Layer, bilinear_kernel, in_pixel_order
from upscale_cli.options import cores, isa_allows

# Its builds report their use to Microsoft unless this is set before they load.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, RuntimeException

onnxruntime.disable_telemetry_events()

THREADS = int(os.getenv("OMP_NUM_THREADS", "").partition(",")[0] or cores())
X86 = platform.machine().lower() in ("x86_64", "amd64")
TORCH_AFTER = 5e7  # input pixels; a job this long is likely to repay importing torch
ONEDNN_FROM = 2**18  # pixels in a call, which repay oneDNN's preparing for each new shape
STRIP = 2**18  # values that one thread finishes at a time, in cache


def _session(graph: Graph, output: str, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.enable_mem_pattern = False  # it would keep a second set of buffers for each shape of tile
    options.add_session_config_entry("session.force_spinning_stop", "1")  # the encoder needs the cores next
    return onnxruntime.InferenceSession(graph.model(output), options, ["CPUExecutionProvider"])


def _int8_conv(graph: Graph, x: str, layer: Int8Layer, pad: int) -> str:
    unit = np.float32(1), np.uint8(0)
    weights = layer.weight, layer.scale, np.int8(0)
    return graph.node(
        "com.microsoft.QLinearConv", x, *unit, *weights, *unit, layer.bias, pads=[pad] * 4, channels_last=1
    )


@cache
def has_vnni() -> bool:
    """Whether this is an x86 with VNNI. Without it, 8-bit products saturate, which one large sum shows."""
    if not (X86 and isa_allows("int8")):
        return False
    graph = Graph(np.uint8, 16)
    layer = Int8Layer(
        np.full((16, 16, 3, 3), 127, np.int8), np.zeros(16, np.int32), np.full(16, 1 / 36576, np.float32)
    )
    session = _session(graph, _int8_conv(graph, graph.INPUT, layer, 0), 1)
    return bool((session.run(None, {graph.INPUT: np.full((1, 3, 3, 16), 254, np.uint8)})[0] == 127).all())


def runs_here(layers: Sequence[Int8Layer]) -> bool:
    """Whether there is an int8 form, and this CPU gives its exact result."""
    return X86 and bool(layers) and (all(layer.narrow for layer in layers) or has_vnni())


class ChainRunner(Runner):
    def __init__(self, chain: Chain, scale: int, graph: Graph, output: str, tile_bytes: int) -> None:
        self.scale, self.reach = scale, Reach(len(chain.layers))
        self.area = tile_bytes // (3 * len(chain.layers[0].bias) + 6 * scale**2)
        self._session, self._finishers = _session(graph, output, THREADS), ThreadPoolExecutor(THREADS)

    def _feed(self, padded: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _infer(self, fed: np.ndarray) -> np.ndarray:
        return self._session.run(None, {Graph.INPUT: fed})[0]

    def _finish(self, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return values

    def run(self, tiles: np.ndarray, kept: tuple[slice, slice], out: np.ndarray, survey: Any) -> None:
        padded = np.pad(tiles, ((0, 0), (1, 1), (1, 1), (0, 0)), "edge")
        try:
            result = self._infer(self._feed(padded))
        except (Fail, RuntimeException, RuntimeError) as error:
            if "alloc" in str(error).lower():  # neither library has an exception type for this
                raise MemoryError from None
            raise
        result = result[:, *kept, : 3 * self.scale**2]
        count, height, width, _ = result.shape
        # The pixel shuffle, moving each run of `scale` pixels as one item.
        run = np.dtype((np.void, 3 * self.scale * out.itemsize))
        target = out.reshape(count, height, self.scale, width, -1).view(run)[..., 0].swapaxes(2, 3)
        rows = max(1, STRIP // result[:, 0].size)

        def place(top: int) -> None:
            target[:, top : top + rows] = self._finish(result[:, top : top + rows], out.dtype).view(run)

        tops = range(0, height, rows)
        list((self._finishers.map if len(tops) > 2 else map)(place, tops))


class Int8Chain(ChainRunner):
    precision = "int8"

    def __init__(self, chain: Chain, scale: int) -> None:
        graph = Graph(np.uint8, 3 * PIXEL_COPIES)
        x = graph.INPUT
        for index, layer in enumerate(chain.int8[:-1]):
            x = _int8_conv(graph, x, layer, 1 if index else 0)
        x = graph.node(
            "Concat", graph.node("Pad", x, np.array([0, 1, 1, 0] * 2, np.int64)), graph.INPUT, axis=3
        )
        # The fast kernel wants outputs in eights.
        spare = -len(chain.int8[-1].bias) % 8
        last = Int8Layer(*(np.concatenate([part, part[:spare]]) for part in chain.int8[-1]))
        super().__init__(chain, scale, graph, _int8_conv(graph, x, last, 0), 200 * 2**20)
        self._layers, self._seen = chain.int8, 0
        self._portable = all(layer.exact for layer in chain.int8)

    @cached_property
    def _onednn(self) -> Callable[[np.ndarray], np.ndarray]:
        from upscale_cli.engine.onednn_int8 import OneDnnChain

        return OneDnnChain(self._layers)

    def _infer(self, fed: np.ndarray) -> np.ndarray:
        """By whichever library is faster here and now. They agree in every bit."""
        pixels = fed[..., 0].size
        self._seen += pixels
        worthwhile = pixels >= ONEDNN_FROM and (self._seen > TORCH_AFTER or "torch" in sys.modules)
        return self._onednn(fed) if worthwhile and self._portable else super()._infer(fed)

    def _feed(self, padded: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(padded).view("V3").repeat(PIXEL_COPIES, 3).view(np.uint8)


class FloatChain(ChainRunner):
    def __init__(self, chain: Chain, scale: int) -> None:
        graph = Graph(np.float32, 3)
        x = pixels = graph.node("Transpose", graph.INPUT, perm=[0, 3, 1, 2])
        for index, layer in enumerate(chain.layers[:-1]):
            x = graph.node("Relu", graph.node("Conv", x, *layer, pads=[1 if index else 0] * 4))
        detail = graph.node("Conv", x, *in_pixel_order(chain.layers[-1]), pads=[1] * 4)
        x = graph.node("Add", graph.node("Conv", pixels, bilinear_kernel(scale)), detail)
        super().__init__(chain, scale, graph, graph.node("Transpose", x, perm=[0, 2, 3, 1]), 64 * 2**20)

    def _feed(self, padded: np.ndarray) -> np.ndarray:
        return np.divide(padded, full_scale(padded.dtype), dtype=np.float32, order="C")

    def _finish(self, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
        if not np.isfinite(values).all():
            raise NotFinite
        return round_to(values * np.float32(full_scale(dtype)), dtype)
