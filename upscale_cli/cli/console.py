"""Printing. Results go to stdout, all else to stderr, and users' text stays text."""

import codecs
import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.progress import Progress, ProgressColumn

SPELLED_OUT = "srup-spelled-out"  # what to do with a character that a stream's encoding lacks


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(str.maketrans("×–", "x-"))
    return text.encode("ascii", "backslashreplace").decode(), error.end


codecs.register_error(SPELLED_OUT, _spell_out)


def printable(text: object) -> str:
    """`text` on one line, with control characters and undecodable bytes spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def say(text: object) -> None:
    print(printable(text), flush=True)


def note(text: object) -> None:
    print(f"srup: {printable(text)}", file=sys.stderr, flush=True)


def say_json(row: Mapping[str, Any]) -> None:
    """One object a line. JSON has no infinity, so a perfect PSNR is null."""
    plain = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in row.items()}
    print(json.dumps(plain, default=str), flush=True)


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    # A pipe has no width to wrap to.
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def progress_bar(*extra: "ProgressColumn", quiet: bool = False) -> "Progress":
    """A bar with time left on stderr, shown only on a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        *extra,
        TimeRemainingColumn(),
        console=Console(stderr=True),
        disable=quiet or not sys.stderr.isatty(),
        redirect_stdout=sys.stdout.isatty(),
        transient=True,
    )


@contextmanager
def downloading(title: str, size: int) -> Iterator[Callable[[int], None]]:
    from rich.progress import DownloadColumn

    with progress_bar(DownloadColumn()) as bar:
        task = bar.add_task(f"Downloading {title}", total=size)
        yield lambda count: bar.advance(task, count)
