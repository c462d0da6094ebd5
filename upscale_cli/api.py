"""srup from Python: `Upscaler` loads a model once and enlarges files, bytes, PIL images and NumPy arrays."""

import io
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack

import numpy as np
from PIL import Image

from upscale_cli.atomic import staged
from upscale_cli.errors import SrupError, UsageError
from upscale_cli.images.limits import Limits
from upscale_cli.jobs.arrays import enlarge_array, enlarge_image
from upscale_cli.jobs.job import Progress, Report
from upscale_cli.jobs.kinds import open_job, prepare
from upscale_cli.jobs.lane import Lane
from upscale_cli.jobs.request import Request
from upscale_cli.jobs.settings import Settings, all_checked, checked, request_for
from upscale_cli.options import DEFAULT_MODEL, EngineOptions, Precision

Given = TypeVar("Given", np.ndarray, Image.Image, bytes)
StrPath = str | os.PathLike[str]

FOR_FILES = ("format", "quality", "max_size", "codec", "key")
# Messages are worded for the command line.
IN_PYTHON = {
    **{"--" + name.replace("_", "-"): name for name in Settings.__annotations__},
    "--max-input": "Limits(input_megapixels=...)",
    "--max-frames": "Limits(frames=...)",
    "--max-output": "Limits(output_megapixels=...)",
    "--overwrite": "overwrite=True",
}


class Upscaler:
    """A model on a device. Any number of threads may share one, and the child of a fork may go on with it.

    `model` is a name from `srup models` or a weight file. The weights of each scale load at its first use.
    """

    def __init__(
        self,
        model: StrPath = DEFAULT_MODEL,
        *,
        device: str = "auto",
        precision: str = "auto",
        tile: int | None = None,
        limits: Limits | None = None,
    ) -> None:
        if checked("precision", precision, str) not in list(Precision):
            raise UsageError(f"the precision must be one of {', '.join(Precision)}, not '{precision}'")
        if (tile := checked("tile", tile, int | None)) is not None and tile < 8:
            raise UsageError(f"a tile must be at least 8 pixels, not {tile}")
        limits = checked("limits", limits, Limits | None) or Limits()
        for name, limit in vars(limits).items():
            checked(name, limit, float)
        engine = EngineOptions(
            _path("model", model), checked("device", device, str), Precision(precision), tile
        )
        self._request = Request(engine, limits=limits)
        self._lane: Lane | None = Lane(engine)

    def upscale(
        self,
        image: Given,
        scale: float | None = None,
        *,
        progress: Progress | None = None,
        **settings: Unpack[Settings],
    ) -> Given:
        """A larger array of the same type and channels, an upright PIL image, or a file's bytes.

        An array is (H, W), or (H, W, C) for grey, grey and alpha, RGB or RGBA, of uint8, uint16 or float32.
        """
        with self._asked(scale, progress, settings) as (request, lane):
            if isinstance(image, bytes | bytearray | memoryview):
                report = open_job(bytes(image), request, lane).write(file := io.BytesIO(), progress)
                for note in report.notes:
                    logging.getLogger("srup").info("%s", note)
                return file.getvalue()
            if not isinstance(image, np.ndarray | Image.Image):
                kind = type(image).__name__
                raise UsageError(f"expected an array, a PIL image or bytes, not {kind}; see upscale_file")
            if name := next((name for name in FOR_FILES if settings.get(name) is not None), None):
                raise UsageError(f"{name} is for files and their bytes, not for arrays or PIL images")
            if isinstance(image, np.ndarray):
                return enlarge_array(image, request, lane, progress)
            return enlarge_image(image, request, lane, progress)

    def upscale_file(
        self,
        source: StrPath,
        target: StrPath | None = None,
        scale: float | None = None,
        *,
        overwrite: bool = False,
        progress: Progress | None = None,
        **settings: Unpack[Settings],
    ) -> tuple[Path, Report]:
        """Do what `srup upscale` does, and return the result's path and a report.

        `target` is a file, whose extension chooses the format, or a folder; by default the source's.
        """
        source, overwrite = _path("source", source), checked("overwrite", overwrite, bool)
        with self._asked(scale, progress, settings) as (request, lane):
            job, path = prepare(
                Path(source), None if target is None else _path("target", target), request, lane
            )
            with staged(path, overwrite=overwrite, source=os.stat(source)) as file:
                return path, job.write(file, progress)

    def close(self) -> None:
        """End its thread and let go of its weights."""
        lane, self._lane = self._lane, None
        if lane:
            lane.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _asked(self, scale: Any, progress: Any, settings: Settings) -> Iterator[tuple[Request, Lane]]:
        if not (lane := self._lane):
            raise UsageError("this Upscaler is closed")
        if progress is not None and not callable(progress):
            raise UsageError(f"progress must be a function, not {type(progress).__name__}")
        try:
            yield request_for(self._request, **all_checked(scale=scale, **settings)), lane
        except SrupError as error:
            message = str(error).removeprefix("stdin: ")
            error.args = (
                re.sub(r"(?<!\S)--[a-z-]+(?=[ ,]|$)", lambda flag: IN_PYTHON.get(flag[0], flag[0]), message),
            )
            raise


def _path(name: str, given: object) -> str:
    if not isinstance(given, str | os.PathLike) or "\0" in os.fsdecode(given):
        hint = "; `upscale` takes a file's bytes" if name == "source" and isinstance(given, bytes) else ""
        raise UsageError(f"{name} must be a path, not {type(given).__name__}{hint}")
    return os.fsdecode(given)
