import numpy as np
import pytest
import torch
from PIL import Image
from samples import levels_apart, scene

from upscale_cli.catalog import NETWORKS, find
from upscale_cli.engine import torch_runners
from upscale_cli.engine.loader import Engine
from upscale_cli.engine.tiler import Tiler
from upscale_cli.networks.files import load
from upscale_cli.options import EngineOptions, Precision
from upscale_cli.quality.scores.metrics import psnr
from upscale_cli.quality.sets.resize import shrink

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def on_gpu(model, **options):
    return Engine(EngineOptions(model, "cuda", **options)).at(4)


@pytest.mark.parametrize("model", NETWORKS)
def test_fp16_scores_as_fp32_does(model):
    truth = scene(800, 1000)
    half, full = on_gpu(model), on_gpu(model, precision=Precision.FP32)
    assert half.precision == "fp16"
    scores = [psnr(upscaler.upscale(shrink(truth, 4)), truth, 4) for upscaler in (half, full)]
    assert scores[0] == pytest.approx(scores[1], abs=0.02)


@pytest.mark.parametrize("model", NETWORKS)
def test_tile_size_does_not_show(model):
    results = [on_gpu(model, precision=Precision.FP32, tile=t).upscale(scene(250, 330)) for t in (96, 480)]
    assert levels_apart(*results) <= (2 if model == "adscpn" else 1)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("size", [(1, 1), (37, 53)])
def test_the_gpu_agrees_with_the_cpu(dtype, size):
    white = 1 if dtype is np.float32 else np.iinfo(dtype).max
    pixels = (scene(*size) / 255 * white).astype(dtype)
    on_cpu = Engine(EngineOptions("photo", "cpu", Precision.FP32)).at(4).upscale(pixels)
    assert levels_apart(on_gpu("photo").upscale(pixels), on_cpu) <= white / 255


def test_running_out_of_memory_shrinks_the_tiles():
    pixels = scene(900, 1200)
    expected, upscaler = on_gpu("photo").upscale(pixels), on_gpu("photo")
    torch.cuda.empty_cache()
    failures = torch.cuda.memory_stats()["num_ooms"]
    room = torch.cuda.memory_reserved() + 150 * 2**20
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        assert levels_apart(upscaler.upscale(pixels), expected) <= 1
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failures


@pytest.mark.parametrize("model", ["photo", "adscpn", "cans"])
def test_a_long_job_changes_to_triton_and_the_pixels_stay(model, monkeypatch):
    pixels = scene(145, 167)
    monkeypatch.setattr(torch_runners, "TRITON_AFTER", 1.5 * 145 * 167)
    runner = torch_runners.NetworkRunner(load(find(model).files[4]), torch.device("cuda", 0), "fp16")
    upscaler, first = Tiler(runner, lambda: pytest.fail("NaN in fp16")), runner.folded
    before = upscaler.upscale(pixels)
    assert runner.folded is first
    assert levels_apart(upscaler.upscale(pixels), before) <= 1
    assert runner.folded is not first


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
