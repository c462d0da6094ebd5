"""Score upscalers on a data set. Other threads read ahead of the networks and score behind them."""

import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from upscale_cli.errors import SrupError
from upscale_cli.overlap import overlapped
from upscale_cli.quality.scores.extra_metrics import Metric
from upscale_cli.quality.sets.layouts import Pair
from upscale_cli.quality.sets.samples import Sample, load_sample

Upscale = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Trial:
    """One model's result on one picture."""

    sample: Sample
    model: str
    result: np.ndarray
    seconds: float


def evaluate(
    pairs: Sequence[Pair],
    scale: int,
    models: Mapping[str, Upscale],
    metrics: Mapping[str, Metric],
    *,
    jpeg: int | None = None,
    timed: bool = False,
) -> Iterator[tuple[Trial, dict[str, float]]]:
    """Each picture through each model, with its scores. When `timed`, nothing runs beside the networks."""

    def trials(samples: Iterable[Sample]) -> Iterator[Trial]:
        for index, sample in enumerate(samples):
            for model, upscale in models.items():
                if timed and not index:
                    upscale(sample.small)  # a first call pays for setting up
                start = time.perf_counter()
                result = upscale(sample.small)
                yield Trial(sample, model, result, time.perf_counter() - start)

    def score(trial: Trial) -> tuple[Trial, dict[str, float]]:
        try:
            scores = {
                name: metric(trial.result, trial.sample.truth, scale) for name, metric in metrics.items()
            }
        except SrupError as error:
            raise SrupError(f"{trial.sample.path}: {error}") from error
        return trial, scores | ({"seconds": trial.seconds} if timed else {})

    each: Callable = map if timed else overlapped
    return each(score, trials(each(partial(load_sample, scale=scale, jpeg=jpeg), pairs)))


def averaged(scores: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: statistics.fmean(picture[name] for picture in scores) for name in scores[0]}
