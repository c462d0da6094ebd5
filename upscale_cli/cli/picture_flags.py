"""The options that `upscale` and `batch` share, declared once."""

import inspect
import re
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from upscale_cli.cli import flags
from upscale_cli.errors import UsageError
from upscale_cli.images.limits import Limits
from upscale_cli.options import DEFAULT_MODEL, Precision

if TYPE_CHECKING:
    from upscale_cli.jobs.request import Request


def _panel(title: str) -> Callable[..., Any]:
    return lambda help, *names, **more: Option(*names, help=help, rich_help_panel=title, **more)


_size, _pixels, _file, _limit = map(_panel, ("Size", "Pixels", "File", "Limits"))


def _flags(
    model: flags.Model = DEFAULT_MODEL,
    scale: Annotated[
        str | None,
        _size("Any factor; 1 only cleans. Default: 4, or a file's own.", "--scale", "-s", metavar="N"),
    ] = None,
    width: Annotated[int | None, _size("The result's width in pixels.")] = None,
    height: Annotated[int | None, _size("The result's height in pixels.")] = None,
    fit: Annotated[str | None, _size("The largest size within this box.", metavar="WxH")] = None,
    short_side: Annotated[int | None, _size("The result's shorter side in pixels.")] = None,
    long_side: Annotated[int | None, _size("The result's longer side in pixels.")] = None,
    paper: Annotated[
        str | None, _size("Fit A4, letter, 10x15cm, 8x10in... at --dpi, or 300.", metavar="SIZE")
    ] = None,
    only_enlarge: Annotated[bool, _size("Copy what is large enough already.", "--only-enlarge")] = False,
    denoise: Annotated[str, _pixels("auto, or 0 (keep grain) to 1.", metavar="LEVEL")] = "auto",
    sharpen: Annotated[str, _pixels("auto, or 0 to 1.", metavar="LEVEL")] = "auto",
    wrap: Annotated[bool, _pixels("Keep a tileable texture tileable.", "--wrap")] = False,
    tta: Annotated[bool, _pixels("Average the eight flips and turns: 8 times the work.", "--tta")] = False,
    raw_channels: Annotated[
        bool, _pixels("Channels are data: enlarge each alone, without denoising.", "--raw-channels")
    ] = False,
    key: Annotated[
        str | None, _pixels("Keep this transparent colour exact, such as magenta.", metavar="COLOUR")
    ] = None,
    grey: Annotated[bool, _pixels("Give a 1-bit scan shades of grey.", "--grey", "--gray")] = False,
    format: Annotated[
        str | None,
        _file(
            "png, jpg, webp, tif, avif, gif, bmp, tga, dds; mp4, mkv, mov, webm. Default: the input's.",
            metavar="EXT",
        ),
    ] = None,
    quality: Annotated[int | None, _file("1 to 100, for JPEG, WebP, AVIF and video.")] = None,
    max_size: Annotated[str | None, _file("The best quality that fits, such as 2MB.", metavar="SIZE")] = None,
    codec: Annotated[
        str | None,
        _file("For video: h264, hevc, av1, vp9, prores or ffv1.", metavar="NAME"),
    ] = None,
    strip: Annotated[bool, _file("Drop EXIF, XMP and IPTC, but not the colour profile.", "--strip")] = False,
    dpi: Annotated[float | None, _file("Default: the input's times the scale.")] = None,
    device: flags.Device = "auto",
    precision: flags.PrecisionFlag = Precision.AUTO,
    tile: flags.Tile = None,
    input_megapixels: Annotated[
        float, _limit("Megapixels of one input frame.", "--max-input")
    ] = Limits.input_megapixels,
    frames: Annotated[int, _limit("Frames or pages of one file.", "--max-frames")] = Limits.frames,
    output_megapixels: Annotated[
        float, _limit("Megapixels of one result.", "--max-output")
    ] = Limits.output_megapixels,
) -> None:
    """Each has the name of the setting of a `Request` that it gives."""


def _request(fit: str | None, **settings: Any) -> "Request":
    from upscale_cli.jobs.request import Request
    from upscale_cli.jobs.settings import request_for

    if fit is not None:
        if settings["width"] is not None or settings["height"] is not None:
            raise UsageError("give --fit, or --width and --height, not both")
        if not (box := re.fullmatch(r"(\d{1,10})[xX×](\d{1,10})", fit)):
            raise UsageError(f"--fit takes a width and a height, such as 3840x2160, not '{fit}'")
        settings |= {"width": int(box[1]), "height": int(box[2])}
    return request_for(Request(), **settings)


def with_picture_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the shared options in place of a command's first parameter, which receives them."""
    shared = inspect.signature(_flags).parameters
    own = list(inspect.signature(command).parameters.values())[1:]

    @wraps(command)
    def wrapper(**options: Any) -> None:
        command(_request(**{name: options.pop(name) for name in shared}), **options)

    wrapper.__signature__ = inspect.Signature([*own, *shared.values()])  # type: ignore[attr-defined]
    wrapper.__annotations__ = {each.name: each.annotation for each in [*own, *shared.values()]}
    return wrapper
