"""`photo`'s noise and softness: estimated once for a picture, or given."""

from functools import cache

import numpy as np
import pytest
import torch
from samples import by_training_form, levels_apart, lively, scene

from upscale_cli.engine.onnx_runner import OnnxRunner
from upscale_cli.engine.tiler import Tiler
from upscale_cli.engine.torch_runners import TorchGraphRunner
from upscale_cli.options import Treatment


@cache
def network():
    photo = lively("photo", 2, channels=8, layers=4)
    last = photo.estimator.judge[-1]
    last.weight *= 6  # so that pictures differ in their levels
    last.bias[:2] += 0.5 - photo.estimator(torch.from_numpy(scene(20, 20)).permute(2, 0, 1)[None] / 255)[0]
    return photo


def tiler(tile=None):
    return Tiler.of(OnnxRunner(network().graph(), "fp32"), tile)


def test_all_patches_are_pooled_by_one_softmax():
    patches = np.stack([scene(48, 48, seed) // (1 + 3 * seed) for seed in range(3)])
    opinions = network().estimator.opinions(torch.from_numpy(patches).permute(0, 3, 1, 2) / 255).flatten(0, 1)
    expected = (opinions[:, :2] * opinions[:, 2:].softmax(0)).sum(0).numpy()
    assert (expected > 0).all() and (expected < 1).all()
    for runner in (OnnxRunner(network().graph(), "fp32"), TorchGraphRunner(network().graph(), "cpu", "fp32")):
        assert levels_apart(runner.survey(patches)[0], expected) < 1e-4


def test_either_level_can_be_given():
    pixels = scene(30, 45).astype(np.float32) / 255
    noise, softness = tiler().estimate(pixels)
    for asked, told in [
        ((None, None), (noise, softness)),
        ((0, None), (0, softness)),
        ((None, 1), (noise, 1)),
    ]:
        result = tiler().upscale(pixels, Treatment(False, False, *asked))
        assert levels_apart(result, by_training_form(network(), pixels, told)) < 1e-5


def test_each_picture_of_a_stack_has_its_own_levels():
    stack = np.stack([scene(20, 20), scene(20, 20) // 30])
    assert tiler().estimate(stack[0]) != tiler().estimate(stack[1])
    assert np.array_equal(tiler().upscale_many(stack), [tiler().upscale(pixels) for pixels in stack])


@pytest.mark.parametrize("tta", [False, True])
def test_tiles_are_exact(tta):
    pixels, treatment = scene(101, 118).astype(np.float32) / 255, Treatment(tta=tta)
    assert levels_apart(tiler(37).upscale(pixels, treatment), tiler().upscale(pixels, treatment)) < 2e-6


@pytest.mark.parametrize("size", [(1, 1), (5, 70), (90, 90)])
@pytest.mark.parametrize("levels", [(None, None), (0, 1), (1, 0)])
def test_a_flat_picture_stays_as_it_is(size, levels):
    result = tiler(32).upscale(
        np.full((*size, 3), (900, 30000, 65535), np.uint16), Treatment(False, False, *levels)
    )
    assert (result == (900, 30000, 65535)).all()
