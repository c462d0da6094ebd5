"""From what a user asks of `train` to a run's plan."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from upscale_cli import catalog
from upscale_cli.errors import UsageError
from upscale_cli.networks.build import build
from upscale_cli.options import DEFAULT_MINUTES, DEFAULT_SCALE
from upscale_cli.training import recipes
from upscale_cli.training.runs import CHECKPOINT, RunPlan
from upscale_cli.training.warm_start import find_start

_ANEW = "to change that, start anew with --init"


@dataclass(frozen=True)
class Asked:
    """None, or empty, where nothing was said."""

    data: list[Path]
    network: str | None
    scale: int | None
    options: dict[str, Any]
    recipe: str | None
    changes: dict[str, Any]
    steps: int | None
    minutes: float | None
    init: str | None
    validation: Path | None

    def new(self, folder: Path) -> tuple[RunPlan, Path | None]:
        """The plan, and the weight file that it starts from."""
        if not self.data:
            raise UsageError("--data is needed, unless a run is resumed")
        if any(
            (folder / name).exists() for name in (CHECKPOINT, catalog.RUN_WEIGHTS, "log.csv", "curves.png")
        ):
            raise UsageError(
                f"{folder} already holds a run: continue it with --resume, or choose another folder"
            )
        scale = DEFAULT_SCALE if self.scale is None else self.scale
        start, donor = find_start(self.init, scale) if self.init else (None, None)
        network = self.network or (donor.network if donor else "swift")
        plan = RunPlan(
            network,
            scale,
            (donor.config if donor and donor.network == network else {}) | self.options,
            recipes.find(self.recipe or recipes.default_name(network), network, self.changes),
            [str(data.resolve()) for data in self.data],
            str(self.validation.resolve()) if self.validation else None,
            self.steps,
            self.minutes or (None if self.steps else DEFAULT_MINUTES),
            donor.training if donor else None,
            self.init,
        )
        return plan, start

    def resumed(self, plan: RunPlan) -> RunPlan:
        """The first command may be repeated, but not changed, except for where the pictures lie."""
        for key in ("network", "scale", "steps", "minutes"):
            if getattr(self, key) not in (None, getattr(plan, key)):
                raise UsageError(f"this run has {key} {getattr(plan, key)}; {_ANEW}")
        if self.init and (plan.earlier is None or Path(plan.init or self.init) != Path(self.init)):
            raise UsageError(
                f"this run did not start from {self.init}; for that, start anew without --resume"
            )
        if self.validation and not plan.validation:
            raise UsageError(f"this run validates on held-out pictures; {_ANEW}")
        recipe = recipes.find(self.recipe, plan.network, {}) if self.recipe else plan.recipe
        recipe = recipes.changed(recipe, self.changes, "--tune")
        # Before format 3, the recipe `photo` had none of these.
        if plan.recipe not in (recipe, replace(recipe, severe=0, cartoons=0, variety=0, blotch=0)):
            raise UsageError(f"--resume keeps the recipe; {_ANEW}")
        stored, asked = (build(plan.network, plan.scale, plan.options | more) for more in ({}, self.options))
        if stored.config != asked.config:
            raise UsageError(f"--resume keeps the network's options; {_ANEW}")
        return replace(
            plan,
            data=[str(data.resolve()) for data in self.data] or plan.data,
            validation=str(self.validation.resolve()) if self.validation else plan.validation,
        )
