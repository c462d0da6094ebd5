"""Which models there are, and what their files say of themselves. Reads headers only, without torch."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from upscale_cli.errors import SrupError, UsageError

if TYPE_CHECKING:
    from upscale_cli.zoo.named import Named

FORMAT_VERSION = 2
HEADER_KEY = "srup"
SCALES = (2, 3, 4, 8)
NETWORKS = ("photo", "swift", "adscpn", "cans")  # what can be trained; each is a built-in model's name too
WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".ckpt")
RUN_WEIGHTS = "weights.safetensors"


@dataclass(frozen=True)
class Header:
    network: str
    scale: int
    config: dict[str, Any]
    training: dict[str, Any]


@dataclass(frozen=True)
class Card:
    """What a model is."""

    name: str
    purpose: str
    source: str = "srup"
    licence: str = "MIT"
    scales: tuple[int, ...] = ()  # none for a community model whose scale shows only once it is loaded
    files: dict[int, Path] = field(default_factory=dict)  # our weight files, by scale
    foreign: Path | None = None  # a community model's file
    network: str | None = None  # which of `NETWORKS` it is
    interpolation: Literal["bicubic", "nearest"] | None = None
    denoises: bool = False  # known to take noise and compression away
    levels: bool = False  # takes `denoise` and `sharpen`
    mixes: bool = False  # takes `denoise` as the share of its weights in a mix with others
    alpha: str | None = None  # the model that enlarges alpha and other data, if not this one

    @property
    def clean_trained(self) -> bool:
        return self.network is not None and not self.denoises

    def fingerprint(self, scales: Iterable[int] | None = None) -> str:
        """Changes when the weights for those scales do; by default, for any."""
        own = [
            self.files[scale]
            for scale in sorted(set(self.files if scales is None else scales) & set(self.files))
        ]
        content = b"".join(path.read_bytes() for path in ([self.foreign] if self.foreign else own))
        return hashlib.sha256(content or self.name.encode()).hexdigest()[:16]


_RESTORER: dict[str, Any] = {"network": "photo", "denoises": True, "alpha": "swift"}
BUILT_IN = {
    card.name: card
    for card in [
        Card("photo", "The default: cleans and sharpens real photographs, scans and drawings", **_RESTORER),
        Card("faithful", "Cleans without inventing detail: documents and evidence", **_RESTORER),
        Card("swift", "The fastest, for clean, lossless pictures", network="swift"),
        Card("adscpn", "The ADSCPN paper's network: the best scores on clean pictures", network="adscpn"),
        Card("cans", "The CANS paper's network, for clean pictures", network="cans"),
        Card("bicubic", "The papers' baseline; no network", scales=SCALES, interpolation="bicubic"),
        Card("nearest", "Pixel art: every pixel becomes a block", scales=SCALES, interpolation="nearest"),
    ]
}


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


def _with_files(card: Card, files: dict[int, Path]) -> Card:
    levels = any(header and header.config.get("branch") for header in map(read_header, files.values()))
    return replace(card, files=files, scales=tuple(files) or card.scales, levels=levels)


def _built_in(name: str) -> Card:
    folder = Path(import_module("upscale_cli.weights").__path__[0])
    paths = {scale: folder / f"{name}_x{scale}.safetensors" for scale in SCALES}
    return _with_files(BUILT_IN[name], {scale: path for scale, path in paths.items() if path.exists()})


def from_file(path: Path) -> Card:
    header = read_header(path) if path.suffix.lower() not in WEIGHT_SUFFIXES[1:] else None
    name = path.resolve().parent.name if path.name == RUN_WEIGHTS else path.stem
    if header is None:
        return Card(name, "A community model", str(path), "unknown", foreign=path, alpha="swift")
    damaged = bool(header.training.get("recipe", {}).get("damage") or header.config.get("branch"))
    card = Card(name, "Trained with srup", str(path), "unknown", network=header.network, denoises=damaged)
    return _with_files(replace(card, alpha="swift" if damaged else None), {header.scale: path})


def card_of(model: "Named") -> Card:
    return Card(
        model.name,
        model.purpose,
        model.makers,
        model.licence,
        (model.scale,),
        mixes=bool(model.weak),
        alpha="swift",
    )


def user_files() -> list[Path]:
    return sorted(path for path in user_folder().glob("[!.]*") if path.suffix.lower() in WEIGHT_SUFFIXES)


def find(name: str) -> Card:
    """A built-in name; else a weight file or a training run's folder; else a file in `user_folder`.

    Last come others' models by name, which are downloaded at their first use.
    """
    if name.lower() in BUILT_IN:
        return _built_in(name.lower())
    path = Path(name).expanduser()
    for candidate in (path, path / RUN_WEIGHTS):
        if candidate.is_file():
            return from_file(candidate)
    for candidate in user_files():
        if name.casefold() in (candidate.stem.casefold(), candidate.name.casefold()):
            return from_file(candidate)
    from upscale_cli.zoo import named

    if other := named.find(name):
        return replace(card_of(other), foreign=other.weights())
    raise UsageError(f"no model or weight file is named '{name}'; `srup models` lists the models")


def built_in() -> list[Card]:
    return [card for card in map(_built_in, BUILT_IN) if card.scales]
