import base64
import csv
import io
import json
import re
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

from upscale_cli.networks.build import build
from upscale_cli.networks.files import save
from upscale_cli.quality.scores.metrics import psnr, ssim
from upscale_cli.quality.sets.resize import shrink

PICTURES = {"a.png": data.astronaut()[60:157, 180:270], "b.png": data.coffee()[100:172, 200:320]}


def put(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, "PNG")


def blocks(pixels, scale):
    return pixels.repeat(scale, 0).repeat(scale, 1)


def cropped(pixels, scale):
    return pixels[: len(pixels) // scale * scale, : pixels.shape[1] // scale * scale]


@pytest.fixture
def folder(tmp_path):
    for name, pixels in PICTURES.items():
        put(tmp_path / "Set14" / "HR" / name, pixels)
    return tmp_path / "Set14"


@pytest.fixture
def scores(srup):
    def run(*arguments):
        outcome = srup("eval", "--json", *arguments)
        assert outcome.code == 0, outcome.err
        return [json.loads(line) for line in outcome.out.splitlines()]

    return run


@pytest.fixture
def weights(tmp_path):
    torch.manual_seed(0)
    save(build("swift", 2, {"channels": 8, "layers": 1}), tmp_path / "tiny.safetensors", {})
    return tmp_path / "tiny.safetensors"


@pytest.mark.parametrize("scale", [2, 3, 4, 8])
def test_the_protocol(scores, folder, scale):
    [row] = scores("--dataset", folder, "-m", "nearest", "-s", scale)
    truths = [cropped(pixels, scale) for pixels in PICTURES.values()]
    for name, metric in {"psnr": psnr, "ssim": ssim}.items():
        each = [metric(blocks(shrink(truth, scale), scale), truth, scale) for truth in truths]
        assert row[name] == pytest.approx(np.mean(each))
    assert row.items() >= {"dataset": "Set14", "scale": scale, "pictures": 2, "params": 0, "macs": 0}.items()


def test_a_row_for_each_set_scale_and_model(scores, folder, weights, tmp_path):
    put(tmp_path / "other" / "a.png", PICTURES["a.png"])
    rows = scores("-d", folder, "-d", tmp_path / "other", "-m", "bicubic", "-m", weights, "-s", 2, "-s", 3)
    cases = [(2, "bicubic"), (2, str(weights)), (3, "bicubic")]
    assert [(r["dataset"], r["scale"], r["model"]) for r in rows] == [
        (name, *case) for name in ("Set14", "other") for case in cases
    ]
    kernels = 9 * (3 * 8 + 8 * 8 + 8 * 12)
    assert (rows[1]["params"], rows[1]["macs"]) == (kernels + 8 + 8 + 12, kernels * 1280 * 720)


def test_a_file_runs_at_its_own_scale_and_is_counted_anew_when_it_changes(scores, folder, weights):
    for channels in (8, 16, 8):
        network = build("cans", 3, {"channels": channels, "deep": False, "dense": False})
        save(network, weights, {})
        [row] = scores("-d", folder, "-m", weights)
        assert (row["scale"], row["params"]) == (3, sum(p.numel() for p in network.parameters()))


def test_per_picture_rows_average_to_the_set(scores, folder):
    rows = scores("-d", folder, "-m", "bicubic", "--per-picture", "--metrics", "mse", "--time")
    assert [row["picture"] for row in rows] == list(PICTURES)
    assert np.mean([row["psnr"] for row in rows]) == pytest.approx(
        scores("-d", folder, "-m", "bicubic")[0]["psnr"]
    )
    assert rows[0]["psnr"] == pytest.approx(10 * np.log10(255**2 / rows[0]["mse"]))
    assert "seconds" in rows[0]


@pytest.mark.parametrize(
    ("where", "enlarged", "kind"), [("LR", 1, "paired"), ("LR", 4, "equal-size"), ("in", 1, "paired")]
)
def test_given_inputs_are_the_ones_scored(scores, tmp_path, where, enlarged, kind):
    put(tmp_path / "HR" / "a.png", np.full((40, 48, 3), 100, np.uint8))
    put(tmp_path / where / "a.png", np.full((10 * enlarged, 12 * enlarged, 3), 110, np.uint8))
    [row] = scores(
        "-d", tmp_path, "-m", "bicubic", *(["--inputs", tmp_path / where] if where == "in" else [])
    )
    assert (row["inputs"], row["psnr"]) == (kind, pytest.approx(20 * np.log10(255 / (10 * 219 / 255))))


def test_grey_deep_and_opaque_pictures_score_as_rgb(scores, tmp_path):
    grey = data.camera()[100:148, 200:248]
    forms = [grey, grey.astype(np.uint16) * 257, np.dstack([grey] * 3), np.dstack([grey] * 3 + [grey | 255])]
    for index, pixels in enumerate(forms):
        put(tmp_path / f"{index}.png", pixels)
    assert len({row["psnr"] for row in scores("-d", tmp_path, "-m", "bicubic", "--per-picture")}) == 1


def test_jpeg_damages_only_the_input(scores, folder):
    row = scores("-d", folder, "-m", "nearest", "--jpeg", 30, "--per-picture")[1]
    Image.fromarray(shrink(PICTURES["b.png"], 4)).save(file := io.BytesIO(), "JPEG", quality=30)
    expected = psnr(blocks(np.array(Image.open(file)), 4), PICTURES["b.png"], 4)
    assert (row["jpeg"], row["psnr"]) == (30, pytest.approx(expected))


def test_published_figures_are_marked(scores, folder):
    ours, *theirs = scores("-d", folder, "-m", "bicubic", "--published")
    assert (ours["published"], {row["published"] for row in theirs}) == (False, {True})
    [adscpn] = [row for row in theirs if row["model"] == "ADSCPN"]
    assert (adscpn["psnr"], adscpn["ssim"], adscpn["source"]) == (28.50, 0.7793, "published, ADSCPN table 5")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


def test_the_report_holds_everything_it_shows(srup, scores, folder, tmp_path):
    arguments = ["-d", folder, "-m", "bicubic", "-m", "nearest", "--report", tmp_path / "out" / "r"]
    rows = scores(*arguments)
    page = Page((tmp_path / "out" / "r" / "index.html").read_text("utf-8"))
    assert {f"{row['psnr']:.2f}" for row in rows} <= set(page.texts)
    assert [tag for tag, _ in page.tags].count("svg") == 3
    assert [tag for tag, _ in page.tags].count("circle") == 6
    links = [value for _, found in page.tags for key, value in found.items() if key in ("src", "href")]
    crops = [np.array(Image.open(io.BytesIO(base64.b64decode(link.split(";base64,")[1])))) for link in links]
    assert len(crops) == 8  # original, input and two models, for two pictures
    assert any(np.array_equal(crops[4], PICTURES["b.png"][:, left : left + 72]) for left in range(49))
    assert np.array_equal(crops[5], crops[7])
    assert "already exists" in srup("eval", *arguments).err
    assert srup("eval", *arguments, "--overwrite").code == 0


def test_names_stay_text(srup, tmp_path):
    name = '=1+1,"<b>|*\x1b[31m\n.png'
    put(tmp_path / "<i>set" / name, PICTURES["a.png"])
    arguments = ["eval", "-d", tmp_path / "<i>set", "-m", "bicubic", "--per-picture"]
    [row] = csv.DictReader(io.StringIO(srup(*arguments, "--csv").out))
    assert row["picture"] == "'=1+1,\"<b>|*\\x1b[31m\\n.png"
    assert 20 < float(row["psnr"]) < 40
    lines = srup(*arguments, "--markdown").out.splitlines()
    assert len(lines) == 3
    assert len({len(re.findall(r"(?<!\\)\|", line)) for line in lines}) == 1
    assert r"\<b\>\|\*" in lines[2]
    assert "\x1b" not in srup(*arguments, "--report", tmp_path).out
    page = Page((tmp_path / "index.html").read_text("utf-8"))
    assert not {"b", "i"} & {tag for tag, _ in page.tags}
    assert name in page.texts


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-d", "Set6"], "neither a folder"),
        (["-d", "manga109"], "give its folder"),
        (["-s", 5], "bicubic enlarges only by 2, 3, 4, 8"),
        (["-s", 4, "-s", 5], "none of these models enlarges by 5"),
        (["--metrics", "qnr"], "pansharpening"),
        (["--metrics", "fid"], "unknown metric"),
        (["--metrics", "ms-ssim"], "a.png: 88x96 is too small"),
        (["--csv", "--json"], "choose one"),
        (["--published", "--jpeg", 50], "clean inputs"),
    ],
)
def test_bad_requests_get_one_line(srup, folder, tmp_path, arguments, cause):
    outcome = srup("eval", "-d", folder, "-m", "bicubic", "--report", tmp_path / "report", *arguments)
    assert outcome.code and not outcome.out and not (tmp_path / "report").exists()
    assert cause in outcome.err and outcome.err.count("\n") == 1


def test_a_bad_picture_fails_the_run_by_name(srup, folder):
    for name, pixels in PICTURES.items():
        put(folder / "LR" / name, pixels[::2, ::2])
    assert "a.png is 45x49, but scale 4 needs 22x24" in srup("eval", "-d", folder, "-m", "bicubic").err
    (folder / "HR" / "b.png").write_bytes((folder / "HR" / "b.png").read_bytes()[:2000])
    outcome = srup("eval", "-d", folder / "HR", "-m", "bicubic")
    assert (outcome.code, outcome.out) == (1, "")
    assert "b.png" in outcome.err


def test_a_chain_is_scored_and_counted_without_torch(folder, weights):
    code = "from sys import *; from upscale_cli.cli.app import run; exit(run(argv[1:]) or 'torch' in modules)"
    arguments = ["eval", "-d", folder, "-m", weights, "--device", "cpu", "--precision", "fp32"]
    assert subprocess.run([sys.executable, "-c", code, *arguments]).returncode == 0


def test_save_keeps_the_pictures_that_were_scored(srup, tmp_path):
    (folder := tmp_path / "set").mkdir()
    for index, name in enumerate(["a.png", "a.bmp", "b.png"]):
        Image.fromarray(data.astronaut()[90 * index :, 200:][:48, :48]).save(folder / name)
    command = ["eval", "-d", folder, "-m", "bicubic", "-s", 2, "--per-picture", "--json"]
    command += ["--save", tmp_path / "kept"]
    rows = [json.loads(line) for line in srup(*command).out.splitlines()]
    names = {"a.png": "a.png.png", "a.bmp": "a.bmp.png", "b.png": "b.png"}
    assert len(rows) == 3
    for row in rows:
        kept = np.array(Image.open(tmp_path / "kept/set/bicubic_x2" / names[row["picture"]]))
        assert psnr(kept, np.array(Image.open(folder / row["picture"])), 2) == row["psnr"]
    assert "--overwrite" in srup(*command).err
    assert srup(*command, "--overwrite").code == 0
