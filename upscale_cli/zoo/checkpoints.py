"""The tensors of a `torch.save` file as NumPy arrays, without torch and without running the file's code."""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from upscale_cli.errors import SrupError


class _Reader(pickle.Unpickler):
    """A pickle can call only what `find_class` hands it, and this hands out a dictionary and an array."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        [name] = (name for name in archive.namelist() if name.endswith("/data.pkl"))
        self._archive, self._folder = archive, name.removesuffix(".pkl")
        super().__init__(archive.open(name))

    def find_class(self, module: str, name: str) -> Any:
        return {
            "collections.OrderedDict": OrderedDict,
            "torch._utils._rebuild_tensor_v2": _tensor,
            "torch.FloatStorage": "<f4",
            "torch.HalfStorage": "<f2",
        }[f"{module}.{name}"]

    def persistent_load(self, identity: Any) -> np.ndarray:
        _, dtype, key, *_ = identity
        return np.frombuffer(self._archive.read(f"{self._folder}/{key}"), dtype)


def _tensor(storage: np.ndarray, offset: int, shape: tuple, strides: tuple, *_: object) -> np.ndarray:
    step = storage.itemsize
    view = np.ndarray(shape, storage.dtype, storage, offset * step, [step * each for each in strides])
    return view.astype(np.float32, order="C")


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """BasicSR keeps them under `params`, or averaged under `params_ema`."""
    try:
        with zipfile.ZipFile(path) as archive:
            saved = _Reader(archive).load()
    except (zipfile.BadZipFile, pickle.UnpicklingError, KeyError, TypeError, ValueError) as error:
        raise SrupError(f"{path}: not a file of plain weights") from error
    return dict(saved.get("params_ema") or saved.get("params") or saved)
