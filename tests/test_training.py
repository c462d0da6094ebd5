import csv
import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import scene

from upscale_cli import catalog
from upscale_cli.engine.onnx_runner import X86
from upscale_cli.errors import UsageError
from upscale_cli.networks.build import build
from upscale_cli.networks.files import load
from upscale_cli.quality.sets.resize import shrink
from upscale_cli.training import recipes
from upscale_cli.training.data import pool, sources
from upscale_cli.training.data.damage import damaged
from upscale_cli.training.data.drawings import framed
from upscale_cli.training.data.ruin import ruined
from upscale_cli.training.learning.optimizer import Optimizer
from upscale_cli.training.learning.step import Stepper, take_crops
from upscale_cli.training.warm_start import warm_start

TINY = ["-m", "swift", "-s", 2, "--set", "layers=2", "--set", "channels=16", "--device", "cpu"]
TINY += ["--tune", "crop=16", "--tune", "batch=8"]


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "pictures"
    folder.mkdir()
    for seed in range(5):
        Image.fromarray(scene(64, 80, seed)).save(folder / f"{seed}.png")
    return folder


def state_of(run):
    return safetensors.torch.load_file(run / "checkpoint.safetensors")


def log_of(run):
    return list(csv.DictReader((run / "log.csv").read_text().splitlines()))


def test_a_run_learns_and_leaves_weights_that_upscale(srup, data, tmp_path):
    run = tmp_path / "run"
    outcome = srup("train", "--data", data, "--out", run, "--steps", 200, "--json", *TINY)
    log, said = log_of(run), json.loads(outcome.out)
    assert (said["steps"], said["psnr"]) == (200, max(float(row["psnr"]) for row in log))
    assert said["psnr"] > float(log[0]["psnr"]) + 2
    assert float(log[-1]["lr"]) < float(log[5]["lr"]) / 50
    assert Image.open(run / "curves.png").size == (1000, 320)
    header = catalog.read_header(run / "weights.safetensors")
    assert (header.training["pictures"], header.training["recipe"]["optimizer"]) == (4, "soap")
    assert not X86 or abs(header.training["int8_loss"]) < 0.1
    assert srup("upscale", data / "0.png", "-m", run, "-o", tmp_path / "out.png").code == 0
    assert Image.open(tmp_path / "out.png").size == (160, 128)
    assert "already holds a run" in srup("train", "--data", data, "--out", run, *TINY).err


@pytest.mark.parametrize(("network", "recipe"), [("adscpn", "adscpn"), ("cans", "cans"), ("adscpn", "best")])
def test_the_papers_networks_learn(srup, data, tmp_path, network, recipe):
    small = ["--set", "blocks=1", "--set", "channels=16", "--tune", "crop=12", "--tune", "batch=4", "-s", 3]
    srup(
        "train",
        "--data",
        data,
        "--out",
        tmp_path / "run",
        "-m",
        network,
        "--recipe",
        recipe,
        "--steps",
        60,
        *small,
    )
    log = log_of(tmp_path / "run")
    assert float(log[-1]["psnr"]) > float(log[0]["psnr"])


def test_a_budget_in_minutes_ends_with_the_schedule(srup, data, tmp_path):
    assert srup("train", "--data", data, "--out", tmp_path / "run", "--minutes", 0.01, *TINY).code == 0
    assert float(log_of(tmp_path / "run")[-1]["minutes"]) >= 0.01


def test_ctrl_c_then_resume_equals_never_stopping(srup, data, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "REUSE", 1)  # so that the run spans several rounds
    command = ["train", "--data", data, "--steps", 120, "--recipe", "photo", *TINY]
    assert srup(*command, "--out", tmp_path / "whole").code == 0
    step = Stepper.__call__

    def interrupted(self, number, progress):
        if number == 63:
            signal.raise_signal(signal.SIGINT)
        step(self, number, progress)

    monkeypatch.setattr(Stepper, "__call__", interrupted)
    stopped = srup(*command, "--out", tmp_path / "parts")
    assert (stopped.code, state_of(tmp_path / "parts")["count"]) == (130, 64)
    assert "has steps 120" in srup("train", "--out", tmp_path / "parts", "--resume", "--steps", 9).err
    for change in (["--init", "swift"], ["--val", data], ["--tune", "lr=1"], ["--set", "layers=3"]):
        assert srup("train", "--out", tmp_path / "parts", "--resume", *change).code == 2
    assert srup(*command, "--out", tmp_path / "parts", "--resume").code == 0
    torch.testing.assert_close(state_of(tmp_path / "parts"), state_of(tmp_path / "whole"), atol=0, rtol=0)

    (data / "0.png").unlink()
    assert "pictures have changed" in srup("train", "--out", tmp_path / "parts", "--resume").err


def test_a_diverged_run_keeps_its_last_good_weights(srup, data, tmp_path, monkeypatch):
    monkeypatch.setattr(recipes.Recipe, "rate", lambda self, step, progress: 2e-3 if step < 50 else 1e3)
    outcome = srup("train", "--data", data, "--out", tmp_path / "run", "--steps", 100, *TINY)
    assert outcome.code == 1
    assert "diverged" in outcome.err
    assert catalog.read_header(tmp_path / "run/weights.safetensors").training["step"] == 50
    assert state_of(tmp_path / "run")["weights"].abs().max() < 2


def test_init_from_another_scale_keeps_all_but_the_upsampler(srup, data, tmp_path):
    run, frozen = tmp_path / "run", ["--tune", "lr=1e-9", "--tune", "crop=12", "--steps", 1]
    donor = catalog.find("adscpn").files[4]
    assert srup("train", "--data", data, "--out", run, "--init", donor, "-s", 3, *frozen).code == 0
    tuned = load(run / "weights.safetensors")
    assert (tuned.name, tuned.scale) == ("adscpn", 3)
    torch.testing.assert_close(tuned.blocks.state_dict(), load(donor).blocks.state_dict())
    wrong = srup("train", "--data", data, "--out", tmp_path / "wrong", "--init", donor, "-m", "cans", *frozen)
    assert "do not fit" in wrong.err


@pytest.mark.parametrize("scale", [2, 3, 8])
def test_a_chain_from_another_scale_starts_nearly_trained(scale):
    network, donor = build("swift", scale, {}), catalog.find("swift").files
    warm_start(network, donor[4])
    x = torch.from_numpy(shrink(scene(192, 192), scale)).permute(2, 0, 1)[None] / 255
    trained = load(donor[scale]).detail(x)
    assert (network.detail(x) - trained).square().mean() < 0.15 * trained.square().mean()


def test_every_bad_file_is_named_before_training(srup, data, tmp_path):
    data.rename(truths := tmp_path / "HR")
    (inputs := tmp_path / "LR").mkdir()
    Image.fromarray(scene(20, 20)).save(truths / "tiny.png")
    Image.fromarray(scene(10, 10)).save(inputs / "tiny.png")
    for number, size in [(0, (32, 40)), (1, (32, 40)), (2, (31, 45)), (3, (32, 40))]:
        Image.fromarray(scene(*size)).save(inputs / f"{number}.png")
    (truths / "3.png").write_bytes((truths / "3.png").read_bytes()[:300])
    outcome = srup("train", "--data", tmp_path, "--out", tmp_path / "run", *TINY)
    assert outcome.code == 1
    assert [name for name in ("0", "1", "2", "3", "4", "tiny") if f"{name}.png" in outcome.err] == [
        "2",
        "3",
        "4",
        "tiny",
    ]
    assert not (tmp_path / "run").exists()


def test_pictures_in_subfolders_are_pointed_to(srup, data, tmp_path):
    assert f"name each, as {data}" in srup("train", "--data", tmp_path, "--out", tmp_path / "run", *TINY).err


def test_grey_alpha_and_deep_files_are_read_as_they_look(tmp_path):
    picture = scene(40, 40)
    Image.fromarray(picture[..., 0]).save(tmp_path / "a_grey.png")
    Image.fromarray(np.dstack([picture, np.zeros((40, 40), np.uint8)])).save(tmp_path / "b_clear.png")
    cv2.imwrite(str(tmp_path / "c_deep.png"), picture[..., ::-1].astype(np.uint16) * 257)
    with ThreadPoolExecutor() as workers:
        grey, clear, deep = (source.pixels()[1] for source in sources.check([tmp_path], 2, 32, workers))
    assert np.array_equal(grey, picture[..., :1].repeat(3, 2))
    assert (clear == 255).all()
    assert np.array_equal(deep, picture)


def test_memory_is_bounded_and_rounds_cover_a_larger_set(tmp_path, monkeypatch):
    for level in range(40):
        Image.new("RGB", (32, 32), (level,) * 3).save(tmp_path / f"{level}.png")
    monkeypatch.setattr(sources, "CACHE_BYTES", 5 * 3072 + 1)
    monkeypatch.setattr(pool, "POOL_BYTES", 10 * 3072)
    with ThreadPoolExecutor() as workers:
        found = sources.check([tmp_path], 2, 16, workers)
        rounds = list(map(pool.Pool(found, 2, recipes.Recipe(crop=8, drawings=0), workers).round, range(30)))
    assert sum(source.cached is not None for source in found) == 5
    assert {each.sharp.nbytes for each in rounds} == {10 * 3072}
    assert {level for each in rounds for level in each.sharp[:, 0, 0, 0]} == set(range(40))


def test_crops_do_not_neglect_a_pictures_corners(data):
    with ThreadPoolExecutor() as workers:
        tiles = pool.Pool(sources.check([data], 2, 24, workers), 2, recipes.Recipe(crop=12), workers)
        crops = tiles.round(0).crops.reshape(-1, 4)
    seen = np.zeros((32, 40))
    for _, top, left, _ in crops:
        seen[top : top + 12, left : left + 12] += 1
    assert seen.sum() == len(crops) * 12**2
    assert seen.min() > seen.max() / 12  # evenly spread crops give 1 / 144


@given(st.integers(0, 2**32), st.sampled_from(catalog.SCALES))
def test_a_frame_changes_only_the_edges_of_a_copy(seed, scale):
    sharp, reach = np.full((60, 70, 3), 128, np.uint8), 3 * scale
    result = framed(sharp, scale, np.random.default_rng(seed))
    assert (result != 128).any() and (result[reach:-reach, reach:-reach] == 128).all()
    assert (sharp == 128).all()


@given(st.integers(0, 7), st.integers(0, 6), st.integers(0, 6), st.sampled_from(catalog.SCALES))
def test_crops_of_input_and_truth_stay_aligned(turn, top, left, scale):
    small = torch.from_numpy(scene(10, 10))[None]
    sharp, crop = (
        small.repeat_interleave(scale, 1).repeat_interleave(scale, 2),
        torch.tensor([[0, top, left, turn]]),
    )
    taken = take_crops(small, crop, 4, 1)
    assert torch.equal(take_crops(sharp, crop, 4, scale)[..., ::scale, ::scale], taken)
    assert torch.equal(
        (taken * 255).round().flatten().sort()[0],
        small[0, top : top + 4, left : left + 4].flatten().sort()[0],
    )


@pytest.mark.parametrize("damage", [damaged, ruined])
@pytest.mark.parametrize("scale", [2, 3, 4])
def test_damage_neither_shifts_nor_tints(scale, damage):
    sharp, rng = scene(144, 144), np.random.default_rng(0)
    clean, inputs = (
        shrink(sharp, scale).astype(float),
        np.stack([damage(sharp, scale, rng) for _ in range(150)]),
    )
    error = inputs.mean(0) - clean
    assert np.abs(inputs - clean).mean() > 1.5
    assert np.abs(error.mean((0, 1))).max() < 0.5
    for slope in np.gradient(clean, axis=(0, 1)):
        assert abs((error * slope).sum() / (slope**2).sum()) < 0.03  # the shift in pixels


def test_adam_is_torchs_and_soap_is_faster_on_an_ill_conditioned_fit():
    def residual(kind):
        torch.manual_seed(0)
        x = torch.randn(256, 24) @ (torch.randn(24, 24) * torch.logspace(0, -2, 24)[:, None])
        y, layer = x @ torch.randn(24, 6) / 5, torch.nn.Linear(24, 6)
        recipe = recipes.Recipe("soap" if kind == "soap" else "adam", weight_decay=0, clip=0)
        ours, theirs = Optimizer(layer, recipe), torch.optim.Adam(layer.parameters(), 5e-3)
        ours.rate.fill_(5e-3)
        for step in range(1, 401):
            layer.zero_grad()
            loss = (layer(x) - y).square().mean()
            if kind == "torch":
                loss.backward()
                theirs.step()
            else:
                ours.descend(loss)
                ours.renew_bases(step)
        return loss.item()

    assert residual("adam") == pytest.approx(residual("torch"), rel=0.01)
    assert residual("soap") < residual("adam") / 2


def test_the_papers_recipes():
    adscpn, plus, cans = (recipes.find(name, "adscpn", {}) for name in ("adscpn", "adscpn-plus", "cans"))
    assert (adscpn.loss, adscpn.optimizer, adscpn.batch) == ("l1", "adam", 16)
    assert [adscpn.rate(0, progress) for progress in (0, 0.3, 0.5, 1)] == [5e-4, 2.5e-4, 1.25e-4, 5e-4 / 16]
    assert plus == replace(adscpn, patch=192)
    assert (cans.loss, cans.optimizer, cans.batch, cans.rate(0, 0.9)) == ("mse", "adam", 32, 3e-4)


def test_a_recipe_file_changes_its_base(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('base = "adscpn-plus"\r\nlr = 1e-3\r\ncrop = 24\r\n', "utf-8-sig")
    recipe = recipes.find(str(path), "swift", {"batch": 2})
    assert (recipe.optimizer, recipe.lr, recipe.input_side(4), recipe.batch) == ("adam", 1e-3, 24, 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("rate = 1", "unknown key 'rate'"),
        ("batch = 8.5", "batch should be a valid integer, not 8.5"),
        ("lr = -1", "lr should be greater than"),
        ("lr = nan", "lr should be"),
        ("lr = 0,001", "not a TOML file"),
        ('base = "edsr"', "base must be"),
    ],
)
def test_a_wrong_recipe_is_named(tmp_path, text, cause):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(UsageError, match=cause):
        recipes.find(str(tmp_path / "mine.toml"), "swift", {})


def test_two_processes_under_torchrun_train_as_one_does(srup, data, tmp_path, monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX512_CORE")  # fp32, so that the two can be compared closely
    command = ["train", "--data", data, "--steps", 20, "--tune", "optimizer=adam", *TINY]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    launch += [f"--master-port={port}", "-m", "upscale_cli", *map(str, command), "--out", tmp_path / "two"]
    done = subprocess.run(
        launch, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, capture_output=True, text=True
    )
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 1), done.stderr
    srup(*command, "--out", tmp_path / "one")
    one, two = (state_of(tmp_path / name)["mean"] for name in ("one", "two"))
    assert (one - two).norm() < 0.02 * one.norm()
