"""Which models there are, and what their files say of themselves. Reads headers only, without torch."""

import json
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from upscale_cli.errors import SrupError, UsageError

FORMAT_VERSION = 2
HEADER_KEY = "srup"
SCALES = (2, 3, 4, 8)
NETWORKS = ("photo", "swift", "adscpn", "cans")
INTERPOLATIONS = ("bicubic", "nearest")
WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".ckpt")
RUN_WEIGHTS = "weights.safetensors"
PURPOSES = {
    "photo": "The default: real photographs, scans and drawings, JPEGs above all",
    "swift": "The fastest, for clean, lossless pictures",
    "adscpn": "The ADSCPN paper's network: the best scores on clean pictures",
    "cans": "The CANS paper's network, for clean pictures",
    "bicubic": "The papers' baseline; no network",
    "nearest": "Pixel art: every pixel becomes a block",
}


@dataclass(frozen=True)
class Header:
    network: str
    scale: int
    config: dict[str, Any]
    training: dict[str, Any]

    @property
    def clean_trained(self) -> bool:
        return not self.training.get("recipe", {}).get("damage")


@dataclass(frozen=True)
class Model:
    name: str
    files: dict[int, Path] = field(default_factory=dict)  # our weight files, by scale
    foreign: Path | None = None  # a community model, whose scale shows only once it is loaded

    @property
    def scales(self) -> tuple[int, ...]:
        return SCALES if self.name in INTERPOLATIONS and not self.files else tuple(sorted(self.files))


def read_header(path: Path) -> Header | None:
    """None for a safetensors file that is not ours."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            text = (file.metadata() or {}).get(HEADER_KEY)
        if text is None:
            return None
        header = json.loads(text)
        if header["format"] > FORMAT_VERSION:
            raise SrupError(f"{path}: written by a newer srup (weight format {header['format']})")
        config = dict(header["config"])
        if (header["format"], header["network"]) == (1, "photo"):
            config = {"channels": 48, "layers": 16, **config, "branch": False}
        return Header(header["network"], header["scale"], config, dict(header["training"]))
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise SrupError(f"{path}: not a readable weight file ({error})") from error


def user_folder() -> Path:
    from platformdirs import user_data_path

    return user_data_path("srup", appauthor=False) / "models"


def _built_in(name: str) -> Model:
    folder = Path(import_module("upscale_cli.weights").__path__[0])
    paths = {scale: folder / f"{name}_x{scale}.safetensors" for scale in SCALES}
    return Model(name, {scale: path for scale, path in paths.items() if path.exists()})


def from_file(path: Path) -> Model:
    header = read_header(path) if path.suffix.lower() not in WEIGHT_SUFFIXES[1:] else None
    name = path.resolve().parent.name if path.name == RUN_WEIGHTS else path.stem
    return Model(name, {header.scale: path}) if header else Model(name, foreign=path)


def user_files() -> list[Path]:
    return sorted(path for path in user_folder().glob("[!.]*") if path.suffix.lower() in WEIGHT_SUFFIXES)


def find(name: str) -> Model:
    """A built-in name; else a weight file or a training run's folder; else a file in `user_folder`."""
    if name.lower() in PURPOSES:
        return _built_in(name.lower())
    path = Path(name).expanduser()
    for candidate in (path, path / RUN_WEIGHTS):
        if candidate.is_file():
            return from_file(candidate)
    for candidate in user_files():
        if name.casefold() in (candidate.stem.casefold(), candidate.name.casefold()):
            return from_file(candidate)
    raise UsageError(f"no model or weight file is named '{name}'; `srup models` lists the models")


def built_in() -> list[Model]:
    return [_built_in(name) for name in PURPOSES]
