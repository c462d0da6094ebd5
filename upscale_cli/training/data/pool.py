"""A bounded pool of tiles cut from the pictures, and the crops to take from it.

Training goes in rounds, each with a fresh pool. A round depends only on the seed and its number, so a
resumed run sees the data it would have seen.
"""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from upscale_cli.quality.sets.resize import shrink
from upscale_cli.training.data.cartoons import cartoon
from upscale_cli.training.data.damage import damaged, resized
from upscale_cli.training.data.drawings import drawing, framed
from upscale_cli.training.data.levels import labelled
from upscale_cli.training.data.ruin import ruined
from upscale_cli.training.data.sources import Source
from upscale_cli.training.recipes import Recipe

TILE = 360  # output pixels a side; a multiple of every scale
POOL_BYTES = 800 * 2**20
FEWEST_TILES = 16
REUSE = 8  # how often the average pixel is seen before the pool is renewed
TILES_PER_DECODE = 12
FRAMED_SHARE = 0.15


@dataclass(frozen=True)
class Round:
    small: np.ndarray  # (tiles, side, side, 3) uint8
    sharp: np.ndarray  # the same, `scale` times as large
    levels: np.ndarray  # (tiles, 4) float32: the true noise and softness, and the two to tell
    crops: np.ndarray  # (steps, batch, 4) int64: tile, top, left, and one of the eight flips and turns


def _varied(sharp: np.ndarray, most: int, least: int, rng: Generator) -> np.ndarray:
    """A part, zoomed out to sides between `least` and `most`. That also hides the file's own compression."""
    zoom = rng.uniform(max(0.6, least / min(sharp.shape[:2])), 1)
    height, width = (min(whole, round(most / zoom)) for whole in sharp.shape[:2])
    top, left = rng.integers(len(sharp) - height + 1), rng.integers(sharp.shape[1] - width + 1)
    size = round(width * zoom), round(height * zoom)
    sharp = resized(sharp[top : top + height, left : left + width], size, "lanczos")
    kind = rng.random()
    return sharp.take([1, 1, 1] if kind < 0.1 else rng.permutation(3), 2) if kind < 0.4 else sharp


def crisped(sharp: np.ndarray, amount: float, scale: int) -> np.ndarray:
    """An unsharp mask that stays within the neighbours' range: steeper edges, and no halo."""
    near = np.ones((1 + scale // 2 * 2,) * 2, np.uint8)
    masked = cv2.addWeighted(sharp, 1 + amount, cv2.GaussianBlur(sharp, (0, 0), 0.4 * scale), -amount, 0)
    return masked.clip(cv2.erode(sharp, near), cv2.dilate(sharp, near))


def cut(
    pictures: tuple[np.ndarray | None, np.ndarray], side: int, scale: int, recipe: Recipe, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A random input of at most `side` pixels a side, and its truth."""
    small, sharp = pictures
    if small is None and recipe.variety and rng.random() < recipe.variety:
        sharp = _varied(sharp, side * scale, min(side, recipe.input_side(scale)) * scale, rng)
    height, width = (min(side, length // scale) for length in sharp.shape[:2])
    # Where we make the input ourselves, any offset will do, and each gives a new one.
    grid = 1 if small is None else scale
    top = grid * rng.integers((sharp.shape[0] - height * scale) // grid + 1)
    left = grid * rng.integers((sharp.shape[1] - width * scale) // grid + 1)
    sharp = sharp[top : top + height * scale, left : left + width * scale]
    if small is not None:
        return small[top // scale : top // scale + height, left // scale : left // scale + width], sharp
    if recipe.cartoons and rng.random() < recipe.cartoons:
        sharp = cartoon(sharp, scale, rng)
    elif rng.random() < recipe.drawings:
        sharp = drawing(sharp, scale, rng)
    if recipe.drawings and rng.random() < FRAMED_SHARE:
        sharp = framed(sharp, scale, rng)
    if rng.random() < 0.03:
        sharp = cv2.cvtColor(cv2.cvtColor(sharp, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    if recipe.damage and recipe.severe and rng.random() < recipe.severe:
        return ruined(sharp, scale, rng), sharp
    return damaged(sharp, scale, rng) if recipe.damage else shrink(sharp, scale), sharp


def _detail(sharp: np.ndarray) -> float:
    """Mean contrast between neighbours: floored so that skies count, capped so that noise does not rule."""
    green = cv2.extractChannel(sharp, 1)
    return float(np.clip(cv2.absdiff(green[1:, 1:], green[:-1, :-1]).mean(), 2, 10))


class Pool:
    def __init__(
        self, sources: Sequence[Source], scale: int, recipe: Recipe, workers: Executor, told: bool = False
    ) -> None:
        """`told` says whether the network takes levels."""
        self.told = told
        self.sources, self.scale, self.recipe, self.workers = sources, scale, recipe, workers
        self.crop = recipe.input_side(scale)
        self.side = min(max(TILE // scale, self.crop * 5 // 4), max(max(s.size) for s in sources) // scale)
        area = (self.side * scale) ** 2
        counts = [max(1, source.size[0] * source.size[1] // area) for source in sources]
        self.tiles = min(max(sum(counts), FEWEST_TILES), max(1, POOL_BYTES // (3 * area)))
        self.steps = max(50, REUSE * self.tiles * self.side**2 // (recipe.batch * self.crop**2))
        # One entry for each time a picture is decoded: a large picture is visited more often.
        self.visits = [
            (index, min(TILES_PER_DECODE, count - done))
            for index, count in enumerate(counts)
            for done in range(0, count, TILES_PER_DECODE)
        ]

    def round(self, number: int) -> Round:
        rng, side, scale = np.random.default_rng([self.recipe.seed, number]), self.side, self.scale
        small = np.zeros((self.tiles, side, side, 3), np.uint8)
        sharp = np.zeros((self.tiles, side * scale, side * scale, 3), np.uint8)
        sizes, detail = np.zeros((self.tiles, 2), np.int64), np.zeros(self.tiles)

        levels = np.zeros((self.tiles, 4), np.float32)

        slots: dict[int, list[int]] = {}
        filled = 0
        while filled < self.tiles:
            for visit in rng.permutation(len(self.visits)):
                index, count = self.visits[visit]
                if taken := range(filled, min(self.tiles, filled + count)):
                    slots.setdefault(index, []).extend(taken)
                    filled += len(taken)

        def fill(index: int) -> None:
            pictures = self.sources[index].pixels()
            for slot in slots[index]:
                own = np.random.default_rng([self.recipe.seed, number, slot + 1])
                low, high = cut(pictures, side, scale, self.recipe, own)
                sizes[slot], detail[slot] = low.shape[:2], _detail(high)
                levels[slot], grain = labelled(low, high, scale, own) if self.told else (0, None)
                if self.recipe.crisp:
                    high = crisped(high, self.recipe.crisp, scale)
                if grain is not None:
                    high = cv2.add(high, grain, dtype=cv2.CV_8U)
                small[slot, : low.shape[0], : low.shape[1]] = low
                sharp[slot, : high.shape[0], : high.shape[1]] = high

        list(self.workers.map(fill, slots))
        odds = detail**self.recipe.detail * sizes.prod(1)
        tile = rng.choice(self.tiles, (self.steps, self.recipe.batch), p=odds / odds.sum())
        # Crops that would overhang are pushed back in, or a tile's edges would hardly ever be seen.
        room, overhang = sizes[tile] - self.crop, self.crop // 2
        corner = rng.integers(-overhang, room + overhang + 1).clip(0, room)
        return Round(small, sharp, levels, np.dstack([tile, corner, rng.integers(8, size=tile.shape)]))
