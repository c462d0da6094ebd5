"""The four standard test sets: which files they are, and getting them into the cache once."""

import csv
from collections.abc import Callable
from pathlib import Path

from platformdirs import user_cache_path

from upscale_cli.download import Pinned, Unreachable, download
from upscale_cli.errors import SrupError, UsageError
from upscale_cli.quality.sets.layouts import Pair, find_pairs, set_name

REPOSITORY = "jbhuang0604/SelfExSR"
COMMIT = "8f6dd8c1d20cb7e8792a7177b4f6fd677633f598"
ORIGIN = f"https://raw.githubusercontent.com/{REPOSITORY}/{COMMIT}"
MANIFEST = Path(__file__).with_name("standard.csv")

# Each folder's originals are cropped to a multiple of its number. Urban100's image_SRF_2 is half size.
_FOLDERS = {
    "Set5": "Set5/image_SRF_2",
    "Set14": "Set14/image_SRF_2",
    "B100": "BSD100/image_SRF_2",
    "Urban100": "Urban100/image_SRF_4",
}
_NAMES = {name.lower(): name for name in _FOLDERS} | {"bsd100": "B100", "bsds100": "B100"}


def canonical(name: str) -> str | None:
    return _NAMES.get(name.lower())


def names(datasets: list[str]) -> dict[str, str]:
    """What to call each data set: its short name, or where two would share one, what the user wrote."""
    chosen = {}
    for dataset in datasets:
        if dataset and Path(dataset).is_dir():
            name = set_name(Path(dataset))
            chosen[dataset] = canonical(name) or name
        elif known := canonical(dataset):
            chosen[dataset] = known
        elif dataset.lower() == "manga109":
            raise UsageError(
                "Manga109 may not be redistributed: ask for it at manga109.org, then give its folder"
            )
        else:
            raise UsageError(f"'{dataset}' is neither a folder nor one of Set5, Set14, B100 and Urban100")
    taken = list(chosen.values())
    return {dataset: name if taken.count(name) == 1 else dataset for dataset, name in chosen.items()}


def pairs(
    dataset: str,
    scale: int,
    inputs: Path | None,
    mirror: str | None,
    note: Callable[[str], None],
) -> list[Pair]:
    """The pictures of a folder, or of a standard set, which is downloaded if need be."""
    name = canonical(dataset)
    if name is None or Path(dataset).is_dir():
        return find_pairs(Path(dataset), scale, inputs)
    pinned = files(name, scale, mirror)
    if missing := [file for file in pinned if not file.is_at(file.path)]:
        if copy := _own_copy(name, scale):
            note(f"{home(name)} is your own copy, not checked against the pinned one")
            return copy
        try:
            download(missing, name)
        except Unreachable as error:
            raise SrupError(
                f"cannot download {name} ({error}). Run again to resume, or put"
                f" data/{_folder(name, scale)}/*_HR.png from github.com/{REPOSITORY} in {home(name)},"
                " or give --dataset a folder"
            ) from error
    return [Pair(file.path) for file in pinned]


def home(name: str) -> Path:
    return user_cache_path("srup", appauthor=False) / "datasets" / name


def files(name: str, scale: int, mirror: str | None) -> list[Pinned]:
    folder = _folder(name, scale)
    root = (mirror or ORIGIN).rstrip("/")
    with MANIFEST.open(newline="") as manifest:
        return [
            Pinned(
                f"{root}/data/{folder}/{row['file']}",
                home(name) / row["file"],
                int(row["bytes"]),
                row["sha256"],
            )
            for row in csv.DictReader(manifest)
            if row["folder"] == folder
        ]


def _own_copy(name: str, scale: int) -> list[Pair]:
    """The whole set under other names or in another layout, if the user has put that in the cache."""
    pinned = files(name, scale, None)
    as_in_repository = home(name) / Path(_folder(name, scale)).name
    try:
        found = find_pairs(as_in_repository if as_in_repository.is_dir() else home(name), scale)
    except (SrupError, FileNotFoundError):
        return []
    downloaded = any(pair.truth.match(f"{name}/img_*_SRF_?_HR.png") for pair in found)
    return found if len(found) == len(pinned) and not downloaded else []


def _folder(name: str, scale: int) -> str:
    return "BSD100/image_SRF_3" if (name, scale) == ("B100", 3) else _FOLDERS[name]
