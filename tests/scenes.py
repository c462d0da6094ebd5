"""Small pictures and an awkward model, for the tests of jobs."""

import json

import numpy as np
from PIL import Image

from upscale_cli import catalog
from upscale_cli.jobs import lane


def noise(width=12, height=8, channels=3, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), dtype=np.uint8)


def put(path, pixels=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = noise() if pixels is None else pixels
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(path, **options)
    return path


def get(path):
    with Image.open(path) as image:
        return np.atleast_3d(np.asarray(image))


def blocks(pixels, scale):
    return pixels.repeat(scale, axis=-3).repeat(scale, axis=-2)


def rows(outcome):
    return [json.loads(line) for line in outcome.out.splitlines()]


def shown(folder):
    """The files under `folder` whose names do not start with a dot."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*") if path.is_file())


def tinting_engines(monkeypatch):
    """Make every model a stand-in that repeats pixels and takes 1, 2 and 3 levels off R, G and B.

    Its bands have odd heights. Returns the list of its calls: model, device, scale, and the input's shape.
    """
    calls = []

    class Tinting:
        def __init__(self, options, scale=None):
            self.options, self.name, self.device, self.scale = options, options.model, options.device, scale
            self.card = catalog.find(options.model)
            self.scales = (2, 3, 4)

        def at(self, scale):
            return Tinting(self.options, scale)

        def precision_for(self, dtype):
            return "fp32"

        def upscale_many(self, pixels, *_):
            calls.append((self.name, self.device, self.scale, pixels.shape))
            tint = np.arange(1, pixels.shape[-1] + 1, dtype=pixels.dtype)
            return np.maximum(blocks(pixels, self.scale), tint) - tint

        def bands(self, pixels, *_):
            whole = self.upscale_many(pixels)
            step = 37 + 10 * pixels.shape[2]
            return (whole[top : top + step] for top in range(0, len(whole), step))

    monkeypatch.setattr(lane, "Engine", Tinting)
    return calls
