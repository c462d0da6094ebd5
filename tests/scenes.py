"""Small pictures and an awkward model, for the tests of jobs."""

import json

import numpy as np
from PIL import Image

from upscale_cli.engine.loader import Engine
from upscale_cli.engine.runner import Runner
from upscale_cli.engine.tiler import Tiler
from upscale_cli.engine.tiles import Reach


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


class Tinting(Runner):
    """Repeats pixels and takes 1, 2 and 3 levels off R, G and B. Its tiles have odd sizes."""

    reach, area = Reach(0), 67**2

    def __init__(self, calls, model, device, scale):
        self.calls, self.model, self.device, self.scale = calls, model, device, scale

    def survey(self, patches):
        return [np.array([0, 0.3])]

    def settle(self, values, area):
        return None

    def run(self, tiles, kept, out, *_):
        self.calls.append((self.model, self.device, self.scale, tiles.shape))
        tint = np.arange(1, 4, dtype=tiles.dtype)
        out[:] = np.maximum(blocks(tiles[:, *kept], self.scale), tint) - tint


def tinting_runners(monkeypatch):
    """Run every model as `Tinting`. Returns the list of calls: model, device, scale, and the tiles' shape."""
    calls = []

    def load(engine, scale):
        runner = Tinting(calls, engine.name, engine._options.device, scale)
        runner.levels = runner.surveys = engine.card.levels
        return Tiler.of(runner)

    monkeypatch.setattr(Engine, "_load", load)
    return calls
