"""Scoring on pictures that training never sees."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from upscale_cli.errors import UsageError
from upscale_cli.networks.network import Network
from upscale_cli.quality.scores.metrics import psnr
from upscale_cli.training.data.pool import TILE, cut
from upscale_cli.training.data.sources import Source
from upscale_cli.training.learning.objective import Objective
from upscale_cli.training.learning.optimizer import share_one_buffer

MOST_PICTURES = 32
CEILING = 60.0  # dB; a blank tile, scoring infinity, must not decide the mean
Tiles = Sequence[tuple[np.ndarray, np.ndarray]]  # inputs and their truths


def hold_out(sources: Sequence[Source]) -> tuple[list[Source], list[Source]]:
    """Those to train on, and one in twenty, evenly spread, to score on."""
    if len(sources) < 2:
        raise UsageError("training needs two pictures or more, so that one can be held out; or give --val")
    count = min(MOST_PICTURES, max(1, len(sources) // 20))
    held = {len(sources) - 1 - index * len(sources) // count for index in range(count)}
    return [s for i, s in enumerate(sources) if i not in held], [sources[i] for i in sorted(held)]


def mean_psnr(results: Iterable[np.ndarray], tiles: Tiles, scale: int) -> float:
    scores = [psnr(result, sharp, scale) for result, (_, sharp) in zip(results, tiles, strict=True)]
    return float(np.minimum(scores, CEILING).mean())


class Validator:
    """Holds a second copy of the network, for the averaged weights."""

    def __init__(self, network: Network, sources: Sequence[Source], objective: Objective) -> None:
        self.objective, device = objective, objective.device
        self.network = copy.deepcopy(network).to(device).eval().requires_grad_(False)
        self.weights = share_one_buffer(self.network)[1]
        rng, scale = np.random.default_rng(0), network.scale
        recipe = replace(objective.recipe, drawings=0, cartoons=0, variety=0)
        self.tiles = [cut(source.pixels(), TILE // scale, scale, recipe, rng) for source in sources]

    def score(self, weights: Tensor) -> dict[str, float]:
        """PSNR; and the perceptual distance, if the objective has one."""
        self.weights.copy_(weights)
        results, distances = [], []

        def upload(pixels: np.ndarray) -> Tensor:
            return torch.tensor(pixels, device=weights.device)[None].permute(0, 3, 1, 2) / 255

        for small, sharp in self.tiles:
            result = self.network(upload(small)).clamp(0, 1)
            if self.objective.perception:
                distances.append(self.objective.distance(result, upload(sharp)))
            results.append(result[0].permute(1, 2, 0).mul(255).round().byte().cpu().numpy())
        scores = {"psnr": round(mean_psnr(results, self.tiles, self.network.scale), 4)}
        return scores | ({"distance": round(float(np.mean(distances)), 6)} if distances else {})
