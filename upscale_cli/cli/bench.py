"""`srup bench`: what each model costs for an input of a given size."""

import itertools
import re
from dataclasses import replace
from typing import Annotated, Any

from typer import Option

from upscale_cli import catalog
from upscale_cli.cli import flags, rows
from upscale_cli.cli.console import note, progress_bar
from upscale_cli.errors import SrupError, UsageError
from upscale_cli.options import EngineOptions, Precision, check_device

LARGEST_TIMED = 2**30  # output pixels, all held in memory


def command(
    size: Annotated[str, Option(metavar="WxH", help="The input's size.")] = "1280x720",
    models: Annotated[
        list[str] | None,
        Option("--model", "-m", help="A name or a weight file. Repeatable.", show_default="all"),
    ] = None,
    scale: Annotated[
        int | None, Option("--scale", "-s", min=2, max=16, show_default="4, or a file's own")
    ] = None,
    assignments: flags.NetworkOptions = None,
    timing: Annotated[bool, Option(help="Run the models, for speed and memory.")] = True,
    runs: Annotated[int, Option(min=1, help="Timed runs, after one to warm up.")] = 3,
    by_block: Annotated[bool, Option("--by-block", help="Count each block, and time nothing.")] = False,
    json: flags.Json = False,
    csv: rows.Csv = False,
    markdown: rows.Markdown = False,
    device: flags.Device = "auto",
    precision: flags.PrecisionFlag = Precision.AUTO,
    tile: flags.Tile = None,
) -> None:
    """Count and time models: parameters, MACs, latency and memory.

    A list, as in --set groups=2,4,8, gives a row for each value.
    """
    from upscale_cli.quality.costs.subject import OtherScale, Subject
    from upscale_cli.quality.costs.timing import measure

    show = rows.printer(json, csv, markdown)
    width, height = _parse_size(size)
    check_device(device)
    if assignments and not models:
        raise UsageError("--set needs -m, since each network has its own options")
    everything = [*catalog.NETWORKS, "bicubic", *(path.name for path in catalog.user_files())]
    subjects = [
        Subject(model, scale, variant)
        for model in dict.fromkeys(models or everything)
        for variant in _variants(assignments)
    ]

    totals: dict[Subject, dict[str, Any]] = {}
    block_rows = []
    for subject in subjects:
        try:
            total, blocks = subject.count(width, height)
        except SrupError as error:
            if models or subject.model in catalog.NETWORKS:
                raise
            if not isinstance(error, OtherScale):  # one bad installed file must not hide the rest
                note(error)
            continue
        head = {
            "model": subject.model,
            "options": " ".join(subject.assignments),
            "width": width,
            "height": height,
        }
        totals[subject] = head | total
        blocks["total"] = {key: total[key] for key in ("params", "static_params", "macs", "static_macs")}
        block_rows += [
            head | {"scale": total["scale"], "block": name} | cost for name, cost in blocks.items()
        ]

    if timing and not by_block:
        if any(width * height * row["scale"] ** 2 > LARGEST_TIMED for row in totals.values()):
            raise UsageError(
                f"timing is limited to results of {LARGEST_TIMED / 1e6:.0f} megapixels; try --no-timing"
            )
        options = EngineOptions(device=device, precision=precision, tile=tile)
        with progress_bar() as bar:
            for subject, row in bar.track(totals.items(), description="Timing"):
                row |= measure(replace(subject, scale=row["scale"]), options, width, height, runs)
    show(block_rows if by_block else list(totals.values()))


def _parse_size(size: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9][0-9]{0,4})[xX×]([1-9][0-9]{0,4})", size)
    if not match:
        raise UsageError(f"--size is WIDTHxHEIGHT, each from 1 to 99999, such as 1280x720; not '{size}'")
    return int(match[1]), int(match[2])


def _variants(assignments: list[str] | None) -> list[tuple[str, ...]]:
    """["groups=2,4", "esa=full"] -> [("groups=2", "esa=full"), ("groups=4", "esa=full")]"""
    parts = [assignment.partition("=") for assignment in assignments or []]
    return list(
        itertools.product(
            *([key + sign + value for value in values.split(",")] for key, sign, values in parts)
        )
    )
