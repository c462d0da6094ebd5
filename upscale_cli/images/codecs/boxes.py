"""Boxes: the container that AVIF, HEIC, JPEG 2000 and JPEG XL share."""

import struct
from collections.abc import Iterator

NOTHING = memoryview(b"")


def walk(view: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Each box's name and content. Raises struct.error if one is cut short."""
    while len(view) >= 8:
        size, name = struct.unpack_from(">I4s", view)
        start = 16 if size == 1 else 8
        size = struct.unpack_from(">Q", view, 8)[0] if size == 1 else size or len(view)
        if not start <= size <= len(view):
            raise struct.error("a box is cut short")
        yield name, view[start:size]
        view = view[size:]


def find(view: memoryview, *path: bytes) -> memoryview:
    """The content of the first box down that path, or an empty view."""
    for wanted in path:
        view = next((body for name, body in walk(view) if name == wanted), NOTHING)
        view = view[4:] if wanted == b"meta" else view  # its children follow a version and flags
    return view


def box(name: bytes, *pieces: bytes | memoryview) -> bytes:
    return b"".join([(8 + sum(map(len, pieces))).to_bytes(4), name, *pieces])


class Cursor:
    """Big-endian numbers, one after another."""

    def __init__(self, view: memoryview) -> None:
        self.view = view

    def take(self, size: int) -> int:
        (taken,) = struct.unpack_from(f"{size}s", self.view)
        self.view = self.view[size:]
        return int.from_bytes(taken)
