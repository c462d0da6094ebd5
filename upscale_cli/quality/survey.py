"""Several models on several data sets at several scales: what to run, and the rows that come of it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2

from upscale_cli.atomic import Occupied, staged
from upscale_cli.engine.loader import Engine
from upscale_cli.errors import UsageError
from upscale_cli.quality.costs.headline import headline_cost
from upscale_cli.quality.costs.subject import native_scale
from upscale_cli.quality.evaluation import Trial, averaged, evaluate
from upscale_cli.quality.reports.columns import Row
from upscale_cli.quality.reports.published import published
from upscale_cli.quality.reports.report import Section
from upscale_cli.quality.scores.extra_metrics import Metric

Note = Callable[[str], None]


def models_by_scale(engines: Mapping[str, Engine], scales: Sequence[int], note: Note) -> dict[int, list[str]]:
    """A model may sit out some of the scales, but every model and every scale must be used."""
    plan: dict[int, list[str]] = {scale: [] for scale in scales}
    for model, engine in engines.items():
        usable = [scale for scale in scales if scale in engine.scales]
        for scale in usable or [native_scale(model, engine.scales, scales[0] if scales else None)]:
            plan.setdefault(scale, []).append(model)
    for scale, models in plan.items():
        if not models:
            raise UsageError(f"none of these models enlarges by {scale}")
    for scale in plan if scales else []:
        if absent := [model for model in engines if model not in plan[scale]]:
            note(f"left out at ×{scale}, which is not among their scales: {', '.join(absent)}")
    return plan


@dataclass(frozen=True)
class Survey:
    engines: Mapping[str, Engine]
    models: Mapping[int, list[str]]  # by scale
    metrics: Mapping[str, Metric]
    note: Note
    jpeg: int | None = None
    timed: bool = False
    crops: bool = False
    with_published: bool = False
    save: Path | None = None
    overwrite: bool = False

    def check(self, section: Section) -> None:
        """Refuse before any work if a result could not be saved."""
        for target in self._targets(section).values():
            if not self.overwrite and target.exists():
                raise Occupied(target)

    def run(self, section: Section, advance: Callable[[], None]) -> list[Row]:
        """Fill in the section's rows of means, and return a row for each picture."""
        name, scale = section.dataset, section.scale
        upscalers = {model: self.engines[model].at(scale) for model in self.models[scale]}
        calls = {model: upscaler.upscale for model, upscaler in upscalers.items()}
        targets = self._targets(section)
        scored, kinds = defaultdict(list), set()
        for trial, scores in evaluate(
            section.pairs, scale, calls, self.metrics, jpeg=self.jpeg, timed=self.timed
        ):
            scored[trial.model].append((trial.sample.path.name, scores))
            kinds.add(trial.sample.inputs)
            if self.crops:
                section.add_crop(trial, scores["psnr"])
            if targets:
                self._keep(trial, targets[trial.model, trial.sample.path])
            advance()
        if "equal-size" in kinds:
            self.note(f"{section.title}: inputs as large as their originals were shrunk by {scale} first")
        picture_rows: list[Row] = []
        for model, upscaler in upscalers.items():
            subject = {"dataset": name, "model": model, "scale": scale}
            facts = headline_cost(model, self.engines[model].card.fingerprint([scale]), scale) | {
                "inputs": "+".join(sorted(kinds)),
                "jpeg": self.jpeg,
                "device": upscaler.device,
                "precision": upscaler.precision,
            }
            if self.with_published:
                facts |= {"source": "measured", "published": False}
            means = averaged([scores for _, scores in scored[model]])
            section.rows.append(subject | means | {"pictures": len(section.pairs)} | facts)
            picture_rows += [subject | {"picture": file} | scores | facts for file, scores in scored[model]]
        if self.with_published:
            section.rows += (figures := published(name, scale))
            if not figures:
                self.note(f"no published figures for {section.title}")
        return picture_rows

    def _targets(self, section: Section) -> dict[tuple[str, Path], Path]:
        """Where each model's result for each picture goes: SET/MODEL_xSCALE/PICTURE.png."""
        if self.save is None:
            return {}
        folder = self.save / _flat(section.dataset)
        models = _short_names(list(self.engines))
        pictures = _short_names([pair.truth.name for pair in section.pairs])
        return {
            (model, pair.truth): folder / f"{models[model]}_x{section.scale}/{pictures[pair.truth.name]}.png"
            for model in self.models[section.scale]
            for pair in section.pairs
        }

    def _keep(self, trial: Trial, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        with staged(target, overwrite=self.overwrite) as file:
            file.write(cv2.imencode(".png", cv2.cvtColor(trial.result, cv2.COLOR_RGB2BGR))[1].data)


def _short_names(paths: Sequence[str]) -> dict[str, str]:
    """Each path's stem, or where two share one, the whole path as one name."""
    taken = Counter(Path(path).stem.casefold() for path in paths)
    return {
        path: Path(path).stem if taken[Path(path).stem.casefold()] == 1 else _flat(path) for path in paths
    }


def _flat(path: str) -> str:
    return re.sub(r"[/\\:]|^\.", "_", path)
