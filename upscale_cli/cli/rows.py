"""Rows of figures on stdout: a table, JSON lines, CSV or Markdown."""

import csv
import re
import sys
from collections.abc import Callable, Sequence
from typing import Annotated

from typer import Option

from upscale_cli.cli.console import printable, say, say_json, say_table
from upscale_cli.errors import UsageError
from upscale_cli.quality.reports.columns import Row, tabulate

Csv = Annotated[bool, Option("--csv", help="Print CSV.")]
Markdown = Annotated[bool, Option("--markdown", help="Print a Markdown table.")]


def printer(json: bool, csv: bool, markdown: bool) -> Callable[[Sequence[Row]], None]:
    if json + csv + markdown > 1:
        raise UsageError("choose one of --json, --csv and --markdown")
    return _json if json else _csv if csv else _markdown if markdown else _table


def _table(rows: Sequence[Row]) -> None:
    columns, cells = tabulate(rows)
    say_table([column.title for column in columns], cells)


def _json(rows: Sequence[Row]) -> None:
    for row in rows:
        say_json(row)


def _csv(rows: Sequence[Row]) -> None:
    writer = csv.DictWriter(sys.stdout, list({key: None for row in rows for key in row}), lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow(
            {key: _inert(value) if isinstance(value, str) else value for key, value in row.items()}
        )


def _inert(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    return re.sub(r"^(?= *[-=+@])", "'", printable(text))


def _markdown(rows: Sequence[Row]) -> None:
    columns, cells = tabulate(rows)
    rule = ["---" if column.decimals is None else "---:" for column in columns]
    escaped = [[re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", printable(cell)) for cell in row] for row in cells]
    for line in [[column.title for column in columns], rule, *escaped]:
        say(f"| {' | '.join(line)} |")
