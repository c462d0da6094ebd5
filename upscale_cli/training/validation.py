"""Scoring on pictures that training never sees."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from upscale_cli.errors import UsageError
from upscale_cli.networks.network import Network
from upscale_cli.quality.scores.metrics import psnr
from upscale_cli.training.data.pool import TILE, cut
from upscale_cli.training.data.sources import Source
from upscale_cli.training.learning.optimizer import share_one_buffer
from upscale_cli.training.recipes import Recipe

MOST_PICTURES = 32
CEILING = 60.0  # dB; a blank tile, scoring infinity, must not decide the mean


def hold_out(sources: Sequence[Source]) -> tuple[list[Source], list[Source]]:
    """Those to train on, and one in twenty, evenly spread, to score on."""
    if len(sources) < 2:
        raise UsageError("training needs two pictures or more, so that one can be held out; or give --val")
    count = min(MOST_PICTURES, max(1, len(sources) // 20))
    held = {len(sources) - 1 - index * len(sources) // count for index in range(count)}
    return [s for i, s in enumerate(sources) if i not in held], [sources[i] for i in sorted(held)]


class Validator:
    """Holds a second copy of the network, for the averaged weights."""

    def __init__(
        self, network: Network, sources: Sequence[Source], recipe: Recipe, device: torch.device
    ) -> None:
        self.network = copy.deepcopy(network).to(device).eval().requires_grad_(False)
        self.weights = share_one_buffer(self.network)[1]
        rng, scale, recipe = np.random.default_rng(0), network.scale, replace(recipe, drawings=0)
        self.tiles = [cut(source.pixels(), TILE // scale, scale, recipe, rng) for source in sources]

    def score(self, weights: Tensor) -> float:
        self.weights.copy_(weights)

        def enlarge(small: np.ndarray) -> np.ndarray:
            x = torch.tensor(small, device=weights.device)[None].permute(0, 3, 1, 2) / 255
            return self.network(x)[0].permute(1, 2, 0).mul(255).round().clamp(0, 255).byte().cpu().numpy()

        return self.mean_psnr(enlarge)

    def mean_psnr(self, enlarge: Callable[[np.ndarray], np.ndarray]) -> float:
        scores = [psnr(enlarge(small), sharp, self.network.scale) for small, sharp in self.tiles]
        return float(np.minimum(scores, CEILING).mean())
