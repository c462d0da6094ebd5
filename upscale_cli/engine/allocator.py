"""Memory for torch's layers on a CPU."""

import ctypes
import platform

# M_TRIM_THRESHOLD, then M_MMAP_THRESHOLD: the most that glibc takes before 2.35, and above any tile's tensor.
_MALLOPT = [(-1, 384 * 2**20), (-3, 32 * 2**20), (-3, 60 * 2**20)]


def keep_freed_memory() -> None:
    """Keep one layer's freed memory for the next, rather than fault it in afresh."""
    if platform.libc_ver()[0] == "glibc":
        for parameter, size in _MALLOPT:
            ctypes.CDLL(None).mallopt(parameter, size)
