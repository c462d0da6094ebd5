"""The table of others' models, and their files on this machine."""

import os
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from platformdirs import user_cache_path, user_data_path

from upscale_cli.atomic import staged
from upscale_cli.download import Pinned, Unreachable, download
from upscale_cli.errors import SrupError, import_extra

TABLE = Path(__file__).with_name("models.toml")
MIRROR = "SRUP_MODEL_MIRROR"


@dataclass(frozen=True)
class Named:
    name: str
    purpose: str
    makers: str
    licence: str
    scale: int
    file: Pinned
    weak: Pinned | None = None  # the same network, trained to leave noise in
    compact: bool = False
    aliases: Sequence[str] = ()

    def weights(self, denoise: float | None = None) -> Path:
        """A file that the engine reads, downloaded first if need be.

        As with Real-ESRGAN's -dn, `denoise` is the share of this model in a mix with the weak one.
        """
        if not self.compact:
            if not find_spec("spandrel"):  # said before the download, not after it
                import_extra("spandrel", "community", self.name)
            return self._fetched(self.file)
        shares = {self.file: 1.0}
        if self.weak and denoise is not None:
            shares = {self.file: denoise, self.weak: 1 - denoise}
        sources = {self._fetched(file): share for file, share in shares.items() if share}
        name = self.name if shares[self.file] == 1 else f"{self.name}-dn{denoise:g}"
        path = (
            user_cache_path("srup", appauthor=False)
            / "models"
            / self.file.sha256[:16]
            / f"{name}.safetensors"
        )
        if not path.exists():
            _mix(sources, path)
        return path

    def place(self, file: Pinned | None = None) -> Path | None:
        """Where its file is: among the downloads, or among the user's own models."""
        file = file or self.file
        return next(filter(file.is_at, (file.path, file.path.parent.parent / file.path.name)), None)

    def _fetched(self, file: Pinned) -> Path:
        if path := self.place(file):
            return path
        try:
            download([file], file.path.name)
        except Unreachable as error:
            raise SrupError(
                f"cannot download {self.name} ({error}). Run again to resume,"
                f" or put {file.url} in {file.path.parent}"
            ) from error
        return file.path


def models() -> list[Named]:
    table = tomllib.loads(TABLE.read_text(encoding="utf-8"))
    return [
        Named(name, **facts | {key: _pinned(**facts[key]) for key in ("file", "weak") if key in facts})
        for name, facts in table.items()
    ]


def find(name: str) -> Named | None:
    wanted = name.casefold()
    return next((each for each in models() if wanted in map(str.casefold, (each.name, *each.aliases))), None)


def _pinned(url: str, size: int, sha256: str) -> Pinned:
    name = url.rpartition("/")[2]
    if mirror := os.getenv(MIRROR):
        url = f"{mirror.rstrip('/')}/{name}"
    return Pinned(url, user_data_path("srup", appauthor=False) / "models" / "downloaded" / name, size, sha256)


def _mix(shares: dict[Path, float], target: Path) -> None:
    import numpy as np
    from safetensors.numpy import save

    from upscale_cli.zoo.checkpoints import read_tensors

    mixed: dict[str, np.ndarray] = {}
    for path, share in shares.items():
        for key, tensor in read_tensors(path).items():
            mixed[key] = mixed.get(key, 0) + share * tensor
    target.parent.mkdir(parents=True, exist_ok=True)
    with staged(target, overwrite=True) as file:
        file.write(save(mixed))
