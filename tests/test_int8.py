from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import scene
from torch.nn import functional as F

from upscale_cli import catalog
from upscale_cli.engine import chain_runners
from upscale_cli.engine.chain_runners import X86, Int8Chain
from upscale_cli.engine.loader import Engine
from upscale_cli.engine.tiler import Tiler
from upscale_cli.errors import UsageError
from upscale_cli.networks.chain import PIXEL_COPIES, Int8Layer
from upscale_cli.networks.files import load, save
from upscale_cli.options import EngineOptions, Precision, Treatment
from upscale_cli.training.quantise import quantise

pytestmark = pytest.mark.skipif(not X86, reason="needs an x86 CPU")


def speckle(height, width):
    """Black and full channels at random, which drive the activations to their limits."""
    return 255 * np.random.default_rng(1).integers(0, 2, (height, width, 3), np.uint8)


@cache
def fitted(model, scale):
    chain = load(catalog.find(model).files[scale]).chain()
    samples = np.stack([scene(24, 24, seed) for seed in range(3)])
    return replace(chain, int8=quantise(chain, scale, samples))


@cache
def shipped(tile=None):
    return Engine(EngineOptions("swift", "cpu", Precision.INT8, tile)).at(2)


def by_definition(layers, scale, pixels):
    def run(layer, x):
        weight, bias, gain = (torch.from_numpy(part).double() for part in layer)
        return (F.conv2d(x, weight, bias) * gain[:, None, None]).round().clamp(0, 255)

    fed = torch.from_numpy(pixels).permute(2, 0, 1).repeat(PIXEL_COPIES, 1, 1).double()
    x = fed = F.pad(fed, [1] * 4, "replicate")
    for layer in layers[:-1]:
        x = F.pad(run(layer, x), [1] * 4)
    levels = run(layers[-1], torch.cat([x, fed])).unflatten(0, (scale, scale, 3))
    return levels.permute(3, 0, 4, 1, 2).reshape(len(pixels) * scale, -1, 3).byte().numpy()


@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([8, 21]), st.booleans(), st.booleans())
def test_it_tiles_exactly_at_any_size(height, width, tile, wrap, grey):
    pixels = scene(height, width)[..., : 1 if grey else 3]
    whole = shipped().upscale(pixels, Treatment(wrap=wrap))
    assert whole.shape == (2 * height, 2 * width, pixels.shape[2])
    assert np.array_equal(np.concatenate(list(shipped(tile).bands(pixels, Treatment(wrap=wrap)))), whole)


@pytest.mark.parametrize("library", ["ONNX Runtime", "oneDNN"])
@pytest.mark.parametrize(("model", "scale"), [("swift", 8), ("photo", 3)])
def test_each_library_gives_the_defined_bits(library, model, scale, monkeypatch):
    chain, stack = fitted(model, scale), np.stack([scene(40, 51), speckle(40, 51)])
    assert all(layer.narrow and layer.exact for layer in chain.int8)
    runner = Int8Chain(chain, scale)
    if library == "oneDNN":
        monkeypatch.setattr(chain_runners, "ONEDNN_FROM", 0)
        runner._session = None
    for result, pixels in zip(Tiler(runner, lambda: runner).upscale_many(stack), stack, strict=True):
        assert np.array_equal(result, by_definition(chain.int8, scale, pixels))


@pytest.mark.parametrize(
    ("inputs", "narrow"),
    [([127, 1], True), ([127, 2], False), ([-65, -64], False), ([0, 127, 127, -127], True), ([1], False)],
)
def test_narrow_means_that_no_pair_of_products_passes_16_bits(inputs, narrow):
    assert Int8Layer(np.int8(inputs).reshape(1, -1, 1, 1), np.int32([0]), np.float32([1])).narrow == narrow


def test_without_vnni_only_a_narrow_form_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(chain_runners, "has_vnni", lambda: False)
    network, (head, *others) = load(catalog.find("swift").files[2]), fitted("swift", 2).int8

    def precision_with(first, asked):
        save(network, path := tmp_path / "own.safetensors", {"int8_loss": 0}, [first, *others])
        return Engine(EngineOptions(str(path), "cpu", asked)).at(2).precision

    wide = head._replace(weight=np.full_like(head.weight, 100))
    assert precision_with(head, Precision.AUTO) == "int8"
    assert precision_with(wide, Precision.AUTO) == "fp32"
    with pytest.raises(UsageError, match="this CPU"):
        precision_with(wide, Precision.INT8)
