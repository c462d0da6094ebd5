"""The training pictures: found, checked, and kept in memory as far as a fixed budget goes."""

import threading
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from upscale_cli.errors import SrupError
from upscale_cli.quality.sets.layouts import Pair, find_pairs
from upscale_cli.quality.sets.samples import read_pair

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
        return self.cached or read_pair(self.pair, self.scale)


def check(folders: Sequence[Path], scale: int, least: int, workers: Executor) -> list[Source]:
    """Decode every picture once. Raises BadData naming each one that is unreadable, small or mismatched."""
    problems: list[str] = []
    sources = [
        Source(pair, scale) for folder in folders for pair in find_pairs(folder, scale, unmatched=problems)
    ]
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
