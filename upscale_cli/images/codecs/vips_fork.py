"""libvips in the child of a fork.

It keeps idle threads, and starts new ones only when none is waiting. A child inherits the count of those
waiting but not the threads, and its first picture would wait for ever. So they are kept busy while the
process forks: the child then counts none, and starts its own.
"""

import ctypes
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue

_busy: SimpleQueue[int] = SimpleQueue()
_forked = [threading.Event()]


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
def _wait(*_: object) -> None:
    forked = _forked[0]
    _busy.put(threading.get_native_id())
    forked.wait()


def _workers() -> set[int]:
    found = set()
    for task in Path("/proc/self/task").glob("*"):
        with suppress(OSError):  # it has just ended
            if (task / "comm").read_bytes() == b"libvips worker\n":
                found.add(int(task.name))
    return found


def _occupy() -> None:
    _forked[0], idle = threading.Event(), _workers()
    # Spare tries are for threads on their way back from a task. One that is still at work is not counted.
    for _ in range(2 * len(idle)):
        if not idle or _library.vips_thread_execute(b"fork", _wait, None):
            break
        with suppress(Empty):
            idle.discard(_busy.get(timeout=1))


if sys.platform == "linux" and "_libvips" in sys.modules:  # elsewhere Python does not fork by default
    _library = ctypes.CDLL(sys.modules["_libvips"].__file__)
    os.register_at_fork(before=_occupy, after_in_parent=lambda: _forked[0].set())
