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
    return {"model": model.name, "scales": model.scales, "bytes": size, "installed": True} | facts


def command(json: flags.Json = False) -> None:
    """List the models, and what each is for."""
    from upscale_cli.zoo import named

    rows = [_row(model) for model in catalog.built_in()]
    for other in named.models():
        place = other.place()
        state = {"bytes": other.file.size, "installed": bool(place), "files": [place] if place else []}
        rows.append(_row(catalog.card_of(other)) | state | {"url": other.file.url, "aliases": other.aliases})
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
        ("Model", "Scales", "MB", "Installed", "Licence", "For"),
        (
            (
                row["model"],
                " ".join(f"×{s}" for s in row["scales"]),
                f"{row['bytes'] / 1e6:.1f}",
                "yes" if row["installed"] else "no",
                row["licence"],
                row["purpose"],
            )
            for row in rows
        ),
    )
    note(
        f"the rest download at their first use; weight files put in {catalog.user_folder()} are found by name"
    )
