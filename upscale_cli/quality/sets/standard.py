"""The four standard test sets: which files they are, and getting them into the cache once."""

import csv
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from platformdirs import user_cache_path

from upscale_cli.download import Pinned, Unreachable, download
from upscale_cli.errors import SrupError
from upscale_cli.quality.sets.layouts import Pair, find_pairs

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
_CONNECTIONS = 6


def canonical(name: str) -> str | None:
    return _NAMES.get(name.lower())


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


def own_copy(name: str, scale: int) -> list[Pair]:
    """The whole set under other names or in another layout, if the user has put that in the cache."""
    pinned = files(name, scale, None)
    as_in_repository = home(name) / Path(_folder(name, scale)).name
    try:
        pairs = find_pairs(as_in_repository if as_in_repository.is_dir() else home(name), scale)
    except (SrupError, FileNotFoundError):
        return []
    downloaded = any(pair.truth.match(f"{name}/img_*_SRF_?_HR.png") for pair in pairs)
    return pairs if len(pairs) == len(pinned) and not downloaded else []


def fetch(name: str, scale: int, missing: list[Pinned], arrived: Callable[[int], None]) -> None:
    """Download `missing`, telling `arrived` each file's size. The first failure stops the rest."""
    try:
        with ThreadPoolExecutor(_CONNECTIONS) as pool:
            for file, _ in zip(missing, pool.map(download, missing), strict=True):
                arrived(file.size)
    except Unreachable as error:
        raise SrupError(
            f"cannot download {name} ({error}). Run again to resume, or put"
            f" data/{_folder(name, scale)}/*_HR.png from github.com/{REPOSITORY} in {home(name)},"
            " or give --dataset a folder"
        ) from error


def _folder(name: str, scale: int) -> str:
    return "BSD100/image_SRF_3" if (name, scale) == ("B100", 3) else _FOLDERS[name]
