import io
import sys

import numpy as np
import pytest
from PIL import Image
from scenes import blocks, get, noise, put, rows, shown, tinting_runners


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_result_lands_beside_the_input(srup, tmp_path):
    done = srup("upscale", put(tmp_path / "a [1].PNG"), "-m", "nearest")
    assert (done.code, done.err) == (0, "")
    assert "12×8 to 48×32, nearest on cpu" in done.out
    assert np.array_equal(get(tmp_path / "a [1]_x4.PNG"), blocks(noise(), 4))
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("flags", "name", "size", "format"),
    [
        ("-s 1.5", "a_x1.5.png", (18, 12), "PNG"),
        ("-s 2x", "a_x2.png", (24, 16), "PNG"),
        ("-s 150%", "a_x1.5.png", (18, 12), "PNG"),
        ("-s 16", "a_x16.png", (192, 128), "PNG"),
        ("-s 0.5", "a_x0.5.png", (6, 4), "PNG"),
        ("--width 100", "a_100x67.png", (100, 67), "PNG"),
        ("--height 20", "a_30x20.png", (30, 20), "PNG"),
        ("--fit 90x90 --format jpg", "a_90x60.jpg", (90, 60), "JPEG"),
        ("-o b.webp", "b.webp", (48, 32), "WEBP"),
        ("-o new/er/", "new/er/a_x4.png", (48, 32), "PNG"),
        ("-o .", "a_x4.png", (48, 32), "PNG"),
    ],
)
def test_sizes_names_and_formats(srup, tmp_path, flags, name, size, format):
    put(tmp_path / "a.png")
    (row,) = rows(srup("upscale", "a.png", "-m", "bicubic", "--json", *flags.split()))
    assert (row["output"], row["width"], row["height"]) == (name, *size)
    with Image.open(name) as result:
        assert (result.size, result.format) == (size, format)


@pytest.mark.parametrize(
    ("flags", "code", "cause"),
    [
        ("-s 0", 2, "scale must be above 0"),
        ("a.png", 2, "srup batch a.png a.png -o FOLDER"),
        ("b.png", 2, "give -o b.png"),
        ("-s nan", 2, "scale must be above 0"),
        ("-s 2 --width 9", 2, "not both"),
        ("--fit wide", 2, "3840x2160"),
        ("--quality 101", 2, "1 to 100"),
        ("-o b.xyz", 2, "cannot write"),
        ("-o b.png --format jpg", 2, "no name for a JPEG"),
        ("-o - --json", 2, "share stdout"),
        ("-o missing/b.png", 1, "missing/b.png: No such file"),
        ("-o a.png", 1, "--overwrite"),
        ("-o /dev/null --overwrite", 1, "not a regular file"),
        ("--compare a.png --overwrite", 2, "file of its own"),
        ("--reference a.png", 2, "the result will be 48×32"),
        ("-s 1000000", 1, "--max-output"),
        ("--max-input 0.00001", 1, "--max-input"),
        ("-s 2000 --format webp", 1, "16383"),
    ],
)
def test_refusals_come_before_any_work(srup, tmp_path, monkeypatch, flags, code, cause):
    calls = tinting_runners(monkeypatch)
    put(tmp_path / "a.png")
    done = srup("upscale", "a.png", *flags.split())
    assert (done.code, done.out, done.err.count("\n")) == (code, "", 1)
    assert cause in done.err
    assert not calls and [path.name for path in tmp_path.iterdir()] == ["a.png"]
    assert np.array_equal(get("a.png"), noise())


def test_a_truncated_file_leaves_the_old_result_alone(srup, tmp_path):
    source = put(tmp_path / "a.png", noise(64, 64))
    source.write_bytes(source.read_bytes()[:6000])
    put(tmp_path / "b.png")
    done = srup("upscale", source, "-o", "b.png", "--overwrite", "-m", "nearest")
    assert done.code == 1 and "a.png" in done.err
    assert np.array_equal(get("b.png"), noise()) and len(list(tmp_path.iterdir())) == 2


def test_stdin_to_stdout(srup, tmp_path, monkeypatch):
    piped = io.BytesIO()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(put(tmp_path / "a.png").read_bytes())))
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(piped))
    assert srup("upscale", "-", "-m", "nearest", "-s", 3).code == 0
    assert np.array_equal(get(io.BytesIO(piped.getvalue())), blocks(noise(), 3))


def test_a_reference_is_scored(srup, tmp_path):
    put(tmp_path / "a.png", np.full((8, 8, 3), 100, np.uint8))
    put(tmp_path / "truth.png", np.full((33, 34, 1), 110, np.uint8))
    (row,) = rows(srup("upscale", "a.png", "-m", "nearest", "--reference", "truth.png", "--json"))
    assert row["psnr"] == pytest.approx(20 * np.log10(255 / (10 * 219 / 255)), abs=0.01)
    assert 0.99 < row["ssim"] < 1


def test_the_sheet_leads_with_the_most_detailed_region(srup, tmp_path):
    pixels = np.zeros((192, 288, 3), np.uint8)
    pixels[96:, 192:] = detail = noise(96, 96)
    assert srup("upscale", put(tmp_path / "a.png", pixels), "-m", "nearest", "--compare", "s.png").code == 0
    sheet = get("s.png")
    bicubic = np.asarray(Image.fromarray(pixels).resize((1152, 768), Image.Resampling.BICUBIC))
    assert np.array_equal(sheet[28:412, 400:784], blocks(detail, 4))
    assert np.abs(sheet[28:412, 8:392].astype(int) - bicubic[384:, 768:]).max() <= 1
    assert sheet[:28].min() < 128  # the labels


@pytest.mark.parametrize(
    ("name", "model", "hinted"),
    [("a.jpg", "swift", True), ("a.png", "swift", False), ("a.jpg", "photo", False)],
)
def test_photo_is_suggested_for_lossy_files(srup, tmp_path, monkeypatch, name, model, hinted):
    tinting_runners(monkeypatch)
    assert ("-m photo" in srup("upscale", put(tmp_path / name), "-m", model).err) == hinted


def test_every_frame_is_enlarged(srup):
    frames = [noise(seed=seed) for seed in range(3)]
    first, *rest = map(Image.fromarray, frames)
    first.save("a.tif", save_all=True, append_images=rest)
    assert srup("upscale", "a.tif", "-m", "nearest", "-s", 2, "-q").out == ""
    with Image.open("a_x2.tif") as result:
        for index, frame in enumerate(frames):
            result.seek(index)
            assert np.array_equal(result, blocks(frame, 2))


def test_file_options_reach_the_file(srup, tmp_path):
    exif = Image.Exif()
    exif[315] = "someone"
    put(tmp_path / "a.jpg", noise(40, 40), exif=exif, dpi=(72, 72))
    srup("upscale", "a.jpg", "-m", "nearest", "-o", "kept.jpg")
    srup("upscale", "a.jpg", "-m", "nearest", "-o", "set.jpg", "--strip", "--dpi", 300, "--quality", 20)
    with Image.open("kept.jpg") as kept, Image.open("set.jpg") as changed:
        assert (kept.getexif().get(315), round(kept.info["dpi"][0])) == ("someone", 288)
        assert (changed.getexif().get(315), round(changed.info["dpi"][0])) == (None, 300)
        assert changed.quantization[0][0] > 10 * kept.quantization[0][0]
    assert shown(tmp_path) == ["a.jpg", "kept.jpg", "set.jpg"]
