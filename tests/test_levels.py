"""--denoise, --sharpen and -s 1, with a model that shows in its result what it was told."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence
from scenes import Tinting, blocks, get, noise, put, rows, tinting_runners

from upscale_cli import Upscaler, catalog
from upscale_cli.engine.loader import Engine
from upscale_cli.engine.tiler import Tiler


class Told(Tinting):
    """Takes a picture's brightness for its noise. Its red and green are the levels in hundredths."""

    levels = surveys = True

    def survey(self, patches):
        return [np.array([patches.mean() / 255, 0.25])]

    def settle(self, values, area):
        return values[0]

    def run(self, tiles, kept, out, levels):
        self.calls.append((self.scale, *np.rint(100 * levels)))
        out[:] = (*np.rint(100 * levels), 200)


@pytest.fixture
def told(tmp_path, monkeypatch):
    calls, find = [], catalog.find
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(catalog, "find", lambda name: replace(find(name), levels=name == "photo"))
    monkeypatch.setattr(Engine, "_load", lambda _, scale: Tiler.of(Told(calls, "photo", "cpu", scale)))
    return calls


def dim(level):
    """A colourful picture of this mean."""
    return np.uint8([[[level - 20, level, level + 20], [level + 20, level, level - 20]]]).repeat(4, axis=0)


@pytest.mark.parametrize(
    ("flags", "levels"),
    [("", (0.2, 0.25)), ("--denoise 0", (0, 0.25)), ("--denoise AUTO --sharpen 1", (0.2, 1))],
)
def test_the_levels_reported_are_those_used(srup, told, flags, levels):
    (row,) = rows(srup("upscale", put(Path("a.png"), dim(51)), "--json", *flags.split()))
    assert (row["denoise"], row["sharpen"]) == levels
    assert tuple(get(row["output"])[0, 0, :2] / 100) == levels
    assert (
        "denoise {:g}, sharpen {:g}".format(*levels) in srup("upscale", "a.png", "-s", 2, *flags.split()).out
    )


@pytest.mark.parametrize(("name", "reds"), [("a.png", [0, 20, 20]), ("a.tif", [0, 20, 40])])
def test_an_animation_is_measured_once_and_pages_each(told, name, reds):
    first, *rest = map(Image.fromarray, [dim(51) * 0, dim(51), dim(102)])
    first.save(name, save_all=True, append_images=rest)
    path, report = Upscaler().upscale_file(name)
    assert [frame.getpixel((0, 0))[0] for frame in ImageSequence.Iterator(Image.open(path))] == reds
    assert report.denoise == 0.2


def test_only_the_first_pass_cleans(told):
    Upscaler().upscale(dim(51), 8, denoise=0.9)
    assert [call[:2] for call in told] == [(2, 90), (4, 0)]


def test_other_levels_make_a_batch_stale(srup, told):
    put(Path("in/a.png"), dim(51))
    lines = ["", "--denoise auto", "--denoise 0", "--denoise 0.0"]
    statuses = [
        rows(srup("batch", "in", "-o", "out", "--json", *line.split()))[0]["status"] for line in lines
    ]
    assert statuses == ["written", "current", "written", "current"]


@pytest.mark.parametrize("command", ["upscale", "batch"])
def test_a_model_without_levels_says_so(srup, told, command):
    done = srup(command, put(Path("a.png")), "-o", "out/", "-m", "swift", "--denoise", 0.5)
    assert (done.code, done.err.count("\n")) == (2, 1) and "swift has no control" in done.err
    assert not Path("out").exists()


def test_scale_1_cleans_the_colour_and_leaves_alpha(monkeypatch):
    calls = tinting_runners(monkeypatch)
    pixels = blocks(noise(2, 2, 4) | 8, 8)
    result = Upscaler().upscale(pixels, 1)
    assert [call[::2] for call in calls] == [("photo", 2)]
    assert np.array_equal(result[..., 3], pixels[..., 3])
    assert np.array_equal(result[::15, ::15, :3], pixels[::15, ::15, :3] - np.uint8([1, 2, 3]))
