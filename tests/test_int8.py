from functools import cache

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import lively, scene
from torch.nn import functional as F

from upscale_cli import catalog
from upscale_cli.engine import placed
from upscale_cli.engine.loader import Engine
from upscale_cli.engine.onnx_runner import X86, OnnxRunner
from upscale_cli.engine.tiler import Tiler
from upscale_cli.errors import SrupError, UsageError
from upscale_cli.networks.files import save
from upscale_cli.networks.graph import widest
from upscale_cli.networks.int8 import PIXEL_COPIES, narrow, restored
from upscale_cli.options import EngineOptions, Precision, Treatment
from upscale_cli.training.int8.quantise import quantise

pytestmark = pytest.mark.skipif(not X86, reason="needs an x86 CPU")


def speckle(height, width):
    """Black and full channels at random, which drive the activations to their limits."""
    return 255 * np.random.default_rng(1).integers(0, 2, (height, width, 3), np.uint8)


@cache
def fitted(name, scale):
    """A small network, and its int8 tensors."""
    network = lively(
        name, scale, channels=16, **({"layers": 4} if name in ("swift", "photo") else {"blocks": 1})
    )
    if name == "swift":  # as after training, it adds nothing to a flat picture
        network.tail.bias -= network.detail(torch.zeros(1, 3, 21, 21))[0, :, 10, 10]
    samples = np.stack([scene(32, 32, seed) for seed in range(8)])
    levels = np.array([(0, 0), (0, 1), (1, 0), (1, 1)] * 2) if name == "photo" else None
    return network, quantise(network.graph(), samples, levels)


def tilers(name, scale):
    network, form = fitted(name, scale)
    graph = network.graph()
    return [Tiler.of(OnnxRunner(graph, each, restored(graph, form))) for each in ("int8", "fp32")]


@cache
def shipped(tile=None):
    return Engine(EngineOptions("swift", "cpu", Precision.INT8, tile)).at(2)


def by_definition(form, scale, pixels):
    """Of a chain, as weight files of format 1 hold it."""
    layers = [
        [form[f"int8.{i}.{part}"] for part in ("weight", "bias", "scale")] for i in range(len(form) // 3)
    ]

    def run(layer, x):
        weight, bias, gain = (torch.from_numpy(part) for part in layer)
        return (
            (F.conv2d(x, weight.double(), bias.double()).float() * gain[:, None, None])
            .round()
            .clamp(0, 255)
            .double()
        )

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


@pytest.mark.parametrize("scale", [3, 8])
def test_a_chain_gives_the_defined_bits_in_both_formats(scale):
    (network, form), stack = fitted("swift", scale), np.stack([scene(40, 51), speckle(40, 51)])
    first = {name: value for name, value in form.items() if name.count(".") == 2}
    for tensors in (form, first):
        runner = OnnxRunner(network.graph(), "int8", restored(network.graph(), tensors))
        for result, pixels in zip(Tiler.of(runner).upscale_many(stack), stack, strict=True):
            assert np.array_equal(result, by_definition(form, scale, pixels))


@pytest.mark.parametrize("name", catalog.NETWORKS)
def test_each_network_is_close_to_its_floats(name):
    network, form = fitted(name, 2)
    assert narrow(restored(network.graph(), form))
    pixels = scene(37, 45, 9)
    small, exact = (tiler.upscale(pixels).astype(int) for tiler in tilers(name, 2))
    plain = cv2.resize(pixels, None, fx=2, fy=2)
    assert (small - exact).std() < 0.6 < 2 < (plain - exact).std()


@pytest.mark.parametrize("name", ["photo", "adscpn"])
def test_statistics_as_inputs_and_as_constants_give_the_same_bits(name, monkeypatch):
    pixels, treatment = scene(30, 41), Treatment(denoise=0.9, sharpen=0.1)
    as_inputs = tilers(name, 2)[0].upscale(pixels, treatment)
    monkeypatch.setattr("upscale_cli.engine.onnx_runner.OWN_SESSION", 0)
    assert np.array_equal(tilers(name, 2)[0].upscale(pixels, treatment), as_inputs)


@pytest.mark.parametrize("model", ["cans", "adscpn"])
def test_the_papers_networks_keep_flat_areas_too(model):
    pixels, tiler = (
        np.full((24, 30, 3), (13, 130, 222), np.uint8),
        Engine(EngineOptions(model, "cpu", Precision.INT8)).at(4),
    )
    pixels[4, 5] = 255
    changed = (tiler.upscale(pixels) != (13, 130, 222)).any(2)
    assert changed[12:24, 16:28].sum() > 16  # more than the one pixel's own block
    changed[4:32, 8:36] = False
    assert not changed.any()


@pytest.mark.parametrize("levels", [(0, 0), (1, 0.3), (0.45, 1)])
def test_at_any_levels_photo_is_close_to_its_floats_and_keeps_flat_areas(levels):
    pixels, treatment = scene(37, 45, 9), Treatment(False, False, *levels)
    small, exact = (tiler.upscale(pixels, treatment).astype(int) for tiler in tilers("photo", 2))
    assert (small - exact).std() < 0.6
    pixels = np.full((90, 90, 3), (13, 130, 222), np.uint8)
    pixels[0, 0] = 0
    for tiler in tilers("photo", 2):
        assert (tiler.upscale(pixels, treatment)[80:100, 80:100] == (13, 130, 222)).all()


@pytest.mark.parametrize(
    ("inputs", "fits"),
    [([127, 1], True), ([127, 2], False), ([-65, -64], False), ([0, 127, 127, -127], True)],
)
def test_no_pair_of_products_may_pass_16_bits(inputs, fits):
    assert (widest(np.int8(inputs).reshape(1, -1, 1, 1)) <= 128) == fits


def test_without_vnni_only_a_narrow_form_runs_and_a_damaged_one_never(tmp_path, monkeypatch):
    monkeypatch.setattr(placed, "has_vnni", lambda: False)
    network, form = fitted("swift", 3)

    def precision_with(first, asked):
        save(network, path := tmp_path / "own.safetensors", {"int8_loss": 0}, form | {"int8.0.weight": first})
        return Engine(EngineOptions(str(path), "cpu", asked)).at(3).precision

    wide = np.full_like(head := form["int8.0.weight"], 100)
    assert precision_with(head, Precision.AUTO) == "int8"
    assert precision_with(wide, Precision.AUTO) == "fp32"
    with pytest.raises(UsageError, match="this CPU"):
        precision_with(wide, Precision.INT8)
    with pytest.raises(SrupError, match="do not fit"):
        precision_with(head[:-1], Precision.AUTO)
