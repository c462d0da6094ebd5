"""`srup train`"""

import os
import signal
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from upscale_cli import catalog
from upscale_cli.cli import flags
from upscale_cli.cli.console import note, progress_bar, say, say_json
from upscale_cli.errors import needs_torch
from upscale_cli.fields import parse_assignments
from upscale_cli.options import DEFAULT_MINUTES, check_device

if TYPE_CHECKING:
    from upscale_cli.training.runs import RunPlan, Standing

INTERRUPTED = 130


def command(
    out: Annotated[
        Path, Option("--out", "-o", help="The run's folder: weights, checkpoint, log and curves.")
    ],
    data: Annotated[
        list[Path] | None,
        Option(exists=True, file_okay=False, help="A folder of pictures, or of HR/ and LR/. Repeatable."),
    ] = None,
    model: Annotated[
        str | None,
        Option("--model", "-m", help="photo, swift, adscpn or cans; by default that of --init, or swift."),
    ] = None,
    scale: Annotated[int | None, Option("--scale", "-s", help="2, 3, 4 (the default) or 8.")] = None,
    options: flags.NetworkOptions = None,
    recipe: Annotated[
        str | None,
        Option(
            help="best, photo, perceptual, adscpn, adscpn-plus, cans, or a TOML file. By default, our best."
        ),
    ] = None,
    tune: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Change one key of the recipe. Repeatable.")
    ] = None,
    steps: Annotated[int | None, Option(min=1, help="The budget in steps.")] = None,
    minutes: Annotated[
        float | None,
        Option(min=0.001, help=f"The budget in minutes; {DEFAULT_MINUTES:g} if neither is given."),
    ] = None,
    init: Annotated[str | None, Option(help="A model to start from, of any scale.")] = None,
    val: Annotated[
        Path | None,
        Option(exists=True, file_okay=False, help="Pictures to validate on, instead of held-out ones."),
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out.")] = False,
    device: flags.Device = "auto",
    compiled: Annotated[
        bool, Option("--compile", help="Use torch.compile: a minute to start, then faster steps on a GPU.")
    ] = False,
    json: flags.Json = False,
) -> None:
    """Train a network on a folder of pictures."""
    needs_torch("train")
    from upscale_cli.training import runs
    from upscale_cli.training.planning import Asked

    check_device(device)
    settings, changes = parse_assignments(options or ()), parse_assignments(tune or ())
    asked = Asked(
        data or [], model and model.lower(), scale, settings, recipe, changes, steps, minutes, init, val
    )
    start: Any
    if resume:
        stored, standing, start = runs.load_checkpoint(out)
        plan = asked.resumed(stored)
    else:
        (plan, start), standing = asked.new(out), runs.Standing()

    leader = os.getenv("RANK", "0") == "0"
    _train(plan, out, standing, start, device, compiled, leader)
    if standing.progress(plan) < 1:
        if leader:
            note(f"stopped and saved at step {standing.step}; add --resume to continue")
        raise typer.Exit(INTERRUPTED)
    weights, spent = out / catalog.RUN_WEIGHTS, standing.seconds / 60
    if leader and json:
        row = {"model": plan.network, "scale": plan.scale, "steps": standing.step, "minutes": spent}
        say_json(row | {"psnr": standing.best, "weights": weights})
    elif leader:
        say(f"{weights}: {standing.best:.2f} dB held out, after {standing.step} steps in {spent:.1f} min")


def _train(
    plan: "RunPlan", out: Path, standing: "Standing", start: Any, device: str, compiled: bool, leader: bool
) -> None:
    from upscale_cli.training.data.sources import BadData
    from upscale_cli.training.loop import train

    stop, logged, started = threading.Event(), len(standing.log), False

    def interrupt(number: int, frame: object) -> None:
        if stop.is_set() or not started:
            raise KeyboardInterrupt
        stop.set()

    def report(standing: "Standing", loss: float) -> None:
        nonlocal logged, started
        status = f"step {standing.step}  loss {loss:.4f}  PSNR {standing.log[-1]['psnr']:.2f} dB"
        bar.update(task, description=status, total=1, completed=standing.progress(plan))
        if len(standing.log) > logged and leader and not sys.stderr.isatty():
            note(status)
        logged, started = len(standing.log), True

    # SIGTERM is how Slurm and Kubernetes ask.
    before = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with progress_bar(quiet=not leader) as bar:
            task = bar.add_task("Checking the pictures", total=None)
            train(plan, out, standing, start, device=device, compiled=compiled, stop=stop, report=report)
    except BadData as error:
        for problem in error.problems if leader else ():
            note(problem)
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
