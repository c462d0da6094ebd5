"""Every other thing that users wait for, as whole processes."""

import os
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import Annotated, Any

import cv2
import numpy as np
from PIL import Image
from typer import Option

from benchmarks.clock import SAMPLE, SRUP, medians, photograph, process, table
from upscale_cli import catalog

ICONS, STEPS = 1000, 30


def _make_inputs(picture: Path) -> None:
    pixels = photograph(picture)
    image, grey = Image.fromarray(pixels), cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    image.save("rgb.png")
    Image.fromarray(grey).save("grey.png")
    Image.fromarray(np.dstack([pixels, grey[::-1]])).save("alpha.png")
    cv2.imwrite("deep.png", pixels.astype(np.uint16) * 257)
    Image.fromarray(photograph(picture, 6000, 4000)).save("large.jpg", quality=92)
    frames = [image.crop((8 * index, 0, 8 * index + 320, 240)) for index in range(24)]
    frames[0].save("moving.gif", save_all=True, append_images=frames[1:], duration=40)
    for folder, count, side in (("icons", ICONS, 32), ("tiles", 20, 384)):
        os.mkdir(folder)
        for index in range(count):
            image.crop((index, index % 300, index + side, index % 300 + side)).save(f"{folder}/{index}.png")


def command(
    picture: Path = SAMPLE,
    runs: int = 1,
    dataset: Annotated[str, Option(help="What `eval` is timed on.")] = "Urban100",
) -> None:
    """Every model, scale, kind of file and command, as whole processes."""
    picture = picture.resolve()

    def timed(commands: dict[Any, list[object]]) -> dict[Any, float]:
        def job(arguments: list[object]) -> None:
            with tempfile.TemporaryDirectory(dir=".") as out:
                process(*SRUP, *(str(argument).replace("OUT", out) for argument in arguments))()

        return medians(
            {key: lambda a=arguments: job(a) for key, arguments in commands.items()}, runs, warm=False
        )  # type: ignore[misc]

    def upscale(*arguments: object) -> list[object]:
        return ["upscale", *arguments, "-o", "OUT", "--quiet"]

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        _make_inputs(picture)
        models = (*catalog.NETWORKS, "bicubic")
        seconds = timed(
            {(m, s): upscale("rgb.png", "-m", m, "-s", s) for m in models for s in catalog.SCALES}
        )
        rows = [(model, *(seconds[model, scale] for scale in catalog.SCALES)) for model in models]
        table("1280×720, PNG to PNG, seconds", ["", *(f"×{scale}" for scale in catalog.SCALES)], rows)

        kinds = {"grey": "grey.png", "with alpha": "alpha.png", "16-bit": "deep.png"}
        train = ["train", "--data", "tiles", "--out", "OUT", "--steps", STEPS, "--json", "-m"]
        commands: dict[str, list[object]] = {
            "`--help`": ["--help"],
            **{f"1280×720 {kind}": upscale(name) for kind, name in kinds.items()},
            **{
                f"1280×720 to {kind}": upscale("rgb.png", "--format", kind)
                for kind in ("jpg", "tif", "bmp", "tga", "webp", "avif", "gif")
            },
            "1280×720 with `--tta`": upscale("rgb.png", "--tta"),
            "320×240 GIF of 24 frames": upscale("moving.gif"),
            "24 megapixels, JPEG to JPEG": upscale("large.jpg"),
            f"`batch` of {ICONS} icons, 32×32": ["batch", "icons", "-o", "OUT", "--quiet"],
            f"`eval` on {dataset}": ["eval", "--dataset", dataset, "-m", "photo"],
            "`bench --no-timing`": ["bench", "--no-timing"],
            "`bench -m swift`": ["bench", "-m", "swift"],
            **{f"`train -m {name}`, {STEPS} steps": [*train, name] for name in ("swift", "adscpn")},
        }
        table("With `photo` at ×4 unless named", ["", "Seconds"], timed(commands).items())
