"""Settings of the whole process. The command line changes them; as a library, srup does not."""

import ctypes
import os
import platform
from functools import cache
from types import ModuleType

# M_TRIM_THRESHOLD, then M_MMAP_THRESHOLD: the most that glibc takes before 2.35, and above any tile's tensor.
_MALLOPT = [(-1, 384 * 2**20), (-3, 32 * 2**20), (-3, 60 * 2**20)]
_owned = False


def tune() -> None:
    """For a process that is srup's own. Call it before torch is imported."""
    global _owned
    _owned = True
    # Torch then asks Linux for huge pages, and its threads wait asleep, which helps beside other programs.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")
    if not os.getenv("OMP_NUM_THREADS", "1").strip(" 0,")[:1].isdigit():  # OpenMP would print a complaint
        del os.environ["OMP_NUM_THREADS"]


def keep_freed_memory() -> None:
    """Keep one torch layer's freed memory for the next, rather than fault it in afresh."""
    if _owned and platform.libc_ver()[0] == "glibc":
        for parameter, size in _MALLOPT:
            ctypes.CDLL(None).mallopt(parameter, size)


@cache
def onnx_runtime() -> ModuleType:
    """ONNX Runtime, whose builds report their use to Microsoft unless a variable is set as they load."""
    added = "ORT_DISABLE_TELEMETRY" not in os.environ
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime

        if added:
            onnxruntime.disable_telemetry_events()
        return onnxruntime
    finally:
        if added:
            del os.environ["ORT_DISABLE_TELEMETRY"]
