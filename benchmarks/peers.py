"""Us beside the peers on the CPU, 1280×720 at ×4."""

import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from PIL import Image
from typer import Option

from benchmarks import contenders
from benchmarks.ceiling import ceilings
from benchmarks.clock import SAMPLE, SRUP, medians, photograph, process, table
from benchmarks.contenders import Contender
from benchmarks.published import SCALE, as_published
from upscale_cli import Upscaler, catalog
from upscale_cli.options import Precision
from upscale_cli.quality.evaluation import averaged, evaluate
from upscale_cli.quality.reports.chart import scatter
from upscale_cli.quality.scores.metrics import psnr
from upscale_cli.quality.sets.layouts import find_pairs

OTHERWISE = [("adscpn", Precision.INT8), ("adscpn", Precision.FP32), ("swift", Precision.FP32)]
FURTHER = 3  # pictures that a batch has beyond its first
STYLE = """<rect width="400" height="300" fill="white"/><style>text {font: 11px sans-serif; fill: #222}
path {stroke: #ddd} line {stroke: #999} circle {fill: #1f6fb2}</style>"""


def command(
    dataset: Annotated[Path, Option(help="A folder of originals to score on, such as Set14.")],
    ncnn: Annotated[list[Path], Option(help="An ncnn .param file. Ratios are against the first.")],
    peer: Annotated[list[Path] | None, Option(help="Weights that spandrel knows, or a Python file.")] = None,
    picture: Path = SAMPLE,
    runs: int = 3,
    paper: Annotated[bool, Option(help="Also time ADSCPN as drawn, which takes half a minute a run.")] = True,
    plot: Annotated[Path | None, Option(help="Where to draw PSNR against time, as SVG.")] = None,
) -> None:
    """Us beside the peers on the CPU, 1280×720 at ×4."""
    from benchmarks import ncnn_peer  # only this command needs ncnn

    pixels, ceiling = photograph(picture), ceilings()
    table("Ceiling", ["Precision", "GFLOP/s"], [(name, round(macs * 2e-9)) for name, macs in ceiling.items()])

    field = [Contender(f"{path.stem} in ncnn", ncnn_peer.load(path)) for path in ncnn]
    for path in peer or ():
        field.append(Contender(f"{path.stem} in torch", as_published(path)))
        field.append(contenders.in_our_engine(path))
    if paper:
        field.append(Contender("adscpn as drawn", as_published(catalog.find("adscpn").files[SCALE])))
    field += [contenders.ours(model) for model in catalog.NETWORKS]
    field += [contenders.ours(*each) for each in OTHERWISE if each[1] in ceiling]
    field.append(Contender("swift through the Python API", Upscaler("swift", device="cpu").upscale, "auto"))

    seconds = medians({each.name: partial(each.upscale, pixels) for each in field}, runs)
    scores, first = {each.name: _score(each, dataset) for each in field}, seconds[field[0].name]
    rows = []
    for each in field:
        time, score = seconds[each.name], f"{scores[each.name]:.2f}"
        share = f"{each.macs / time / ceiling[each.precision]:.0%}" if each.macs else ""
        rows.append((each.name, each.precision, time, first / time, score, share))
    header = ["", "Precision", "Seconds", "Against ncnn", f"PSNR on {dataset.name}", "Share of the ceiling"]
    table("Array to array", header, rows)
    if plot:
        shown = [name for name in seconds if name in catalog.NETWORKS or name.endswith(("ncnn", "torch"))]
        points = [{"model": name, "psnr": scores[name], "seconds": seconds[name]} for name in shown]
        svg = scatter(points, "seconds", "Milliseconds for 1280×720 at ×4", longest_label=40)
        plot.write_text(
            svg.replace(">", f' xmlns="http://www.w3.org/2000/svg" width="640">{STYLE}', 1) + "\n"
        )
    _processes(pixels, ncnn[0], runs)


def _score(contender: Contender, dataset: Path) -> float:
    trials = evaluate(find_pairs(dataset, SCALE), SCALE, {"": contender.upscale}, {"psnr": psnr})
    return averaged([scores for _, scores in trials])["psnr"]


def _processes(pixels: np.ndarray, model: Path, runs: int) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        files = [folder / f"{index}.png" for index in range(1 + FURTHER)]
        for index, file in enumerate(files):
            Image.fromarray(np.roll(pixels, 50 * index, 1)).save(file)
        (out := folder / "ncnn").mkdir()
        peer = [sys.executable, Path(__file__).with_name("ncnn_peer.py"), model, out]
        work = {("ncnn", 1): process(*peer, files[0]), ("ncnn", len(files)): process(*peer, *files)}
        for name in (*catalog.NETWORKS, "adscpn --precision int8"):
            options = ["-m", *name.split(), "--device", "cpu", "--quiet"]
            work[name, 1] = process(
                *SRUP, "upscale", files[0], "-o", folder / "one.png", "--overwrite", *options
            )
            work[name, len(files)] = partial(_batch, files, options)
        seconds = medians(work, runs, warm=False)
    whole = {name: time for (name, count), time in seconds.items() if count == 1}
    further = {name: (seconds[name, len(files)] - time) / FURTHER for name, time in whole.items()}
    table(
        "PNG to PNG",
        ["", "Whole process, s", "Against ncnn", "Each further picture, s", "Against ncnn"],
        [
            (name, whole[name], whole["ncnn"] / whole[name], further[name], further["ncnn"] / further[name])
            for name in whole
        ],
    )


def _batch(files: list[Path], options: list[str]) -> None:
    """Into a new folder, since a finished batch does nothing."""
    process(*SRUP, "batch", *files, "-o", tempfile.mkdtemp(dir=files[0].parent), *options)()
