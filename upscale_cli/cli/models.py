"""`srup models`"""

from typing import Any

from upscale_cli import catalog
from upscale_cli.cli import flags
from upscale_cli.cli.console import note, say_json, say_table
from upscale_cli.errors import SrupError


def _row(model: catalog.Card) -> dict[str, Any]:
    paths = [model.foreign] if model.foreign else list(model.files.values())
    size = sum(path.stat().st_size for path in paths)
    facts = {"purpose": model.purpose, "source": model.source, "licence": model.licence, "files": paths}
    return {"model": model.name, "scales": model.scales, "bytes": size} | facts


def command(json: flags.Json = False) -> None:
    """List the models, and what each is for."""
    rows = [_row(model) for model in catalog.built_in()]
    for path in catalog.user_files():
        try:
            model = catalog.from_file(path)
        except SrupError as error:
            note(error)
        else:
            rows.append(_row(model))
    if json:
        for row in rows:
            say_json(row)
        return
    say_table(
        ("Model", "Scales", "MB", "For"),
        (
            (
                row["model"],
                " ".join(f"×{s}" for s in row["scales"]),
                f"{row['bytes'] / 1e6:.1f}",
                row["purpose"],
            )
            for row in rows
        ),
    )
    note(f"weight files put in {catalog.user_folder()} are found by name")
