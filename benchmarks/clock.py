"""What every benchmark shares: its picture, its clock and its tables."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

Key = TypeVar("Key")
SAMPLE = Path(__file__).parent.parent / "docs" / "photo.png"
SRUP = [sys.executable, "-m", "upscale_cli"]


def photograph(path: Path, width: int = 1280, height: int = 720) -> np.ndarray:
    """The picture at `path`, cut or mirrored to the size."""
    pixels = np.asarray(Image.open(path).convert("RGB"))[:height, :width]
    return np.pad(pixels, [(0, height - pixels.shape[0]), (0, width - pixels.shape[1]), (0, 0)], "symmetric")


def medians(work: Mapping[Key, Callable[[], object]], runs: int, warm: bool = True) -> dict[Key, float]:
    """Seconds for each. They take turns, so that a busy spell of the machine falls on all alike."""
    seconds: dict[Key, list[float]] = {key: [] for key in work}
    for _ in range(warm + runs):
        for key, job in work.items():
            began = time.perf_counter()
            job()
            seconds[key].append(time.perf_counter() - began)
    return {key: statistics.median(times[warm:]) for key, times in seconds.items()}


def process(*command: object) -> Callable[[], object]:
    return lambda: subprocess.run([str(part) for part in command], check=True, stdout=subprocess.DEVNULL)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown."""
    print(f"\n{title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print(
            "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row) + " |",
            flush=True,
        )
