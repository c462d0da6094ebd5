"""The options that `upscale` and `batch` share, declared once."""

import inspect
import re
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from upscale_cli.cli import flags
from upscale_cli.errors import UsageError
from upscale_cli.images.formats import format_named
from upscale_cli.images.limits import Limits
from upscale_cli.options import DEFAULT_MODEL, EngineOptions, Precision

if TYPE_CHECKING:
    from upscale_cli.jobs.settings import Settings


def _panel(title: str) -> Callable[..., Any]:
    return lambda help, *names, **more: Option(*names, help=help, rich_help_panel=title, **more)


_size, _pixels, _file, _limit = map(_panel, ("Size", "Pixels", "File", "Limits"))


def _gather(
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
    format: Annotated[
        str | None, _file("png, jpg, webp, tif, avif, gif, bmp or tga. Default: the input's.", metavar="EXT")
    ] = None,
    quality: Annotated[int | None, _file("1 to 100, for JPEG, WebP and AVIF.")] = None,
    strip: Annotated[bool, _file("Drop EXIF, XMP and IPTC, but not the colour profile.", "--strip")] = False,
    dpi: Annotated[float | None, _file("Default: the input's times the scale.")] = None,
    device: flags.Device = "auto",
    precision: flags.PrecisionFlag = Precision.AUTO,
    tile: flags.Tile = None,
    max_input: Annotated[float, _limit("Megapixels of one input frame.")] = Limits.input_megapixels,
    max_frames: Annotated[int, _limit("Frames or pages of one file.")] = Limits.frames,
    max_output: Annotated[float, _limit("Megapixels of one result.")] = Limits.output_megapixels,
) -> tuple[EngineOptions, "Settings"]:
    from upscale_cli.images.write import WriteOptions
    from upscale_cli.jobs.settings import Settings
    from upscale_cli.jobs.sizes import Sizing

    if fit is not None:
        if width is not None or height is not None:
            raise UsageError("give --fit, or --width and --height, not both")
        if not (box := re.fullmatch(r"(\d{1,10})[xX×](\d{1,10})", fit)):
            raise UsageError(f"--fit takes a width and a height, such as 3840x2160, not '{fit}'")
        width, height = int(box[1]), int(box[2])
    return EngineOptions(model, device, precision, tile), Settings(
        Sizing(scale, width, height),
        wrap=wrap,
        tta=tta,
        raw_channels=raw_channels,
        format=None if format is None else format_named(format),
        writing=WriteOptions(quality, strip, dpi),
        limits=Limits(max_input, max_frames, max_output),
    )


def with_picture_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the shared options in place of a command's first two parameters, which receive them."""
    shared = inspect.signature(_gather).parameters
    own = list(inspect.signature(command).parameters.values())[2:]

    @wraps(command)
    def wrapper(**options: Any) -> None:
        command(*_gather(**{name: options.pop(name) for name in shared}), **options)

    wrapper.__signature__ = inspect.Signature([*own, *shared.values()])  # type: ignore[attr-defined]
    wrapper.__annotations__ = {each.name: each.annotation for each in [*own, *shared.values()]}
    return wrapper
