"""Recipes: every choice that a training run makes, and its learning-rate schedule."""

import tomllib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

from annotated_types import Interval

from upscale_cli.errors import UsageError
from upscale_cli.fields import from_table

WARM_UP_STEPS = 100
Share = Annotated[float, Interval(ge=0, le=1)]
Weight = Annotated[float, Interval(ge=0, le=100)]


@dataclass(frozen=True)
class Recipe:
    optimizer: Literal["soap", "adam"] = "soap"
    lr: Annotated[float, Interval(ge=1e-9, le=1e3)] = 1.5e-3
    weight_decay: Share = 0.03
    schedule: Literal["linear", "halving", "constant"] = "linear"
    loss: Literal["l1", "mse"] = "l1"
    polish: Share = 0.25  # the run's last share, which minimises each crop's RMS error instead
    chroma: Annotated[float, Interval(ge=0, le=10)] = 0.5  # an error in colour, against one in brightness
    batch: Annotated[int, Interval(ge=1, le=4096)] = 16
    crop: Annotated[int, Interval(ge=8, le=1024)] = 40  # side of a crop in input pixels
    patch: Annotated[int, Interval(ge=0, le=1024)] = (
        0  # side of a crop in output pixels; if set, it replaces `crop`
    )
    clip: Annotated[float, Interval(ge=0, le=1e6)] = 1.0  # largest norm of the gradient; 0 for none
    average: Annotated[float, Interval(ge=0, le=0.99999)] = 0.999  # decay of the averaged weights; 0 for none
    detail: Annotated[float, Interval(ge=0, le=4)] = (
        0.5  # a tile is drawn in proportion to its detail to this power
    )
    damage: bool = False  # real-world damage instead of clean bicubic inputs
    drawings: Annotated[float, Interval(ge=0, le=0.9)] = (
        0.02  # share of tiles that are generated text and line art
    )
    severe: Share = 0  # with `damage`, the share of inputs that may be blurred, noisy and saved again
    cartoons: Annotated[float, Interval(ge=0, le=0.9)] = 0  # share of tiles that are generated cartoons
    variety: Share = 0  # share of tiles that are zoomed out a little, or have other colours
    crisp: Annotated[float, Interval(ge=0, le=4)] = 0  # how much the truths' edges are steepened
    fourier: Weight = 0  # weight of the error's mean magnitude over all frequencies
    blotch: Weight = 0  # weight of the error that spans several input pixels
    lpips: Weight = 0  # weights of the perceptual losses
    dists: Weight = 0
    window: Annotated[int, Interval(ge=16, le=1024)] = 256  # the most output pixels a side that those two see
    grid: Weight = 0  # weight of the error that repeats with each input pixel
    seed: Annotated[int, Interval(ge=0, le=2**32)] = 0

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
_PHOTO: dict[str, object] = {
    "damage": True,
    "drawings": 0.04,
    "severe": 0.6,
    "cartoons": 0.12,
    "variety": 0.4,
    "blotch": 0.5,
}
_PERCEPTUAL = {
    "lpips": 0.3,
    "dists": 0.05,
    "grid": 0.5,
    "blotch": 0.6,
    "crisp": 0.4,
    "polish": 0,
    "chroma": 1,
}
NAMED: dict[str, dict[str, object]] = {
    "best": {},
    "photo": _PHOTO,
    "perceptual": {**_PHOTO, **_PERCEPTUAL, "severe": 0.7, "detail": 0.1, "lr": 4e-4, "crop": 48},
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
    return changed(changed(from_table(Recipe, NAMED[base], base), table, name), changes, "--tune")


def changed(recipe: Recipe, changes: dict[str, object], where: str) -> Recipe:
    # Whoever names a crop means it, even over a base that names a patch.
    return from_table(Recipe, asdict(recipe) | ({"patch": 0} if "crop" in changes else {}) | changes, where)
