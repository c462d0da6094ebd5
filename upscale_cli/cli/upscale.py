"""`srup upscale`: one picture."""

import os
import shlex
import stat
import sys
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

from typer import Argument, Context, Option

from upscale_cli.cli import flags
from upscale_cli.cli.console import note, progress_bar, say, say_json
from upscale_cli.cli.picture_flags import with_picture_flags
from upscale_cli.errors import UsageError
from upscale_cli.images.formats import format_named

if TYPE_CHECKING:
    import numpy as np

    from upscale_cli.jobs.job import Progress, Report
    from upscale_cli.jobs.request import Request
    from upscale_cli.jobs.sizes import Route


@with_picture_flags
def command(
    request: "Request",
    context: Context,
    source: Annotated[str, Argument(metavar="IN", help="A picture, video or comic, or - for stdin.")],
    output: Annotated[
        str | None,
        Option("--output", "-o", help="A file, a folder, or - for stdout. Default: IN_x4 beside IN."),
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")] = False,
    reference: Annotated[
        Path | None, Option(help="The true large picture: print PSNR and SSIM against it.")
    ] = None,
    compare: Annotated[
        Path | None, Option(help="Also write a sheet of detailed crops, bicubic beside the result.")
    ] = None,
    as_json: flags.Json = False,
    quiet: flags.Quiet = False,
) -> None:
    """Enlarge one file."""
    from upscale_cli.atomic import clear_leftovers, staged
    from upscale_cli.jobs.compare import CROP, Crops, write_sheet
    from upscale_cli.jobs.kinds import open_job, prepare
    from upscale_cli.jobs.lane import Lane
    from upscale_cli.jobs.pictures import PictureJob

    _check_only(source, context.args, output)
    piped = (output or source) == "-"
    if piped and as_json:
        raise UsageError("--json and the picture cannot share stdout; name a file with -o")
    if piped and sys.stdout.isatty():
        raise UsageError("will not write a picture to the terminal; name a file with -o")

    with ExitStack() as stack:

        def create(path: Path) -> BinaryIO:
            clear_leftovers(path.parent)
            return stack.enter_context(staged(path, overwrite=overwrite, source=_status(source)))

        lane = stack.enter_context(closing(Lane(request.engine)))
        given = sys.stdin.buffer.read() if source == "-" else Path(source)
        job, target = (
            (open_job(given, request, lane), None) if piped else prepare(given, output, request, lane)
        )
        whole, crops = Crops(job.route.target), Crops(job.route.target, CROP)
        if isinstance(job, PictureJob):
            job.taps += [tap for tap, wanted in ((whole, reference), (crops, compare)) if wanted]
        elif reference or compare:
            raise UsageError("--reference and --compare are for pictures")
        truth = _truth(reference, job.route, request) if reference else None
        if compare and os.path.realpath(compare) in map(os.path.realpath, (source, target or "-")):
            raise UsageError("--compare needs a file of its own")

        file = create(target) if target else sys.stdout.buffer
        sheet = (create(compare), format_named(compare.suffix)) if compare else None
        report = job.write(file, _progress(stack) if sys.stderr.isatty() and not quiet else None)
        if sheet:
            write_sheet(*sheet, crops, report.model)
        scores = {} if truth is None else _scores(whole.pictures()[0], truth, report)

    tell_notes("stdin" if source == "-" else str(given), report)
    for hint in filter(None, () if quiet else (lane.engine.note, report.hint)):
        note(hint)
    if as_json:
        say_json({"input": source, "output": target, **report_row(report), **scores})
    elif not quiet:
        (note if piped else say)(f"{target or 'stdout'}: {_describe(report, scores)}")


def _check_only(source: str, others: list[str], output: str | None) -> None:
    if len(others) == 1 and not output and not os.path.exists(others[0]):
        raise UsageError(f"upscale takes one file; to name its result, give -o {shlex.quote(others[0])}")
    if others or os.path.isdir(source):
        named = shlex.join([source, *others[:2]]) + " ..." * (len(others) > 2)
        raise UsageError(f"upscale takes one file; for more, run: srup batch {named} -o FOLDER")


def _status(source: str) -> os.stat_result | None:
    """Of the source, if it is a file: stdin may be one too."""
    with suppress(OSError):
        status = os.stat(sys.stdin.fileno() if source == "-" else source)
        return status if stat.S_ISREG(status.st_mode) else None
    return None


def tell_notes(name: str, report: "Report") -> None:
    for text in report.notes:
        note(f"{name}: {text}")


def report_row(report: "Report") -> dict[str, Any]:
    return {key: value for key, value in asdict(report).items() if key != "hint"}


def _describe(report: "Report", scores: dict[str, float]) -> str:
    if report.copied:
        return f"{report.width}×{report.height}, copied unchanged"
    how = " ".join([report.model, *(f"×{scale}" for scale in report.passes), "on", report.device])
    if not report.passes and report.scale <= 1:
        how = "resampled" if report.scale < 1 else "encoded again"
    parts = [
        f"{report.input_width}×{report.input_height} to {report.width}×{report.height}",
        f"{report.frames} frames" if report.frames > 1 else "",
        how + (f" in {report.precision}" if report.precision else ""),
        *(
            f"{name} {value:g}"
            for name in ("denoise", "sharpen", "quality")
            if (value := getattr(report, name)) is not None
        ),
        f"{report.seconds:.2f} s",
        "PSNR {psnr:.2f} dB, SSIM {ssim:.4f}".format(**scores) if scores else "",
    ]
    return ", ".join(filter(None, parts))


def _progress(stack: ExitStack) -> "Progress":
    bar = stack.enter_context(progress_bar())
    task = bar.add_task("enlarging", total=1)
    return lambda share: bar.update(task, completed=share)


def _truth(path: Path, route: "Route", request: "Request") -> "np.ndarray":
    """The reference at the result's size. As in the papers, its sides are cut to a multiple of the scale."""
    from upscale_cli.images.pixels.alpha import visible
    from upscale_cli.images.read import read

    picture = read(path, request.limits)
    if not all(
        0 <= has - needs < route.factor for has, needs in zip(picture.size, route.target, strict=True)
    ):
        raise UsageError(
            "{} is {}×{}, but the result will be {}×{}".format(path, *picture.size, *route.target)
        )
    return visible(next(picture.frames()))[: route.target[1], : route.target[0]]


def _scores(result: "np.ndarray", truth: "np.ndarray", report: "Report") -> dict[str, float]:
    from upscale_cli.quality.scores.metrics import psnr, ssim

    shave = round(report.scale)
    return {"psnr": psnr(result, truth, shave), "ssim": ssim(result, truth, shave)}
