"""Training `photo`: its levels, its truths and its perceptual stage."""

import csv

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import scene

from upscale_cli import catalog
from upscale_cli.networks.build import build
from upscale_cli.networks.files import load
from upscale_cli.quality.sets.resize import shrink
from upscale_cli.training import loop, recipes
from upscale_cli.training.data.levels import CLEAN_SOFTNESS, labelled
from upscale_cli.training.data.pool import crisped, cut
from upscale_cli.training.learning.objective import Objective, grid_loss
from upscale_cli.training.warm_start import warm_start

TINY = ["-m", "photo", "-s", 2, "--set", "layers=1", "--set", "channels=8", "--device", "cpu"]
TINY += ["--tune", "crop=16", "--tune", "batch=2"]


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKS", 3)
    monkeypatch.setattr(loop, "add_int8", lambda *arguments: None)
    (folder := tmp_path / "pictures").mkdir()
    for seed in range(3):
        Image.fromarray(scene(40, 48, seed)).save(folder / f"{seed}.png")
    return folder


def test_noise_and_blur_each_raise_their_own_level():
    sharp, rng = scene(192, 192), np.random.default_rng(0)
    clean = shrink(sharp, 2)
    noisy = [(clean + rng.normal(0, sigma, clean.shape)).round().clip(0, 255) for sigma in (3, 12)]
    blurred = [cv2.GaussianBlur(clean, (0, 0), sigma) for sigma in (0.6, 1.2)]
    none, grainy, snowy, soft, softer = (
        labelled(small.astype(np.uint8), sharp, 2, rng)[0][:2] for small in (clean, *noisy, *blurred)
    )
    assert none == pytest.approx([0, CLEAN_SOFTNESS])
    assert 0.3 < grainy[0] < snowy[0] - 0.3 and snowy[1] == pytest.approx(CLEAN_SOFTNESS, abs=0.06)
    assert CLEAN_SOFTNESS + 0.1 < soft[1] < softer[1] - 0.1 and softer[0] < grainy[0]


def test_crisp_truths_have_steeper_edges_and_no_halo():
    edge = cv2.GaussianBlur(np.repeat(np.uint8([60, 180]), 20)[None, :, None].repeat(8, 0), (0, 0), 1.2)
    result = crisped(edge, 1, 4)
    assert (result.min(), result.max()) == (60, 180)
    assert np.diff(result[0].astype(int)).max() > 1.2 * np.diff(edge[0].astype(int)).max()


@given(st.integers(0, 2**32), st.sampled_from(catalog.SCALES), st.integers(8, 14), st.integers(0, 40))
def test_every_cut_holds_a_crop_and_its_truth(seed, scale, crop, spare):
    recipe = recipes.find("photo", "photo", {"crop": crop, "cartoons": 0.4, "variety": 0.7, "severe": 0.9})
    picture = scene(crop * scale + spare, crop * scale + 7)
    small, sharp = cut((None, picture), 16, scale, recipe, np.random.default_rng(seed))
    assert all(crop <= side <= 16 for side in small.shape[:2]) and small.dtype == sharp.dtype == np.uint8
    assert sharp.shape == (len(small) * scale, small.shape[1] * scale, 3)


def test_the_grid_loss_sees_a_mesh_and_not_an_offset():
    offset = torch.full((1, 3, 64, 64), 0.1)
    mesh = offset * torch.tensor([1.0, 0, -1, 0]).repeat(16)
    assert (grid_loss(offset, 4), grid_loss(mesh, 4)) == pytest.approx((0, 0.05), abs=1e-6)


def test_each_objective_keeps_its_own_checkpoint(vgg):
    log, row = [{"psnr": 30, "distance": 0.2}], {"psnr": 29, "distance": 0.1}
    both = [Objective(recipes.Recipe(lpips=weight), 4, torch.device("cpu")) for weight in (0, 1)]
    assert [each.keeps(row, log) for each in both] == [False, True]
    assert [each.keeps(log[0], [row]) for each in both] == [True, False]


def test_a_perceptual_run_keeps_its_least_distance_whatever_the_psnr(srup, vgg, data, tmp_path):
    run, sharpened = tmp_path / "run", ["--tune", "crisp=4", "--tune", "lr=2e-3", "--tune", "fourier=0.3"]
    done = srup(
        "train", "--data", data, "--steps", 12, "--recipe", "perceptual", *TINY, *sharpened, "-o", run
    )
    assert done.code == 0
    best = min(
        csv.DictReader((run / "log.csv").read_text().splitlines()), key=lambda row: float(row["distance"])
    )
    assert catalog.read_header(run / "weights.safetensors").training["step"] == int(best["step"]) > 0


def test_a_plain_chain_starts_photo_where_it_was():
    chain, network = catalog.find("swift").files[2], build("photo", 2, {"layers": 12})
    warm_start(network, chain)
    x = torch.from_numpy(scene(24, 28)).permute(2, 0, 1)[None] / 255
    torch.testing.assert_close(network(x), load(chain)(x))
