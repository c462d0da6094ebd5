"""Recipes: every choice that a training run makes, and its learning-rate schedule."""

import tomllib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from upscale_cli.errors import UsageError
from upscale_cli.fields import from_table

WARM_UP_STEPS = 100
_LIMITS = {
    "lr": (1e-9, 1e3),
    "weight_decay": (0, 1),
    "polish": (0, 1),
    "chroma": (0, 10),
    "batch": (1, 4096),
    "crop": (8, 1024),
    "patch": (0, 1024),
    "clip": (0, 1e6),
    "average": (0, 0.99999),
    "detail": (0, 4),
    "drawings": (0, 0.9),
    "seed": (0, 2**32),
}


@dataclass(frozen=True)
class Recipe:
    optimizer: Literal["soap", "adam"] = "soap"
    lr: float = 1.5e-3
    weight_decay: float = 0.03
    schedule: Literal["linear", "halving", "constant"] = "linear"
    loss: Literal["l1", "mse"] = "l1"
    polish: float = 0.25  # the last share of the run, which minimises each crop's RMS error instead
    chroma: float = 0.5  # how much an error in colour counts, against one in brightness
    batch: int = 16
    crop: int = 40  # side of a crop in input pixels
    patch: int = 0  # side of a crop in output pixels; if set, it replaces `crop`
    clip: float = 1.0  # largest norm of the gradient; 0 for none
    average: float = 0.999  # decay of the averaged weights; 0 for none
    detail: float = 0.5  # a tile is drawn in proportion to its detail to this power
    damage: bool = False  # real-world damage instead of clean bicubic inputs
    drawings: float = 0.02  # share of tiles that are generated text and line art
    seed: int = 0

    def __post_init__(self) -> None:
        for key, (low, high) in _LIMITS.items():
            if not low <= getattr(self, key) <= high:
                raise UsageError(f"recipe: {key} must be from {low:g} to {high:g}")

    def input_side(self, scale: int) -> int:
        return max(4, self.patch // scale) if self.patch else self.crop

    def rate(self, step: int, progress: float) -> float:
        """The learning rate when `progress` (0 to 1) of the budget is spent."""
        if self.schedule == "halving":
            return self.lr / 2 ** min(4, int(5 * progress))
        if self.schedule == "constant":
            return self.lr
        return self.lr * min(1, max((step + 1) / WARM_UP_STEPS, 10 * progress), (1 - progress) / 0.8)


_PAPER = {
    "optimizer": "adam",
    "weight_decay": 0,
    "chroma": 1,
    "clip": 0,
    "detail": 0,
    "drawings": 0,
    "polish": 0,
}
_ADSCPN = {**_PAPER, "loss": "l1", "lr": 5e-4, "schedule": "halving", "batch": 16}
NAMED: dict[str, dict[str, object]] = {
    "best": {},
    "photo": {"damage": True, "drawings": 0.04},
    "adscpn": {**_ADSCPN, "patch": 96},
    "adscpn-plus": {**_ADSCPN, "patch": 192},
    "cans": {**_PAPER, "loss": "mse", "lr": 3e-4, "schedule": "constant", "batch": 32, "crop": 32},
}


def default_name(network: str) -> str:
    return "photo" if network == "photo" else "best"


def find(name: str, network: str, changes: dict[str, object]) -> Recipe:
    """A named recipe, or a TOML file of changes to the one that its `base` key names."""
    table: dict[str, object] = {"base": name.lower()}
    if name.lower() not in NAMED:
        if not Path(name).is_file():
            raise UsageError(f"no recipe or file is named '{name}'; the recipes are {', '.join(NAMED)}")
        try:
            table = tomllib.loads(Path(name).read_text("utf-8-sig"))
        except ValueError as error:
            raise UsageError(f"{name}: not a TOML file in UTF-8 ({error})") from error
        if not table:
            raise UsageError(f"{name}: the recipe is empty")
    base = str(table.pop("base", default_name(network))).lower()
    if base not in NAMED:
        raise UsageError(f"{name}: base must be one of {', '.join(NAMED)}")
    recipe = from_table(Recipe, NAMED[base], base)
    for where, layer in ((name, table), ("--tune", changes)):
        # Whoever names a crop means it, even over a base that names a patch.
        recipe = from_table(Recipe, asdict(recipe) | ({"patch": 0} if "crop" in layer else {}) | layer, where)
    return recipe
