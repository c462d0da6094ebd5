"""The `srup` command: its subcommands, and the one place where errors become a line and an exit code."""

import gc
import sys
from typing import Annotated

import typer

from upscale_cli.cli import batch, bench, evaluate, export, models, train, upscale
from upscale_cli.cli.console import note, say
from upscale_cli.errors import SrupError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
app.command("upscale")(upscale.command)
app.command("batch")(batch.command)
app.command("eval")(evaluate.command)
app.command("bench")(bench.command)
app.command("train")(train.command)
app.command("export")(export.command)
app.command("models")(models.command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"srup {version('srup')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Enlarge pictures with small, fast neural networks."""


def run(arguments: list[str]) -> int:
    """Run one command line and return its exit code."""
    try:
        return app(arguments or ["--help"], prog_name="srup", standalone_mode=False) or 0
    except typer.TyperException as error:
        note(error.format_message())
        return error.exit_code
    except SrupError as error:
        note(error)
        return error.exit_code
    except OSError as error:
        note(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error)
        return 1
    except MemoryError:
        note("out of memory")
        return 1


def main() -> None:
    code = run(sys.argv[1:])
    gc.freeze()  # collecting torch's objects at exit would take half a second
    sys.exit(code)
