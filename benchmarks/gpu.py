"""On a CUDA GPU, 1280×720 at ×4."""

import os
import tempfile
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Annotated

import torch
from PIL import Image
from typer import Option

from benchmarks.clock import SAMPLE, SRUP, medians, photograph, process, table
from benchmarks.published import SCALE, load_peer
from upscale_cli import catalog
from upscale_cli.engine.captured import AFTER
from upscale_cli.engine.tiler import Tiler
from upscale_cli.engine.torch_runners import TorchGraphRunner
from upscale_cli.networks.files import load
from upscale_cli.networks.stored import read_forms

REPEATS = 5  # calls in one timing, so that launching hides behind running


def _milliseconds(job: Callable[[], object], runs: int) -> float:
    def repeated() -> None:
        for _ in range(REPEATS):
            job()
        torch.cuda.synchronize()

    assert REPEATS > AFTER  # so that the warm-up captures
    return 1e3 * medians({"": repeated}, runs)[""] / REPEATS


@torch.no_grad()
def command(
    peer: Annotated[list[Path] | None, Option(help="Weights that spandrel knows, or a Python file.")] = None,
    picture: Path = SAMPLE,
    runs: int = 3,
    files: Annotated[int, Option(help="The length of the batch; 0 for none.")] = 400,
    device: str = "cuda:0",
) -> None:
    """Us beside the peers on a CUDA GPU, 1280×720 at ×4."""
    pixels, timed = photograph(picture), partial(_milliseconds, runs=runs)
    x = (torch.tensor(pixels, device=device)[None].permute(0, 3, 1, 2) / 255).half()
    modules = {path.stem: load_peer(path).module for path in peer or ()}
    modules["adscpn as drawn"] = load(catalog.find("adscpn").files[SCALE]).as_drawn()
    plain = [(name, timed(partial(module.to(device).half(), x))) for name, module in modules.items()]
    table(f"In plain torch, fp16, channels-last, on {torch.cuda.get_device_name(device)}", ["", "ms"], plain)

    def row(name: str) -> list[object]:
        runner = TorchGraphRunner(read_forms(catalog.find(name).files[SCALE]).graph, device, "fp16")
        tiler, cells = Tiler.of(runner), list[object]([name])
        runner.captured.on = False
        for picture in (pixels, pixels[:128, :128]):
            cells.append(timed(partial(tiler.upscale, picture)))
        runner.captured.on = True
        for picture in (pixels, pixels[:128, :128]):
            cells.append(timed(partial(tiler.upscale, picture)))
        cells.append(timed(partial(runner.program, x - 0.5)))
        before = runner.program
        runner.use_triton()
        if runner.program is before:
            return [*cells, "refused", ""]
        return [*cells, timed(partial(runner.program, x - 0.5)), timed(partial(tiler.upscale, pixels))]

    header = [
        "",
        "Array to array",
        "128×128",
        "In CUDA graphs",
        "128×128",
        "Network, cuDNN",
        "Network, Triton",
    ]
    table("srup, fp16, in ms", [*header, "Array to array, Triton"], map(row, catalog.NETWORKS))
    if not files:
        return
    with tempfile.TemporaryDirectory() as temporary, chdir(temporary):
        os.mkdir("many")
        Image.fromarray(pixels).save("one.jpg", quality=92)
        for index in range(files):
            Path(f"many/{index}.jpg").write_bytes(Path("one.jpg").read_bytes())
        batch = [*SRUP, "batch", "--quiet", "--device", device, "-o"]
        jobs = {"one": process(*batch, "first", "one.jpg"), "many": process(*batch, "second", "many")}
        one, many = medians(jobs, 1, warm=False).values()
    header = ["One picture, s", f"{files} pictures, s", "Further pictures a second"]
    table("`batch` with `photo`, JPEG to JPEG", header, [(one, many, (files - 1) / (many - one))])
