from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from samples import levels_apart, scene

from upscale_cli import catalog
from upscale_cli.engine.choice import Work
from upscale_cli.engine.interpolation import Bicubic, Nearest
from upscale_cli.engine.loader import Engine
from upscale_cli.engine.runner import NotFinite
from upscale_cli.engine.tiler import Tiler
from upscale_cli.engine.tiles import Reach
from upscale_cli.errors import SrupError, UsageError
from upscale_cli.networks.files import load
from upscale_cli.options import EngineOptions, Precision, Treatment
from upscale_cli.quality.scores.metrics import psnr
from upscale_cli.quality.sets.resize import shrink

SHIPPED = [(model.name, scale) for model in catalog.built_in() for scale in model.files]


@cache
def upscaler(model, scale=4, precision="fp32", tile=None):
    return Engine(EngineOptions(model, "cpu", Precision(precision), tile)).at(scale)


def network(model, scale=4):
    return load(catalog.find(model).files[scale])


def test_every_promised_model_ships_within_40_megabytes():
    promised = {(name, scale) for name in catalog.NETWORKS for scale in catalog.SCALES} - {("photo", 8)}
    assert set(SHIPPED) >= promised
    assert sum(catalog.find(name).files[scale].stat().st_size for name, scale in SHIPPED) < 40e6


@pytest.mark.parametrize(("model", "scale"), SHIPPED)
def test_shipped_weights_beat_bicubic_in_their_automatic_precision(model, scale):
    truth = np.asarray(Image.open(Path(__file__).parent.parent / "docs/photo.png"))[:312, :312]
    results = (upscaler(m, scale, p) for m, p in [(model, "auto"), (model, "fp32"), ("bicubic", "fp32")])
    auto, exact, bicubic = (psnr(each.upscale(shrink(truth, scale)), truth, scale) for each in results)
    assert auto > bicubic + 0.8
    assert auto > exact - 0.03


@pytest.mark.parametrize("model", ["swift", "adscpn", "cans"])
def test_the_engine_computes_the_training_form(model):
    pixels = scene(41, 58).astype(np.float32) / 255
    expected = network(model, 3)(torch.from_numpy(pixels).permute(2, 0, 1)[None])[0].permute(1, 2, 0)
    assert levels_apart(upscaler(model, 3).upscale(pixels), expected.numpy()) < 1e-4


@pytest.mark.parametrize("model", [*catalog.NETWORKS, "bicubic"])
def test_tile_size_does_not_show(model):
    pixels = scene(201, 230)
    small, large = (upscaler(model, tile=tile).upscale(pixels) for tile in (96, 480))
    assert levels_apart(small, large) <= (2 if model == "adscpn" else 1)


@pytest.mark.parametrize("model", catalog.NETWORKS)
@pytest.mark.parametrize("size", [(1, 1), (1, 9), (7, 2)])
def test_the_smallest_pictures_keep_their_colour(model, size):
    pixels = np.full((*size, 3), (200, 120, 40), np.uint8)
    result = upscaler(model, precision="auto").upscale(pixels)
    assert levels_apart(result, pixels.repeat(4, 0).repeat(4, 1)) <= 8


@pytest.mark.parametrize("model", ["photo", "swift"])
@pytest.mark.parametrize("scale", [2, 3, 4])
def test_flat_stays_flat_and_ramps_do_not_band(model, scale):
    enlarge = upscaler(model, scale, "auto").upscale
    for colour in [(0, 0, 0), (255, 255, 255), (13, 130, 222)]:
        result = enlarge(np.full((60, 60, 3), colour, np.uint8))
        assert (result[24 * scale : -24 * scale, 24 * scale : -24 * scale] == colour).all()
        assert np.abs(result.astype(int) - colour).max() <= 1
    ramp = np.broadcast_to(np.linspace(60, 120, 200)[:, None], (50, 200, 3))
    ideal = np.interp((np.arange(200 * scale) + 0.5) / scale - 0.5, np.arange(200), ramp[0, :, 0])
    assert np.abs(enlarge(ramp.round().astype(np.uint8)) - ideal[:, None]).max() < 1.6


@pytest.mark.parametrize("model", ["photo", "adscpn"])
def test_deep_pictures_keep_their_depth(model):
    ramp = np.broadcast_to(np.linspace(30000, 30400, 64).astype(np.uint16)[:, None], (40, 64, 3))
    result = upscaler(model, precision="auto").upscale(ramp)
    assert result.dtype == np.uint16
    assert len(np.unique(result[80, :, 1])) > 100
    assert abs(result.mean() - ramp.mean()) < 100


def test_floats_are_not_clipped_and_nan_does_not_spread():
    pixels = scene(30, 30).astype(np.float32) / 255 + 2
    result = upscaler("swift").upscale(pixels)
    assert result.mean() == pytest.approx(pixels.mean(), abs=0.01)
    pixels[0, 0] = np.nan
    assert levels_apart(upscaler("swift").upscale(pixels)[100:], result[100:]) < 1e-4


def test_wrapping_equals_the_middle_of_a_tiled_texture():
    texture = scene(30, 26)
    middle = upscaler("swift").upscale(np.tile(texture, (3, 3, 1)))[120:240, 104:208]
    assert levels_apart(upscaler("swift").upscale(texture, Treatment(wrap=True)), middle) <= 1


@pytest.mark.parametrize("model", ["swift", "cans"])
def test_tta_is_the_mean_of_eight_turns_whatever_the_tiles(model):
    pixels, results = scene(45, 62).astype(np.float32) / 255, []
    for mirror in (1, -1):
        for turns in range(4):
            result = upscaler(model, 2).upscale(np.rot90(pixels[::mirror], turns))
            results.append(np.rot90(result, -turns)[::mirror])
    assert (
        levels_apart(upscaler(model, 2, tile=32).upscale(pixels, Treatment(tta=True)), np.mean(results, 0))
        < 1e-4
    )


@pytest.mark.parametrize(("model", "precision"), [("photo", "auto"), ("adscpn", "fp32")])
def test_batches_and_threads_give_the_same_pictures(model, precision):
    shared, stack = upscaler(model, 2, precision), np.stack([scene(20, 24, seed) for seed in range(6)])
    alone = np.stack([shared.upscale(pixels) for pixels in stack])
    assert levels_apart(shared.upscale_many(stack), alone) <= 1
    with ThreadPoolExecutor(3) as pool:
        assert levels_apart(np.stack(list(pool.map(shared.upscale, stack))), alone) <= 1


def test_bicubic_and_its_inverse_are_matlabs():
    pixels = scene(48, 72)
    for scale in catalog.SCALES:
        padded = np.pad(pixels, [(2 * scale,) * 2] * 2 + [(0, 0)], "symmetric")
        x = torch.from_numpy(padded).permute(2, 0, 1)[None].double()
        for factor, crop, result in [
            (1 / scale, 2, shrink(pixels, scale)),
            (scale, 2 * scale**2, upscaler("bicubic", scale).upscale(pixels)),
        ]:
            size = [round(side * factor) for side in x.shape[2:]]
            expected = torch.nn.functional.interpolate(x, size, mode="bicubic", antialias=True)
            expected = expected[0, :, crop:-crop, crop:-crop].permute(1, 2, 0).clamp(0, 255).numpy()
            assert levels_apart(result, expected) < 0.501


def test_running_out_of_memory_shrinks_the_tiles_of_that_picture_only():
    shown = []

    class Hungry(Bicubic):
        def run(self, tiles, *arguments):
            shown.append(tiles[0, ..., 0].size)
            if shown[-1] > 9000:
                raise MemoryError
            super().run(tiles, *arguments)

    tiler, pixels = Tiler.of(Hungry(4)), scene(120, 150)
    for _ in range(2):
        shown.clear()
        assert np.array_equal(tiler.upscale(pixels), upscaler("bicubic").upscale(pixels))
        assert shown[0] == 120 * 150


def test_memory_too_small_for_any_tile_is_an_error():
    class Starved(Bicubic):
        def run(self, *arguments):
            raise MemoryError

    with pytest.raises(SrupError, match="too little free memory"):
        Tiler.of(Starved(2)).upscale(scene(100, 100))


@pytest.mark.parametrize("late", [False, True])
def test_a_tile_with_nan_is_redone_in_fp32(late):
    class Overflowing(Bicubic):
        def run(self, *arguments):
            def wait():
                raise NotFinite

            return wait if late else wait()

    pixels = scene(30, 40)
    result = Tiler(lambda work: Bicubic(4) if work is Work.EXACT else Overflowing(4), 24).upscale(pixels)
    assert np.array_equal(result, upscaler("bicubic").upscale(pixels))
    with pytest.raises(SrupError, match="in fp32 too"):
        Tiler.of(Overflowing(4)).upscale(pixels)


@pytest.mark.parametrize("tta", [False, True])
def test_a_band_is_waited_for_only_once_the_next_has_begun(tta):
    events = []

    class Late(Nearest):
        def run(self, *arguments):
            events.append("begin")
            return lambda: events.append("wait") or Nearest.run(self, *arguments)

    pixels = scene(30, 10)
    bands = [band.copy() for band in Tiler.of(Late(2), 10).bands(pixels, Treatment(tta=tta))]
    assert np.array_equal(np.concatenate(bands), pixels.repeat(2, 0).repeat(2, 1))
    assert events == (["begin", "wait"] * 24 if tta else ["begin", "begin", "wait", "begin", "wait", "wait"])


def test_inexact_tiles_are_blended():
    class Drifting(Nearest):
        """Each tile comes out 40 levels brighter than the one before."""

        reach, level = Reach(0, feather=16), 0

        def run(self, tiles, kept, out, survey):
            out[:] = self.level = self.level + 40

    result = Tiler.of(Drifting(2), tile=50).upscale(np.zeros((90, 90, 3), np.uint8)).astype(int)
    assert (result[0, 0, 0], result[-1, -1, 0]) == (40, 160)
    assert max(np.abs(np.diff(result, axis=axis)).max() for axis in (0, 1)) <= 3


@pytest.mark.parametrize(
    ("options", "scale", "cause"),
    [
        ({"model": "nonesuch"}, 4, "no model"),
        ({"device": "gpu"}, 4, "not a device"),
        ({"device": "cuda:99"}, 4, "no device cuda:99"),
        ({"model": "adscpn", "precision": Precision.INT8}, 2, "int8 is for"),
        ({}, 5, "only by 2, 3, 4"),
    ],
)
def test_impossible_requests_are_named(options, scale, cause):
    with pytest.raises(UsageError, match=cause):
        Engine(EngineOptions(**options)).at(scale)
