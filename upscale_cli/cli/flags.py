"""Options that several commands share."""

from typing import Annotated

from typer import Option

from upscale_cli.options import Precision

ENGINE = "Engine"

Model = Annotated[str, Option("--model", "-m", help="A name from `srup models`, or a weight file.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N, mps or webgpu.", rich_help_panel=ENGINE)]
PrecisionFlag = Annotated[
    Precision,
    Option("--precision", help="auto takes the fastest that keeps quality.", rich_help_panel=ENGINE),
]
Tile = Annotated[
    int | None,
    Option(min=8, help="Tile side in input pixels; sized to the device by default.", rich_help_panel=ENGINE),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object a line.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print only errors and what could not be kept.")]
NetworkOptions = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A network option, such as groups=4. Repeatable."),
]
