"""srup from Python: `Upscaler` loads a model once and enlarges files, PIL images and NumPy arrays."""

import os
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image, ImageOps

from upscale_cli.atomic import staged
from upscale_cli.errors import UsageError
from upscale_cli.images.limits import Limits
from upscale_cli.images.picture import Colour, Frame
from upscale_cli.images.pixels.bands import gather
from upscale_cli.jobs.job import Report
from upscale_cli.jobs.kinds import prepare
from upscale_cli.jobs.lane import Lane
from upscale_cli.jobs.planes import Enlarger
from upscale_cli.jobs.request import Request
from upscale_cli.options import DEFAULT_MODEL, EngineOptions, Precision

Pixels = TypeVar("Pixels", np.ndarray, Image.Image)
StrPath = str | os.PathLike[str]


class Upscaler:
    """A model on a device. Any number of threads may share one.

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
        if precision not in list(Precision):
            raise UsageError(f"the precision must be one of {', '.join(Precision)}, not '{precision}'")
        if tile is not None and tile < 8:
            raise UsageError(f"a tile must be at least 8 pixels, not {tile}")
        engine = EngineOptions(os.fspath(model), device, Precision(precision), tile)
        self._request, self._lane = Request(engine, limits=limits or Limits()), Lane(engine)

    def upscale(
        self,
        image: Pixels,
        scale: float | None = None,
        *,
        width: int | None = None,
        height: int | None = None,
        wrap: bool = False,
        tta: bool = False,
        raw_channels: bool = False,
    ) -> Pixels:
        """A larger array of the same type and channels, or a larger, upright PIL image.

        An array is (H, W), or (H, W, C) for grey, grey and alpha, RGB or RGBA, of uint8, uint16 or float32
        with white at 1. Give a scale, or a width, a height or both: a box to fit.
        """
        request = self._request.given(
            scale=scale, width=width, height=height, wrap=wrap, tta=tta, raw_channels=raw_channels
        )
        if isinstance(image, np.ndarray):
            return self._array(image, request)
        if isinstance(image, Image.Image):
            return self._image(image, request)
        raise UsageError(f"expected an array or a PIL image, not {type(image).__name__}; see upscale_file")

    def upscale_file(
        self,
        source: StrPath,
        target: StrPath | None = None,
        scale: float | None = None,
        *,
        width: int | None = None,
        height: int | None = None,
        wrap: bool = False,
        tta: bool = False,
        raw_channels: bool = False,
        quality: int | None = None,
        strip: bool = False,
        dpi: float | None = None,
        overwrite: bool = False,
    ) -> tuple[Path, Report]:
        """Do what `srup upscale` does, and return the result's path and a report.

        `target` is a file, whose extension chooses the format, or a folder; by default the source's.
        """
        request = self._request.given(
            scale=scale,
            width=width,
            height=height,
            wrap=wrap,
            tta=tta,
            raw_channels=raw_channels,
            quality=quality,
            strip=strip,
            dpi=dpi,
        )
        job, path = prepare(Path(source), target, request, self._lane)
        with staged(path, overwrite=overwrite, source=os.stat(source)) as file:
            return path, job.write(file)

    def _array(self, array: np.ndarray, request: Request, colour: Colour | None = None) -> np.ndarray:
        pixels = array[..., None] if array.ndim == 2 else array
        if pixels.ndim != 3 or not pixels.size or pixels.shape[2] > 4:
            raise UsageError(f"an array must be (H, W) or (H, W, 1 to 4 channels), not {array.shape}")
        if pixels.dtype not in (np.uint8, np.uint16, np.float32):
            raise UsageError(f"an array must be uint8, uint16 or float32, not {array.dtype}")
        frame = Frame(pixels, colour or (Colour.GREY if pixels.shape[2] < 3 else Colour.RGB))
        enlarger = Enlarger(self._lane, request)
        route = enlarger.route(frame.size)
        request.limits.check_input([frame.size])
        request.limits.check_output([route.target])
        result = gather(enlarger(frame, route), route.target[1])
        result = result.copy() if np.may_share_memory(result, array) else result
        return result[..., 0] if array.ndim == 2 else result

    def _image(self, image: Image.Image, request: Request) -> Image.Image:
        if image.mode in ("I", "LAB"):
            raise UsageError(
                f"cannot enlarge a PIL image of mode {image.mode}; convert it, or use upscale_file"
            )
        request.limits.check_input([image.size])
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I;16"):
            pixels = np.asarray(image).astype(np.uint16)
        else:
            if image.mode not in ("F", "CMYK"):
                base = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
                image = image.convert(base + "A" * image.has_transparency_data)
            pixels = np.asarray(image)
        if image.mode == "CMYK":
            inks = self._array(pixels, request, Colour.CMYK)
            result = Image.frombytes("CMYK", inks.shape[1::-1], inks.tobytes())
        else:
            result = Image.fromarray(self._array(pixels, request))
        result.info = {key: image.info[key] for key in ("icc_profile", "exif", "xmp") if key in image.info}
        if "dpi" in image.info:
            result.info["dpi"] = tuple(float(dpi) * result.width / image.width for dpi in image.info["dpi"])
        return result
