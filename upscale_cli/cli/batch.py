"""`srup batch`: files and folders."""

import os
import sys
import time
from collections import Counter
from collections.abc import Generator, Iterable
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from upscale_cli.cli import flags
from upscale_cli.cli.console import note, progress_bar, say, say_json
from upscale_cli.cli.picture_flags import with_picture_flags
from upscale_cli.cli.upscale import report_row, tell_notes
from upscale_cli.errors import UsageError

if TYPE_CHECKING:
    from upscale_cli.jobs.plan import Outcome
    from upscale_cli.jobs.request import Request

SOME_FAILED, INTERRUPTED = 1, 130
MOST_NAMED = 20
MACHINES = "Many machines"


@with_picture_flags
def command(
    request: "Request",
    sources: Annotated[list[Path], Argument(metavar="SOURCE...", help="Pictures, and folders to search.")],
    output: Annotated[Path, Option("--output", "-o", help="The folder for the results.")],
    suffix: Annotated[str, Option(help="Text to add to each name, such as _x4.")] = "",
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace files in the way that this batch did not write.")
    ] = False,
    videos: Annotated[bool, Option("--videos", help="Take videos too.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan and write nothing.")] = False,
    shard: Annotated[
        str, Option(metavar="K/N", help="Do part K of N; K counts from 0 or 1.", rich_help_panel=MACHINES)
    ] = "1/1",
    cluster: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler.", rich_help_panel=MACHINES)
    ] = None,
    as_json: flags.Json = False,
    quiet: flags.Quiet = False,
) -> None:
    """Enlarge many pictures, keeping their names and folders. Run it again to go on where it stopped.

    --device takes several, such as cuda:0,cuda:1.
    """
    from upscale_cli.jobs.batch import Batch, Order, output_folder
    from upscale_cli.jobs.cluster import run_on_cluster
    from upscale_cli.jobs.plan import Shard, plan

    if "/" in suffix or os.sep in suffix:
        raise UsageError("--suffix is part of a file's name, and cannot hold a slash")
    if Path("-") in [*sources, output]:
        raise UsageError("a batch needs named files; for stdin and stdout, use `srup upscale -`")
    request = request.given(videos=videos)
    tally = _Tally(output, as_json=as_json, quiet=quiet, dry_run=dry_run)
    batch = Batch(Order(request, output, overwrite))
    planned = plan(sources, output, request, suffix, Shard.parse(shard))
    if not planned.pictures and all(outcome.status == "skipped" for outcome in planned.left_out):
        _tell_skipped(planned.left_out)
        raise UsageError(f"found no pictures in {', '.join(map(str, sources[:3]))}")

    try:
        with ExitStack() as stack:
            stack.callback(batch.close)
            outcomes: Iterable[Outcome] = map(batch.assess, planned.tasks)
            if not dry_run:
                stack.enter_context(output_folder(output, planned.tasks))
                if cluster is None:
                    work = batch.run(planned.tasks)
                else:
                    work = run_on_cluster(cluster, batch.order, planned.tasks)
                outcomes = stack.enter_context(closing(work))
                if sys.stderr.isatty() and not quiet:
                    outcomes = stack.enter_context(closing(_with_bar(outcomes, len(planned.tasks))))
            told = quiet
            for outcome in chain(planned.left_out, outcomes):
                if batch.note and not told:
                    note(batch.note)
                    told = True
                tally.add(outcome)
    except KeyboardInterrupt:
        tally.finish()
        note("interrupted; the same command goes on from here")
        raise Exit(INTERRUPTED) from None
    tally.finish()
    if tally.failures:
        raise Exit(SOME_FAILED)


class _Tally:
    """Prints what becomes of each file, and the summary."""

    def __init__(self, output: Path, *, as_json: bool, quiet: bool, dry_run: bool) -> None:
        self._output, self._as_json, self._quiet, self._dry_run = output, as_json, quiet, dry_run
        self._began = time.perf_counter()
        self._counts = Counter(
            dict.fromkeys(["planned" if dry_run else "written", "current", "skipped", "failed"], 0)
        )
        self._hinted = quiet
        self.failures: list[Outcome] = []
        self._notable: list[Outcome] = []

    def add(self, outcome: "Outcome") -> None:
        self._counts[outcome.status] += 1
        target, report = outcome.name and self._output / outcome.name, outcome.report
        if outcome.status == "failed":
            self.failures.append(outcome)
        if outcome.notable and not self._dry_run:
            self._notable.append(outcome)
        if report:
            tell_notes(outcome.source, report)
            if report.hint and not self._hinted:
                note(report.hint)
                self._hinted = True
        if self._as_json:
            row = {"status": outcome.status, "input": outcome.source, "output": target, "cause": outcome.why}
            say_json(row | (report_row(report) if report else {}))
        elif self._dry_run and outcome.status != "failed":
            say(f"{outcome.status}: {outcome.source} " + (f"-> {target}" if target else f"({outcome.why})"))

    def finish(self) -> None:
        _tell_skipped(self._notable)
        for failure in sorted(self.failures, key=lambda outcome: outcome.source):
            note(f"{failure.source}: {failure.why}")
        seconds = time.perf_counter() - self._began
        if self._as_json:
            say_json({"status": "summary", **self._counts, "seconds": round(seconds, 3)})
        elif not self._quiet:
            words = {"current": "already done"}
            counts = ", ".join(
                f"{count} {words.get(status, status)}" for status, count in self._counts.items()
            )
            say(f"{counts}, in {seconds:.1f} s")


def _tell_skipped(outcomes: Iterable["Outcome"]) -> None:
    notable = [outcome for outcome in outcomes if outcome.notable]
    for outcome in notable[:MOST_NAMED]:
        note(f"skipped {outcome.source}: {outcome.why}")
    if len(notable) > MOST_NAMED:
        note(f"skipped {len(notable) - MOST_NAMED} more such files; --dry-run names them all")


def _with_bar(outcomes: Iterable["Outcome"], total: int) -> Generator["Outcome", None, None]:
    from rich.progress import MofNCompleteColumn, TextColumn

    with progress_bar(MofNCompleteColumn(), TextColumn("{task.fields[rate]:.1f} a second")) as bar:
        task = bar.add_task("enlarging", total=total, rate=0)
        for outcome in outcomes:
            if outcome.status == "current":  # counted as work, it would spoil the rate and the time left
                total -= 1
                bar.update(task, total=total)
            else:
                bar.update(task, advance=1, rate=bar.tasks[0].speed or 0)
            yield outcome
