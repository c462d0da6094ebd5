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
from upscale_cli.engine.loader import Engine
from upscale_cli.engine.torch_runners import NetworkRunner
from upscale_cli.networks.files import load
from upscale_cli.networks.network import CENTRE
from upscale_cli.options import EngineOptions

REPEATS = 5  # calls in one timing, so that launching hides behind running


@torch.no_grad()
def command(
    peer: Annotated[list[Path] | None, Option(help="Weights that spandrel knows, or a Python file.")] = None,
    picture: Path = SAMPLE,
    runs: int = 7,
    files: Annotated[int, Option(help="The length of the batch.")] = 600,
) -> None:
    """Us beside the peers on a CUDA GPU, 1280×720 at ×4."""
    pixels, device = photograph(picture), torch.device("cuda", 0)
    x = (torch.tensor(pixels, device=device)[None].permute(0, 3, 1, 2) / 255).half()
    work: dict[str, Callable[[], object]] = {}
    for path in peer or ():
        module = load_peer(path).module.to(device).half()
        work[f"{path.stem} in torch"] = partial(module, x.contiguous())
        work[f"{path.stem} in torch, channels-last"] = partial(module, x)
    work["adscpn as drawn"] = partial(
        load(catalog.find("adscpn").files[SCALE]).as_drawn().to(device).half(), x
    )
    for name in catalog.NETWORKS:
        runner = NetworkRunner(load(catalog.find(name).files[SCALE]), device, "fp16")
        for kernels in ("cuDNN", "Triton"):
            if kernels == "Triton":
                runner.use_triton()
            work[f"{name}, {kernels}"] = partial(
                runner.folded, x - CENTRE, runner.survey(pixels[None, :96, :96])
            )

    def repeated(job: Callable[[], object]) -> None:
        for _ in range(REPEATS):
            job()
        torch.cuda.synchronize()

    seconds = medians({name: partial(repeated, job) for name, job in work.items()}, runs)
    rows = [(name, 1e3 * time / REPEATS) for name, time in seconds.items()]
    table(f"Network only, FP16, on {torch.cuda.get_device_name()}", ["", "ms"], rows)

    upscalers = {name: Engine(EngineOptions(name, "cuda")).at(SCALE) for name in catalog.NETWORKS}
    seconds = medians({name: partial(each.upscale, pixels) for name, each in upscalers.items()}, runs)
    table("Array to array", ["", "ms"], [(name, 1e3 * time) for name, time in seconds.items()])

    with tempfile.TemporaryDirectory() as temporary, chdir(temporary):
        os.mkdir("many")
        Image.fromarray(pixels).save("one.jpg", quality=92)
        for index in range(files):
            Path(f"many/{index}.jpg").write_bytes(Path("one.jpg").read_bytes())
        batch = [*SRUP, "batch", "--quiet", "--device", "cuda", "-o"]
        jobs = {"one": process(*batch, "first", "one.jpg"), "many": process(*batch, "second", "many")}
        one, many = medians(jobs, 1, warm=False).values()
    header = ["One picture, s", f"{files} pictures, s", "Further pictures a second"]
    table("`batch` with `photo`, JPEG to JPEG", header, [(one, many, (files - 1) / (many - one))])
