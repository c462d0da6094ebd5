"""The `srup` command: its subcommands, and the one place where errors become a line and an exit code."""

import gc
import glob
import sys
import warnings
from typing import Annotated

import typer

from upscale_cli import __version__
from upscale_cli.cli import batch, bench, evaluate, export, models, train, upscale
from upscale_cli.cli.console import SPELLED_OUT, downloading, note, say
from upscale_cli.engine.host import tune
from upscale_cli.errors import SrupError
from upscale_cli.images import limits
from upscale_cli.watch import WATCH

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
app.command("upscale", context_settings={"allow_extra_args": True})(upscale.command)
app.command("batch")(batch.command)
app.command("eval")(evaluate.command)
app.command("bench")(bench.command)
app.command("train")(train.command)
app.command("export")(export.command)
app.command("models")(models.command)


def _show_version(asked: bool) -> None:
    if asked:
        say(f"srup {__version__}")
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
    WATCH.set(downloading)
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


def expanded(arguments: list[str]) -> list[str]:
    """With * and ? matched, which Windows leaves to each program. Brackets there are part of a name."""

    def matches(argument: str) -> list[str]:
        wild = not argument.startswith("-") and ("*" in argument or "?" in argument)
        return sorted(glob.glob(argument.replace("[", "[[]"), recursive=True)) if wild else []

    return [each for argument in arguments for each in matches(argument) or [argument]]


def main() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.reconfigure(errors=SPELLED_OUT)  # type: ignore[union-attr]
    limits.OWN_PROCESS = True
    warnings.filterwarnings("ignore", module=r"PIL\.")  # what matters in a file is told in srup's own words
    tune()
    code = run(expanded(sys.argv[1:]) if sys.platform == "win32" else sys.argv[1:])
    gc.freeze()  # collecting torch's objects at exit would take half a second
    sys.exit(code)
