"""Latency and peak memory of the engine that users get, from pixels in memory to pixels in memory."""

import multiprocessing
import re
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import numpy as np

from upscale_cli.engine.host import tune
from upscale_cli.errors import SrupError
from upscale_cli.options import EngineOptions
from upscale_cli.quality.costs.subject import Subject


def measure(subject: Subject, options: EngineOptions, width: int, height: int, runs: int) -> dict[str, Any]:
    """In a fresh process, since a process's peak memory never comes down for the next model."""
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(_measure_here, subject, options, width, height, runs).result()
    except BrokenProcessPool as error:
        raise SrupError(
            f"the process that timed {subject.model} was killed, perhaps for lack of memory"
        ) from error


def _measure_here(
    subject: Subject, options: EngineOptions, width: int, height: int, runs: int
) -> dict[str, Any]:
    assert subject.scale
    tune()
    upscaler = subject.engine(options).at(subject.scale)
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    seconds = []
    for _ in range(1 + runs):
        start = time.perf_counter()
        upscaler.upscale(pixels)
        seconds.append(time.perf_counter() - start)
    median = statistics.median(seconds[1:])  # the first run pays for setting up
    return {
        "latency_ms": median * 1e3,
        "megapixels_per_second": width * height * subject.scale**2 / 1e6 / median,
        "peak_memory_bytes": upscaler.peak_memory() or _peak_resident(),
        "runs": runs,
        "device": upscaler.device,
        "precision": upscaler.precision,
    }


def _peak_resident() -> int | None:
    if sys.platform == "win32":
        return None
    if sys.platform == "linux":  # where getrusage would include the parent's peak
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
