"""The training pictures: found, checked, and kept in memory as far as a fixed budget goes."""

import threading
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from upscale_cli.errors import SrupError
from upscale_cli.images.alpha import flatten
from upscale_cli.images.picture import Colour, to_depth
from upscale_cli.images.read import read
from upscale_cli.quality.layouts import Pair, find_pairs
from upscale_cli.quality.resize import shrink

CACHE_BYTES = 2**30

Pixels = tuple[np.ndarray | None, np.ndarray]  # the input, if one is given, and the truth


class BadData(SrupError):
    def __init__(self, problems: list[str], total: int) -> None:
        super().__init__(f"{len(problems)} of {total} pictures cannot be trained on; mend or remove them")
        self.problems = problems


@dataclass
class Source:
    pair: Pair
    scale: int
    size: tuple[int, int] = (0, 0)  # the truth's height and width
    cached: Pixels | None = None

    def pixels(self) -> Pixels:
        if self.cached:
            return self.cached
        sharp = _read_rgb(self.pair.truth)
        if self.pair.small is None:
            return None, sharp
        small, scale = _read_rgb(self.pair.small), self.scale
        height, width = sharp.shape[0] // scale, sharp.shape[1] // scale
        if small.shape == sharp.shape and height and width:
            small = shrink(small[: height * scale, : width * scale], scale)
        elif small.shape[:2] != (height, width):
            raise SrupError(
                f"{self.pair.small}: is {small.shape[1]}×{small.shape[0]}, "
                f"but at scale {scale} its original needs {width}×{height}"
            )
        return small, sharp[: height * scale, : width * scale]


def _read_rgb(path: Path) -> np.ndarray:
    frame = next(read(path).frames())
    if frame.colour is Colour.CMYK:
        raise SrupError(f"{path}: is CMYK; training needs RGB or grey")
    pixels = to_depth(frame.pixels, np.dtype(np.uint8))
    pixels = flatten(pixels, 1) if frame.alpha else pixels
    return pixels.repeat(3, axis=2) if frame.colour is Colour.GREY else np.ascontiguousarray(pixels)


def check(folders: Sequence[Path], scale: int, least: int, workers: Executor) -> list[Source]:
    """Decode every picture once. Raises BadData naming each one that is unreadable, small or mismatched."""
    problems: list[str] = []
    sources = [Source(pair, scale) for folder in folders for pair in find_pairs(folder, scale)]
    total, room, lock = len(sources) + len(problems), CACHE_BYTES, threading.Lock()

    def problem(source: Source) -> str | None:
        nonlocal room
        try:
            pixels = source.pixels()
        except SrupError as error:
            return str(error)
        height, width = source.size = pixels[1].shape[:2]
        if min(height, width) < least:
            return f"{source.pair.truth}: {width}×{height} is smaller than a training crop, {least}×{least}"
        with lock:
            room -= pixels[1].nbytes + (0 if pixels[0] is None else pixels[0].nbytes)
            source.cached = pixels if room > 0 else None
        return None

    problems += filter(None, workers.map(problem, sources))
    if problems:
        raise BadData(problems, total)
    return sources
