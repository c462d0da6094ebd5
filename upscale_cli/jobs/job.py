"""What `upscale`, `batch` and the API need of the work on one file, of whatever kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO

from upscale_cli.errors import SrupError
from upscale_cli.images.formats import Format
from upscale_cli.images.pixels.bands import Bands
from upscale_cli.jobs.sizes import Route

Progress = Callable[[float], object]  # is told the share that is done, 0 to 1; by raising, it stops the job
Used = tuple[str, int]  # weights that ran: "model", or "data" for its model for alpha; and at which scale


@dataclass(frozen=True)
class Report:
    """What was done to a file. Sizes are those of the first frame, upright."""

    input_width: int
    input_height: int
    width: int
    height: int
    frames: int
    format: str
    model: str
    scale: float
    passes: tuple[int, ...]  # the model's native scales that ran, in order
    device: str
    precision: str | None  # None where no network ran
    seconds: float
    notes: tuple[str, ...]  # what could not be kept
    hint: str | None  # set where another model would do better
    denoise: float | None = None  # the levels used, by a model that takes them
    sharpen: float | None = None

    quality: int | None = None  # the one given, or that a limit on the size led to
    copied: bool = False  # nothing was to change, so the result is the source's bytes


class Job(ABC):
    """Making one raises every refusal that the header allows, and decodes nothing."""

    format: Format  # the result's
    route: Route  # the first frame's, from which a result is named
    used: set[Used]  # complete once it has been written

    @property
    @abstractmethod
    def memory(self) -> int:
        """Roughly the bytes held at the peak."""

    def start_if_small(self) -> bool:
        """Queue the work for the device now, if it gains by going with others' and takes little memory."""
        return False

    @abstractmethod
    def write(self, file: BinaryIO, progress: Progress | None = None) -> Report:
        """Do the work. `file` is empty; it can seek and be read unless it is stdout."""


def counted(bands: Bands, progress: Progress | None, before: int, rows: int) -> Bands:
    """The bands, each told as a share of all `rows` on top of those `before`."""
    for band in bands:
        if progress:
            progress((before := before + len(band)) / rows)
        yield band


def cause(error: BaseException, source: str) -> str:
    """Why `source` failed, on one line and without its name."""
    if isinstance(error, SrupError):
        return str(error).removeprefix(f"{source}: ")
    if isinstance(error, OSError) and error.strerror:
        elsewhere = error.filename not in (None, source)
        return f"{error.filename}: {error.strerror}" if elsewhere else error.strerror
    return "out of memory" if isinstance(error, MemoryError) else f"{type(error).__name__}: {error}"
