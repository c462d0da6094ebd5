"""Adding an int8 form to finished weights, with a measure of what it loses."""

from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path

import numpy as np

from upscale_cli.catalog import read_header
from upscale_cli.engine.onnx_runner import X86, OnnxRunner
from upscale_cli.engine.tiler import Tiler
from upscale_cli.networks.files import load, save
from upscale_cli.networks.int8 import restored
from upscale_cli.networks.stored import read_forms
from upscale_cli.quality.sets.layouts import find_pairs
from upscale_cli.training.data import sources
from upscale_cli.training.data.pool import TILE, Pool, cut
from upscale_cli.training.int8.quantise import quantise
from upscale_cli.training.recipes import Recipe
from upscale_cli.training.validation import Tiles, Validator, hold_out, mean_psnr

SAMPLES, SIDE = 128, 40


def add_int8(path: Path, pool: Pool, validator: Validator) -> None:
    _fit(path, pool.sources, min(SIDE, pool.crop), pool.recipe, validator.tiles)


def calibrate(path: Path, pictures: Path) -> float | None:
    """For a weight file, given a folder of its training pictures. Returns the dB lost, if it can tell."""
    header = read_header(path)
    assert header
    told = header.training.get("recipe", {})
    recipe = Recipe(**{field.name: told[field.name] for field in fields(Recipe) if field.name in told})
    used, held = hold_out([sources.Source(pair, header.scale) for pair in find_pairs(pictures, header.scale)])
    rng, plain = np.random.default_rng(0), Recipe(damage=recipe.damage, drawings=0)
    return _fit(
        path,
        used,
        SIDE,
        recipe,
        [cut(each.pixels(), TILE // header.scale, header.scale, plain, rng) for each in held],
    )


def _fit(path: Path, used: Sequence[sources.Source], side: int, recipe: Recipe, tiles: Tiles) -> float | None:
    """Does nothing where the CPU cannot run int8 and so cannot vouch for it."""
    header = read_header(path)
    assert header
    graph, scale, rng = read_forms(path).graph, header.scale, np.random.default_rng(0)
    if not X86 or any(node.op == "attend" for node in graph.nodes):
        return None
    # Drawings have the hardest edges there are, and so set the ranges.
    recipe, chosen = replace(recipe, drawings=0.25), rng.choice(len(used), min(SAMPLES, 8 * len(used)))
    cuts = (cut(used[index].pixels(), side, scale, recipe, rng)[0] for index in chosen)
    samples = np.stack([each for each in cuts if each.shape[:2] == (side, side)])
    exact, levels = Tiler.of(OnnxRunner(graph, "fp32")), None
    if graph.levels:  # half as estimated, and half anywhere that a user may set them, the extremes too
        levels = np.array([exact.estimate(sample) for sample in samples])
        levels[::2] = rng.uniform(-0.15, 1.15, levels[::2].shape).clip(0, 1)
    form = quantise(graph, samples, levels)
    runner = OnnxRunner(graph, "int8", restored(graph, form))
    before, after = (
        mean_psnr((tiler.upscale(small) for small, _ in tiles), tiles, scale)
        for tiler in (exact, Tiler.of(runner))
    )
    loss = round(before - after, 4)
    save(load(path), path, header.training | {"int8_loss": loss}, form)
    return loss
