"""`srup export`: a network and its weights as one ONNX file."""

from pathlib import Path
from typing import Annotated

from typer import Option

from upscale_cli import catalog
from upscale_cli.cli import flags
from upscale_cli.cli.console import say, say_json
from upscale_cli.errors import UsageError
from upscale_cli.options import DEFAULT_MODEL


def command(
    model: flags.Model = DEFAULT_MODEL,
    scale: Annotated[int | None, Option("--scale", "-s", show_default="4, or a file's own")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", dir_okay=False, show_default="MODEL_xSCALE.onnx")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing file.")] = False,
    json: flags.Json = False,
) -> None:
    """Write a model as ONNX: RGB 0-1 NCHW in and out, of any height and width."""
    found = catalog.find(model)
    if not found.files:
        raise UsageError(f"only srup's own trained networks can be exported, and {model} is not one")

    from upscale_cli.atomic import staged
    from upscale_cli.engine.export import to_onnx
    from upscale_cli.networks.stored import read_forms
    from upscale_cli.quality.costs.subject import native_scale

    scale = native_scale(model, found.scales, scale)
    output = output or Path(f"{found.name.removesuffix(f'_x{scale}')}_x{scale}.onnx")
    if output.exists() and output.samefile(found.files[scale]):
        raise UsageError(f"{output} is the weight file itself")
    with staged(output, overwrite=overwrite) as file:
        size = file.write(to_onnx(read_forms(found.files[scale]).graph, str(found.network)))
    if json:
        say_json({"output": output, "model": found.name, "scale": scale, "bytes": size})
    else:
        say(f"{output}: {found.name} ×{scale}, {size / 1e6:.1f} MB")
