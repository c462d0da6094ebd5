"""Graphs in ONNX Runtime, which starts in a twentieth of torch's time: on a CPU, or through WebGPU."""

import ctypes
import os
import platform
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import numpy as np

from upscale_cli.engine.host import onnx_runtime
from upscale_cli.engine.onnx_file import Model
from upscale_cli.engine.onnx_nodes import Bytes, Floats
from upscale_cli.engine.runner import GraphRunner, NotFinite, out_of_memory
from upscale_cli.images.picture import full_scale, round_to
from upscale_cli.networks.graph import Graph, Kernel, Node
from upscale_cli.networks.int8 import PIXEL_COPIES
from upscale_cli.options import isa_allows, threads

X86 = platform.machine().lower() in ("x86_64", "amd64")
STRIP = 2**18  # values that one thread finishes at a time, in cache
FLAT_REACH = 3
OWN_SESSION = 2**14  # pixels of a picture that repay a session with its kernels built in
TILE_BYTES = 360 * 2**20  # of live maps

_sessions: weakref.WeakSet[Any] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    # A child must never free its parent's sessions, which would wait for threads that it does not have.
    os.register_at_fork(
        after_in_child=lambda: [ctypes.pythonapi.Py_IncRef(ctypes.py_object(s)) for s in _sessions]
    )


@cache
def _share_memory() -> None:
    """One arena for all of our sessions, so that a new one finds its pages mapped already."""
    onnxruntime = onnx_runtime()
    arena = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    with suppress(Exception):  # the host has registered one, which serves as well
        memory = onnxruntime.OrtMemoryInfo("Cpu", arena, 0, onnxruntime.OrtMemType.DEFAULT)
        onnxruntime.create_and_register_allocator(
            memory, onnxruntime.OrtArenaCfg({"arena_extend_strategy": 0})
        )


def session_of(model: bytes, adapter: Any = None, optimised: bool = True) -> Any:
    _share_memory()
    options = (onnxruntime := onnx_runtime()).SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads(), 4
    options.enable_mem_pattern = False  # it would keep a second set of buffers for each shape of tile
    options.add_session_config_entry("session.force_spinning_stop", "1")  # the encoder needs the cores next
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if adapter:
        options.add_provider_for_devices([adapter], {"enableMatmulFp32Accumulation": "1"})
    else:  # with shared allocators, WebGPU's convolutions give wrong results
        options.add_session_config_entry("session.use_env_allocators", "1")
    providers = None if adapter else ["CPUExecutionProvider"]
    _sessions.add(session := onnxruntime.InferenceSession(model, options, providers, enable_fallback=False))
    return session


@cache
def has_vnni() -> bool:
    """Whether this is an x86 with VNNI. Without it, 8-bit products saturate, which one large sum shows."""
    if not (X86 and isa_allows("int8")):
        return False
    kernel = Kernel(
        np.full((16, 16, 3, 3), 127, np.int8), np.zeros(16, np.int32), np.full(16, 1 / 36576, np.float32)
    )
    model = Model()
    sums = Bytes(model, model.input("x", np.uint8, "nhwc"), {}).write(
        [Node("pixels", 16).conv(kernel, padded=False)]
    )
    return bool(
        (session_of(model.file(sums)).run(None, {"x": np.full((1, 3, 3, 16), 254, np.uint8)})[0] == 127).all()
    )


def _flat(colours: np.ndarray) -> np.ndarray:
    """Of (N, H, W): where a pixel equals all those within `FLAT_REACH`."""
    same = np.ones(colours.shape, bool)
    for _ in range(2):  # down, then across
        others, earlier = (
            np.pad(each, [(0, 0), (FLAT_REACH,) * 2, (0, 0)], "edge") for each in (colours, same)
        )
        for first in range(2 * FLAT_REACH + 1):
            near = slice(first, first + len(same[0]))
            same &= earlier[:, near] & (others[:, near] == colours)
        colours, same = (np.ascontiguousarray(each.swapaxes(1, 2)) for each in (colours, same))
    return same


class OnnxRunner(GraphRunner):
    def __init__(self, graph: Graph, precision: str, int8: Graph | None = None, adapter: Any = None) -> None:
        """`graph` is in floats. `int8` is its form in that precision, and `adapter` a WebGPU device."""
        super().__init__(graph)
        self.precision, self.device = precision, "webgpu" if adapter else "cpu"
        self._running, self._adapter = int8 if int8 and precision == "int8" else graph, adapter
        size = {"int8": 1, "fp16": 2, "fp32": 4}[precision]
        self.area = TILE_BYTES // size // (graph.width + 6 * graph.scale**2)
        self.area = min(self.area, max(512, 40 * graph.halo) ** 2)  # fresh memory costs more than a thin halo
        self.area //= 3 if adapter else 1  # WebGPU promises no buffer of more than 128 MiB
        self._fed: tuple[Any, dict[str, tuple[Node, str]]] | None = None
        # Levels come again: in a film's frames, and in a folder of icons.
        self._own = lru_cache(1)(partial(self._settled, False))
        self._shared = lru_cache(1024 if graph.levels else 1)(partial(self._settled, True))

    def _build(self, kernels: Mapping[Node, Kernel], fed: bool) -> tuple[Any, dict[str, tuple[Node, str]]]:
        model = Model()
        if self.precision == "int8":
            writer: Floats = Bytes(
                model, model.input("x", np.uint8, [*"nhw", 3 * PIXEL_COPIES]), kernels, fed=fed
            )
            output = writer.enlarged(self._running)
        else:
            x, half = (
                model.node("Transpose", model.input("x", np.float32, [*"nhw", 3]), perm=[0, 3, 1, 2]),
                self.precision == "fp16",
            )
            writer = Floats(
                model,
                model.node("Cast", x, to=10) if half else x,
                kernels,
                fed=fed,
                dtype=np.float16 if half else np.float32,
            )
            output = model.node("Transpose", writer.enlarged(self._running), perm=[0, 2, 3, 1])
        return session_of(model.file([output]), self._adapter, self.precision != "int8"), writer.inputs

    def _settled(self, fed: bool, values: tuple[bytes, ...]) -> tuple[Any, dict[str, np.ndarray]]:
        kernels = self._running.settle([np.frombuffer(each, np.float32) for each in values])
        if not fed:
            return self._build(kernels, False)[0], {}
        session, inputs = self._fed = self._fed or self._build(kernels, True)
        return session, {name: getattr(kernels[node], part) for name, (node, part) in inputs.items()}

    @cached_property
    def _surveyor(self) -> Any:
        model = Model()
        x = model.node("Transpose", model.input("x", np.float32, [*"nhw", 3]), perm=[0, 3, 1, 2])
        return session_of(model.file(Floats(model, x, pooled=True).write(self.graph.given)))

    def _centred(self, tiles: np.ndarray) -> np.ndarray:
        x = np.divide(tiles, full_scale(tiles.dtype), dtype=np.float32, order="C")
        return np.subtract(x, self.graph.centre, out=x)

    def survey(self, patches: np.ndarray) -> list[np.ndarray]:
        with out_of_memory():
            return [value.ravel() for value in self._surveyor.run(None, {"x": self._centred(patches)})]

    def settle(self, values: Sequence[np.ndarray], area: int) -> tuple[Any, dict[str, np.ndarray]]:
        """A session, and its inputs beside the pixels. Constant kernels run faster, but need a session."""
        key = tuple(each.astype(np.float32).tobytes() for each in values)
        return (
            self._own(key) if not values or (area >= OWN_SESSION and not self._adapter) else self._shared(key)
        )

    def run(self, tiles: np.ndarray, kept: tuple[slice, slice], out: np.ndarray, settled: Any) -> None:
        session, feeds = settled
        if self.precision == "int8":
            x = np.ascontiguousarray(tiles).view("V3").repeat(PIXEL_COPIES, 3).view(np.uint8)
        else:
            x = self._centred(tiles)
        with out_of_memory():
            result = session.run(None, {"x": x} | feeds)[0][:, *kept, : 3 * self.scale**2]
        if self.precision == "int8" and not self.graph.blind:  # its rounding would draw a faint mesh
            flat = _flat(x.view(np.uint32)[..., 0])[:, *kept]
            result[flat] = np.tile(tiles[:, *kept][flat], self.scale**2)
        count, height, width, _ = result.shape
        # The pixel shuffle, moving each run of `scale` pixels as one item.
        run = np.dtype((np.void, 3 * self.scale * out.itemsize))
        target = out.reshape(count, height, self.scale, width, -1).view(run)[..., 0].swapaxes(2, 3)
        rows = max(1, STRIP // result[:, 0].size)

        def place(top: int) -> None:
            target[:, top : top + rows] = self._finish(result[:, top : top + rows], out.dtype).view(run)

        tops = range(0, height, rows)
        with ThreadPoolExecutor(min(8, threads())) as pool:
            list((pool.map if len(tops) > 4 else map)(place, tops))

    def _finish(self, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
        if self.precision == "int8":
            return values
        if not np.isfinite(values).all():
            raise NotFinite
        return round_to(values * np.float32(full_scale(dtype)), dtype)
