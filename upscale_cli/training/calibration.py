"""Adding an int8 form to a finished run's weights, with a measure of what it loses."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from upscale_cli.catalog import read_header
from upscale_cli.engine.chain_runners import X86, FloatChain, Int8Chain, runs_here
from upscale_cli.engine.tiler import Tiler
from upscale_cli.networks.files import load, save
from upscale_cli.networks.swift import Swift
from upscale_cli.training.data.pool import Pool, cut
from upscale_cli.training.quantise import quantise
from upscale_cli.training.validation import Validator

SAMPLES, SIDE = 128, 28


def add_int8(path: Path, pool: Pool, validator: Validator) -> None:
    """Does nothing for other networks, or where the CPU cannot run int8 and so cannot vouch for it."""
    network, header = load(path), read_header(path)
    if not (isinstance(network, Swift) and header and X86):
        return
    rng, scale, chain = np.random.default_rng(0), network.scale, network.chain()
    # Drawings have the hardest edges there are, and so set the ranges.
    side, recipe = min(SIDE, pool.crop), replace(pool.recipe, drawings=0.25)
    chosen = rng.choice(len(pool.sources), min(SAMPLES, 8 * len(pool.sources)))
    samples = np.stack([cut(pool.sources[index].pixels(), side, scale, recipe, rng)[0] for index in chosen])
    chain = replace(chain, int8=quantise(chain, scale, samples))
    if not runs_here(chain.int8):
        return
    exact = FloatChain(chain, scale)
    scores = [validator.mean_psnr(Tiler(r, lambda: exact).upscale) for r in (exact, Int8Chain(chain, scale))]
    save(network, path, header.training | {"int8_loss": round(scores[0] - scores[1], 4)}, chain.int8)
