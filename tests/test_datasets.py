"""Folder layouts, and downloads from a mirror on the loopback interface."""

import csv
import errno
import hashlib
import io
import json
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image
from skimage import data

from upscale_cli.errors import SrupError
from upscale_cli.quality.sets import standard
from upscale_cli.quality.sets.layouts import find_pairs

LAYOUTS = {
    "plain": ("a.png notes.txt .hidden.png", "a.png", None),
    "HR alone": ("HR/a.png", "HR/a.png", None),
    "same names": ("HR/a.png LR/a.jpg", "HR/a.png", "LR/a.jpg"),
    "BasicSR": ("HR/a.png LR_bicubic/X2/ax2.png LR_bicubic/X4/ax4.png", "HR/a.png", "LR_bicubic/X4/ax4.png"),
    "BasicSR, mod 12": (
        "GTmod12/a.png LRbicx2/a.png LRbicx4/a.png original/a.png",
        "GTmod12/a.png",
        "LRbicx4/a.png",
    ),
    "bicubic of another scale": ("HR/a.png LR_bicubic/X2/ax2.png", "HR/a.png", None),
    "DIV2K": (
        "DIV2K_valid_HR/0801.png DIV2K_valid_LR_bicubic/X4/0801x4.png DIV2K_valid_LR_unknown/X4/0801x4.png",
        "DIV2K_valid_HR/0801.png",
        "DIV2K_valid_LR_bicubic/X4/0801x4.png",
    ),
    "DIV2KRK": (
        "gt/im_1_gt.png gt_k_x4/k.mat lr_x2/im_1.png lr_x4/im_1.png",
        "gt/im_1_gt.png",
        "lr_x4/im_1.png",
    ),
    "RealSR": ("2/C_1_HR.png 2/C_1_LR2.png 4/C_1_HR.png 4/C_1_LR4.png", "4/C_1_HR.png", "4/C_1_LR4.png"),
    "DRealSR": (
        "Test_x4/test_HR/C_10_x4.png Test_x4/test_LR/C_10_x1.png",
        "Test_x4/test_HR/C_10_x4.png",
        "Test_x4/test_LR/C_10_x1.png",
    ),
    "NTIRE 2019": ("ValidationGT/c.png ValidationLR/c.png", "ValidationGT/c.png", "ValidationLR/c.png"),
    "SelfExSR": ("img_001_SRF_2_HR.png img_001_SRF_2_LR.png", "img_001_SRF_2_HR.png", None),
    "a name that looks tagged": ("HR/box4.png LR/box4x4.png LR/box2x4.png", "HR/box4.png", "LR/box4x4.png"),
}


def lay_out(folder, names):
    for name in names.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(("names", "truth", "small"), LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(tmp_path, names, truth, small):
    lay_out(tmp_path, names)
    [pair] = find_pairs(tmp_path, 4)
    assert (pair.truth, pair.small) == (tmp_path / truth, small and tmp_path / small)


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("notes.txt", "holds no pictures"),
        ("HR/a.png HR/b.png LR/a.png", "b.png has no matching inputs"),
        ("HR/a.png LR/a.png LR/a.jpg", "a.png has 2 matching inputs"),
        ("gt/a.png lr_x2/a.png", "no inputs for scale 4"),
        ("a_HR.png a_LR2.png", "no matching inputs for scale 4"),
        ("train_HR/a.png valid_HR/b.png", "both train_HR and valid_HR"),
        ("HR/a.png LR_mild/a.png LR_wild/a.png", "choose with --inputs"),
    ],
)
def test_a_doubtful_layout_is_refused(tmp_path, names, cause):
    lay_out(tmp_path, names)
    with pytest.raises(SrupError, match=cause):
        find_pairs(tmp_path, 4)


def test_every_unmatched_file_can_be_listed(tmp_path):
    lay_out(tmp_path, "HR/a.png HR/b.png HR/c.png LR/a.png LR/d.png")
    unmatched = []
    assert [pair.truth.name for pair in find_pairs(tmp_path, 4, unmatched=unmatched)] == ["a.png"]
    assert [Path(message.split(" has no ")[0]).name for message in unmatched] == ["b.png", "c.png", "d.png"]


def test_the_manifest_pins_every_picture_of_every_set():
    counts = {"Set5": 5, "Set14": 14, "B100": 100, "Urban100": 100}
    for name, count in counts.items():
        for scale in (2, 3, 4, 8):
            files = standard.files(name, scale, None)
            assert len({file.sha256 for file in files}) == count
            assert all(f"/{standard.COMMIT}/data/" in file.url for file in files)
    assert "image_SRF_3" in standard.files("B100", 3, None)[0].url
    assert "image_SRF_4" in standard.files("Urban100", 2, None)[0].url
    assert standard.canonical("bsd100") == standard.canonical("b100") == "B100"


FIRST, SECOND = NAMES = ["img_001_SRF_2_HR.png", "img_002_SRF_2_HR.png"]
EVAL = ["eval", "--dataset", "sEt5", "-m", "bicubic", "--json"]


@pytest.fixture
def mirror(server, tmp_path, monkeypatch):
    """A two-picture Set5, its manifest, and a server that holds it."""
    with (tmp_path / "manifest.csv").open("w", newline="") as file:
        manifest = csv.writer(file)
        manifest.writerow(["folder", "file", "bytes", "sha256"])
        for index, name in enumerate(NAMES):
            Image.fromarray(data.astronaut()[100 * index :, 200:][:48, :48]).save(png := io.BytesIO(), "PNG")
            body = server.files[name] = png.getvalue()
            manifest.writerow(["Set5/image_SRF_2", name, len(body), hashlib.sha256(body).hexdigest()])
    monkeypatch.setattr(standard, "MANIFEST", tmp_path / "manifest.csv")
    monkeypatch.setenv("SRUP_DATA_MIRROR", server.url)
    return server


def cached():
    return {path.name: path.read_bytes() for path in standard.home("Set5").iterdir()}


def test_a_set_downloads_once(srup, mirror):
    first, second = srup(*EVAL), srup(*EVAL)
    assert json.loads(first.out).items() >= {"dataset": "Set5", "pictures": 2}.items()
    assert second == first
    assert sorted(mirror.requests) == [(FIRST, 0), (SECOND, 0)]
    assert cached() == mirror.files


@pytest.mark.parametrize("ranges", [True, False])
def test_a_cut_download_goes_on_by_itself(srup, mirror, ranges):
    mirror.ranges, mirror.cut = ranges, {SECOND: [1000]}
    assert srup(*EVAL).code == 0
    assert sorted(mirror.requests) == [(FIRST, 0), (SECOND, 0), (SECOND, 1000)]
    assert cached() == mirror.files


def test_a_download_that_stalls_resumes_in_the_next_run(srup, mirror):
    mirror.cut = {SECOND: [1000, 0]}
    assert "closed early" in srup(*EVAL).err
    assert SECOND not in cached()
    mirror.requests.clear()
    assert srup(*EVAL).code == 0
    assert mirror.requests == [(SECOND, 1000)]
    assert cached() == mirror.files


def test_a_busy_server_is_asked_again_when_it_says(srup, mirror, monkeypatch):
    waits = []
    monkeypatch.setattr("urllib3.util.retry.time.sleep", waits.append)
    mirror.refusals = {FIRST: [(429, "7"), (503, "86400"), (502, None)]}
    assert srup(*EVAL).code == 0
    assert waits == [7, 120]
    assert cached() == mirror.files


def test_a_server_that_stays_busy_is_given_up(srup, mirror):
    mirror.refusals = {FIRST: [(429, None)] * 20}
    assert "429 Too Many Requests" in srup(*EVAL).err
    assert mirror.requests.count((FIRST, 0)) == 6


def test_offline_is_said_in_one_line(srup, mirror, monkeypatch):
    def no_network(*_, **__):
        raise OSError(errno.ENETUNREACH, "Network is unreachable")

    monkeypatch.setattr("urllib3.util.connection.create_connection", no_network)
    outcome = srup(*EVAL)
    assert (outcome.code, outcome.err.count("\n")) == (1, 1)
    assert "no connection to 127.0.0.1: is this machine offline?" in outcome.err


def test_a_checkout_serves_as_a_mirror(srup, mirror, tmp_path):
    (folder := tmp_path / "a checkout/data/Set5/image_SRF_2").mkdir(parents=True)
    for name, body in mirror.files.items():
        (folder / name).write_bytes(body)
    assert srup(*EVAL, "--mirror", (tmp_path / "a checkout").as_uri()).code == 0
    assert (cached(), mirror.requests) == (mirror.files, [])


def test_wrong_bytes_are_never_kept(srup, mirror):
    mirror.files[SECOND] = mirror.files[SECOND][::-1]
    outcome = srup(*EVAL)
    assert (outcome.code, outcome.out) == (1, "")
    assert "does not match its SHA-256" in outcome.err
    assert list(cached()) == [FIRST]


def test_damage_in_the_cache_is_mended(srup, mirror):
    srup(*EVAL)
    home = standard.home("Set5")
    (home / FIRST).write_bytes(bytes(len(mirror.files[FIRST])))
    (home / f".{FIRST}.part").write_bytes(b"junk")
    assert srup(*EVAL).code == 0
    assert cached() == mirror.files
    assert Counter(name for name, _ in mirror.requests) == {FIRST: 3, SECOND: 1}


@pytest.mark.parametrize(
    "names", [NAMES, ["HR/baby.png", "HR/bird.png"], [f"image_SRF_2/{n}" for n in NAMES]]
)
def test_without_a_server_files_can_be_put_in_place(srup, mirror, names):
    bodies, mirror.files = list(mirror.files.values()), {}
    home = standard.home("Set5")
    outcome = srup(*EVAL)
    assert outcome.code == 1
    assert outcome.err.count("\n") == 1
    assert f"in {home}," in outcome.err
    for name, body in zip(names, bodies, strict=True):
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_bytes(body)
    mirror.requests.clear()
    assert json.loads(srup(*EVAL).out)["pictures"] == 2
    assert not mirror.requests
