from functools import cache

import numpy as np
import pytest
import torch
from PIL import Image
from samples import levels_apart, lively, scene

from upscale_cli.catalog import NETWORKS, find
from upscale_cli.engine import captured, torch_runners
from upscale_cli.engine.loader import Engine
from upscale_cli.engine.tiler import Tiler
from upscale_cli.networks.stored import read_forms
from upscale_cli.options import EngineOptions, Precision, Treatment
from upscale_cli.quality.scores.metrics import psnr
from upscale_cli.quality.sets.resize import shrink

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
# Each new shape costs cuDNN a search for every layer, so the tests share these.
SIZE = 120, 168
TOLD = Treatment(denoise=0.3, sharpen=0.4)


@cache
def graph(model):
    return read_forms(find(model).files[4]).graph


def half(model):
    return torch_runners.TorchGraphRunner(graph(model), "cuda:0", "fp16")


def on_cpu(model):
    return Tiler.of(torch_runners.TorchGraphRunner(graph(model), "cpu", "fp32"))


@pytest.mark.parametrize("model", NETWORKS)
def test_fp16_is_automatic_and_scores_as_the_cpu_does(model):
    truth, tiler = scene(4 * SIZE[0], 4 * SIZE[1]), Engine(EngineOptions(model)).at(4)
    assert (tiler.device, tiler.precision) == ("cuda:0", "fp16")
    results = [each.upscale(shrink(truth, 4), TOLD) for each in (tiler, on_cpu(model))]
    assert levels_apart(*results) <= 2
    assert psnr(results[0], truth, 4) == pytest.approx(psnr(results[1], truth, 4), abs=0.02)


@pytest.mark.parametrize(
    ("dtype", "size"), [(np.uint16, (37, 53)), (np.float32, (37, 53)), (np.uint16, (1, 1))]
)
def test_deep_pictures_get_all_of_fp32_and_the_hosts_flags_stay(dtype, size):
    white, before = 1 if dtype is np.float32 else 65535, torch.backends.cudnn.allow_tf32
    pixels, tiler = (scene(*size) / 255 * white).astype(dtype), Engine(EngineOptions("photo", "cuda")).at(4)
    assert tiler.precision_for(dtype) == "fp32"
    assert levels_apart(tiler.upscale(pixels, TOLD), on_cpu("photo").upscale(pixels, TOLD)) <= white * 3e-5
    assert torch.backends.cudnn.allow_tf32 == before


def test_bands_that_come_back_during_the_next_are_whole():
    pixels, runner = scene(600, 200), half("swift")
    for treatment, tile in [(Treatment(), 200), (Treatment(), 100), (Treatment(tta=True), 200)]:
        bands = [band.copy() for band in Tiler.of(runner, tile).bands(pixels, treatment)]
        assert len(bands) >= 3
        assert levels_apart(np.concatenate(bands), on_cpu("swift").upscale(pixels, treatment)) <= 1


@pytest.mark.parametrize("model", ["photo", "adscpn"])
def test_a_captured_graph_follows_each_picture_and_its_statistics(model):
    tilers = Tiler.of(runner := half(model)), Tiler.of(eager := half(model))
    eager.captured.on = False
    for seed in range(captured.AFTER + 3):
        pixels, treatment = scene(*SIZE, seed) // (1 + seed % 2), Treatment(denoise=seed / 8)
        assert levels_apart(*(tiler.upscale(pixels, treatment) for tiler in tilers)) <= 1
    assert len(runner.captured.graphs) == 1 + runner.surveys


def test_running_out_of_memory_shrinks_the_tiles():
    pixels, tiler = scene(900, 1200), Engine(EngineOptions("swift", "cuda", Precision.FP16)).at(4)
    expected = tiler.upscale(pixels)
    torch.cuda.empty_cache()
    failures = torch.cuda.memory_stats()["num_ooms"]
    room = torch.cuda.memory_reserved() + 150 * 2**20
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        assert levels_apart(tiler.upscale(pixels), expected) <= 1
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failures


def test_an_overflow_in_fp16_is_redone_in_fp32():
    network, pixels = lively("swift", 2, layers=1), scene(40, 40)
    network.body[0].bias.fill_(1e5)
    network.tail.weight *= 1e-6
    exact = Tiler.of(torch_runners.TorchGraphRunner(network.graph(), "cpu", "fp32")).upscale(pixels)
    assert levels_apart(Engine.of(network, EngineOptions(device="cuda")).at(2).upscale(pixels), exact) <= 1


@pytest.mark.parametrize("model", ["photo", "adscpn"])
def test_a_long_job_changes_to_triton_and_the_pixels_stay(model, monkeypatch):
    monkeypatch.setattr(torch_runners, "TRITON_AFTER", 1.5 * SIZE[0] * SIZE[1])
    tiler, reference = Tiler.of(runner := half(model)), Tiler.of(eager := half(model))
    eager._until_triton, first = np.inf, runner.program
    for seed in range(captured.AFTER + 3):
        assert (runner.program is first) == (seed < 2)
        assert levels_apart(tiler.upscale(scene(*SIZE, seed)), reference.upscale(scene(*SIZE, seed))) <= 2


def test_training_in_a_cuda_graph_learns_and_repeats_the_cpu(srup, tmp_path):
    for seed in range(4):
        Image.fromarray(scene(128, 128, seed)).save(tmp_path / f"{seed}.png")
    logs = []
    for device in ("cuda", "cpu"):
        run = tmp_path / device
        small = ["--set", "layers=2", "--tune", "crop=16", "--steps", 150]
        assert srup("train", "--data", tmp_path, "--out", run, "--device", device, *small).code == 0
        logs.append(np.genfromtxt(run / "log.csv", delimiter=",", names=True)["psnr"])
    assert logs[0][-1] > logs[0][0] + 1
    assert logs[0][-1] == pytest.approx(logs[1][-1], abs=0.2)
