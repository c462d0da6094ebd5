"""Every other thing that users wait for, as whole processes."""

import os
import re
import struct
import sys
import tempfile
import zipfile
from contextlib import chdir
from pathlib import Path
from typing import Annotated, Any

import cv2
import numpy as np
from PIL import Image
from typer import Option

from benchmarks.clock import SAMPLE, SRUP, medians, photograph, process, table
from benchmarks.video import make_clip
from upscale_cli import catalog
from upscale_cli.images.codecs import dds
from upscale_cli.images.picture import Colour, Encoding, Frame, Metadata, Page, Texture
from upscale_cli.video.formats import CODECS

ICONS, STEPS, PAGES, FRAMES = 1000, 30, 10, 50
SERVICE = "import upscale_cli; upscale_cli.Upscaler().upscale(open('rgb.png', 'rb').read(), format='jpg')"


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
    image.quantize(64).save("palette.png")
    Image.fromarray(np.where(grey[..., None] < 64, np.array([255, 0, 255], np.uint8), pixels)).save(
        "keyed.bmp"
    )
    Image.fromarray(photograph(picture, 2480, 3508)[..., 1] > 127).save("scan.tif", compression="group4")
    image.crop((0, 0, 512, 512)).save("bc1.dds", pixel_format="DXT1")
    _with_mipmaps_in_bc7("bc7.dds", image.crop((0, 0, 512, 512)))
    Image.fromarray(photograph(picture, 1000, 1500)).save("page.jpg", quality=90)
    with zipfile.ZipFile("comic.cbz", "w") as comic:
        for index in range(PAGES):
            comic.write("page.jpg", f"{index:02}.jpg")
    make_clip("clip.mp4", picture, 640, 360, FRAMES)
    for folder, count, side in (("icons", ICONS, 32), ("tiles", 20, 384)):
        os.mkdir(folder)
        for index in range(count):
            image.crop((index, index % 300, index + side, index % 300 + side)).save(f"{folder}/{index}.png")


def _with_mipmaps_in_bc7(name: str, image: Image.Image) -> None:
    described = struct.pack("<II4s20x5I", 32, 4, b"DX10", 98, 3, 0, 1, 0)
    frame = Frame(np.asarray(image), Colour.RGB, texture=Texture("BC7", described, mipmaps=True))
    page = Page(frame, image.size, Metadata(), iter([frame.pixels]))
    Path(name).write_bytes(b"".join(dds.encode(iter([page]), Encoding(1, None, None, True, print))))


def command(
    picture: Path = SAMPLE,
    runs: int = 1,
    dataset: Annotated[str, Option(help="What `eval` is timed on.")] = "Urban100",
    only: Annotated[str, Option(help="Time only the rows of the second table that match this pattern.")] = "",
) -> None:
    """Every model, scale, kind of file and command, as whole processes."""
    picture = picture.resolve()

    def chosen(rows: dict[Any, Any]) -> dict[Any, Any]:
        return {key: row for key, row in rows.items() if re.search(only, str(key))}

    def timed(commands: dict[Any, list[object]]) -> dict[Any, float]:
        def job(arguments: list[object]) -> None:
            with tempfile.TemporaryDirectory(dir=".") as out:
                process(*SRUP, *(str(argument).replace("OUT", out) for argument in arguments))()

        return medians(
            {key: lambda a=arguments: job(a) for key, arguments in chosen(commands).items()}, runs, warm=False
        )  # type: ignore[misc]

    def upscale(*arguments: object) -> list[object]:
        return ["upscale", *arguments, "-o", "OUT", "--quiet"]

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        _make_inputs(picture)
        if not only:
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
            "1280×720 with `--short-side 2000`": upscale("rgb.png", "--short-side", 2000),
            "1280×720 with `--paper A4`": upscale("rgb.png", "--paper", "A4"),
            "1280×720 to jpg with `--max-size 1MB`": upscale(
                "rgb.png", "--format", "jpg", "--max-size", "1MB"
            ),
            "1280×720 with `--key`, BMP to BMP": upscale("keyed.bmp", "--key", "magenta"),
            "1280×720 with a palette, `-m nearest`": upscale("palette.png", "-m", "nearest"),
            "512×512 DDS in BC1": upscale("bc1.dds"),
            "512×512 DDS in BC7, with mipmaps": upscale("bc7.dds"),
            "1-bit A4 scan at 300 dpi, ×2": upscale("scan.tif", "-s", 2),
            f"CBZ of {PAGES} pages, 1000×1500, ×2": upscale("comic.cbz", "-s", 2),
            **{
                f"640×360 video of {FRAMES} frames, ×2, {codec}": upscale(
                    "clip.mp4", "-s", 2, "--codec", codec
                )
                for codec in CODECS
            },
            "24 megapixels, copied by `--only-enlarge`": upscale(
                "large.jpg", "--long-side", 2000, "--only-enlarge"
            ),
            "320×240 GIF of 24 frames": upscale("moving.gif"),
            "24 megapixels, JPEG to JPEG": upscale("large.jpg"),
            f"`batch` of {ICONS} icons, 32×32": ["batch", "icons", "-o", "OUT", "--quiet"],
            f"`eval` on {dataset}": ["eval", "--dataset", dataset, "-m", "photo"],
            f"`eval --save` on {dataset}": ["eval", "--dataset", dataset, "-m", "photo", "--save", "OUT"],
            "`bench --no-timing`": ["bench", "--no-timing"],
            "`bench -m swift`": ["bench", "-m", "swift"],
            **{f"`train -m {name}`, {STEPS} steps": [*train, name] for name in ("swift", "adscpn")},
        }
        service = {"1280×720, bytes to JPEG bytes in Python": process(sys.executable, "-c", SERVICE)}
        seconds = timed(commands) | medians(chosen(service), runs, warm=False)
        table("With `photo` at ×4 unless named", ["", "Seconds"], seconds.items())
