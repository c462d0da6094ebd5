"""A run's folder: its plan, its checkpoint, its best weights and its log."""

import csv
import io
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from upscale_cli.atomic import staged
from upscale_cli.errors import SrupError, UsageError
from upscale_cli.training.curves import draw_curves
from upscale_cli.training.recipes import Recipe

FORMAT_VERSION = 3
CHECKPOINT = "checkpoint.safetensors"
LOG_COLUMNS = ("step", "minutes", "lr", "loss", "psnr")  # and whatever else the objective scores


@dataclass(frozen=True)
class RunPlan:
    """All that was asked for. A resumed run takes it from the checkpoint."""

    network: str
    scale: int
    options: dict[str, Any]
    recipe: Recipe
    data: list[str]
    validation: str | None
    steps: int | None  # with both budgets, whichever is spent first ends the run
    minutes: float | None
    earlier: dict[str, Any] | None = None  # how the weights that it starts from were trained
    init: str | None = None  # what those weights were called


@dataclass
class Standing:
    """How far a run has come."""

    step: int = 0
    seconds: float = 0
    pictures: str = ""  # a digest of their names and sizes
    log: list[dict[str, float]] = field(default_factory=list)
    kept: int = 0  # the row of the log whose weights are stored

    def progress(self, plan: RunPlan) -> float:
        by_time = self.seconds / 60 / plan.minutes if plan.minutes else 0
        return min(1, max(by_time, self.step / plan.steps if plan.steps else 0))

    @property
    def best(self) -> float:
        """The stored weights' PSNR."""
        return self.log[self.kept]["psnr"] if self.log else 0


def save_checkpoint(folder: Path, plan: RunPlan, standing: Standing, state: dict[str, Tensor]) -> None:
    header = json.dumps({"format": FORMAT_VERSION, "plan": asdict(plan), "standing": asdict(standing)})
    tensors = {name: tensor.cpu() for name, tensor in state.items()}
    with staged(folder / CHECKPOINT, overwrite=True) as file:
        file.write(safetensors.torch.save(tensors, {"srup-run": header}))
    table = io.StringIO()
    writer = csv.DictWriter(table, [*LOG_COLUMNS, *standing.log[0].keys() - LOG_COLUMNS])
    writer.writeheader()
    writer.writerows(standing.log)
    with staged(folder / "log.csv", overwrite=True) as file:
        file.write(table.getvalue().encode())
    with staged(folder / "curves.png", overwrite=True) as file:
        draw_curves(standing.log).save(file, "PNG")


def load_checkpoint(folder: Path) -> tuple[RunPlan, Standing, dict[str, Tensor]]:
    path = folder / CHECKPOINT
    if not path.is_file():
        raise UsageError(f"{folder} holds no run to resume")
    try:
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["srup-run"])
        if header["format"] > FORMAT_VERSION:
            raise SrupError(f"{path}: written by a newer srup (run format {header['format']})")
        if header["format"] == 1 and header["plan"]["network"] == "swift":  # it left out its defaults
            header["plan"]["options"] = {"channels": 32, "layers": 20} | header["plan"]["options"]
        if header["format"] < 3:  # photo was a plain chain, and every run kept its highest PSNR
            if header["plan"]["network"] == "photo":
                header["plan"]["options"] = header["plan"]["options"] | {"branch": False}
            scores = [row["psnr"] for row in header["standing"].get("log", [])]
            header["standing"]["kept"] = scores.index(max(scores)) if scores else 0
        plan = RunPlan(**header["plan"] | {"recipe": Recipe(**header["plan"]["recipe"])})
        return plan, Standing(**header["standing"]), safetensors.torch.load_file(path)
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise SrupError(f"{path}: not a readable checkpoint ({error})") from error
