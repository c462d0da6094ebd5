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
from upscale_cli.video.formats import codec_named

if TYPE_CHECKING:
    from upscale_cli.jobs.request import Request


def _panel(title: str) -> Callable[..., Any]:
    return lambda help, *names, **more: Option(*names, help=help, rich_help_panel=title, **more)


_size, _pixels, _file, _limit = map(_panel, ("Size", "Pixels", "File", "Limits"))


def _flags(
    model: flags.Model = DEFAULT_MODEL,
    scale: Annotated[
        float | None, _size("Any factor. Default: 4, or a weight file's own.", "--scale", "-s")
    ] = None,
    width: Annotated[int | None, _size("The result's width in pixels.")] = None,
    height: Annotated[int | None, _size("The result's height in pixels.")] = None,
    fit: Annotated[str | None, _size("The largest size within this box.", metavar="WxH")] = None,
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
    codec: Annotated[
        str | None,
        _file("For video: h264, hevc, av1, vp9, prores or ffv1.", parser=codec_named, metavar="NAME"),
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


def _request(fit: str | None, format: str | None, **settings: Any) -> "Request":
    from upscale_cli.jobs.kinds import format_named
    from upscale_cli.jobs.request import Request

    if settings["key"] is not None:
        from upscale_cli.jobs.keys import key_named

        settings["key"] = key_named(settings["key"])
    if fit is not None:
        if settings["width"] is not None or settings["height"] is not None:
            raise UsageError("give --fit, or --width and --height, not both")
        if not (box := re.fullmatch(r"(\d{1,10})[xX×](\d{1,10})", fit)):
            raise UsageError(f"--fit takes a width and a height, such as 3840x2160, not '{fit}'")
        settings |= {"width": int(box[1]), "height": int(box[2])}
    return Request().given(format=None if format is None else format_named(format), **settings)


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
