"""The best quality at which a result fits a number of bytes."""

import io
from collections.abc import Callable
from typing import Any, BinaryIO

Encode = Callable[[BinaryIO, int | None], None]  # into this file, at this quality or else the usual one


class _Full(Exception):
    pass


class _Bounded(io.BytesIO):
    """Ends a trial as soon as it is too large."""

    def __init__(self, room: int) -> None:
        super().__init__()
        self._room = room

    def write(self, data: Any, /) -> int:
        if self.tell() + memoryview(data).nbytes > self._room:
            raise _Full
        return super().write(data)


def fitting(encode: Encode, room: int, best: int) -> tuple[bytes, int | None] | None:
    """The file at the usual quality if that fits, else at the highest up to `best` that does; and which."""

    def trial(quality: int | None) -> tuple[bytes, int | None] | None:
        try:
            encode(file := _Bounded(room), quality)
        except _Full:
            return None
        return file.getvalue(), quality

    if found := trial(None):
        return found
    worst = 1
    while worst <= best:
        quality = (worst + best + 1) // 2
        if result := trial(quality):
            found, worst = result, quality + 1
        else:
            best = quality - 1
    return found


def spelled(count: int) -> str:
    return next(
        (f"{count / size:g} {unit}" for unit, size in (("MB", 1e6), ("kB", 1e3)) if count >= size),
        f"{count} bytes",
    )
