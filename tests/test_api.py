"""The Python API, and through it what happens to each kind of channel."""

import io
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenes import Tinting, blocks, get, noise, put, tinting_runners

from upscale_cli import Limits, SrupError, Upscaler, UsageError, catalog
from upscale_cli.engine.tiles import Reach


@pytest.fixture
def calls(monkeypatch):
    return tinting_runners(monkeypatch)


@given(
    st.integers(1, 20),
    st.integers(1, 20),
    st.integers(1, 4),
    st.sampled_from(["uint8", "uint16", "float32"]),
    st.sampled_from([1, 1.5, 2, 5, 9]),
    st.booleans(),
    st.booleans(),
)
def test_any_array_keeps_its_type_and_channels(width, height, channels, dtype, scale, wrap, raw):
    pixels = noise(width, height, channels).astype(dtype)
    result = Upscaler("bicubic").upscale(pixels, scale, wrap=wrap, raw_channels=raw)
    assert result.shape == (int(height * scale + 0.5), int(width * scale + 0.5), channels)
    assert result.dtype == dtype and result.flags.writeable


@pytest.mark.parametrize("side", [20, 300])  # gathered with others, and streamed
def test_alpha_stays_exact_away_from_its_edges_and_is_not_denoised(calls, side):
    pixels = noise(side, side, 4)
    pixels[..., 3] = 255
    pixels[:5, :, 3], pixels[5:10, :, 3] = 0, 128
    result = Upscaler().upscale(pixels)
    assert (result[:16, :, 3] == 0).all() and (result[24:36, :, 3] == 128).all()
    assert (result[44:, :, 3] == 255).all()
    assert np.array_equal(result[20:, :, 2], np.maximum(blocks(pixels, 4)[20:, :, 2], 3) - 3)
    assert {model for model, *_ in calls} == {"photo", "swift"}


def test_constant_planes_skip_the_network(calls):
    pixels = noise(channels=4)
    pixels[..., 3] = 255
    assert (Upscaler().upscale(pixels, 2.5)[..., 3] == 255).all()
    assert (Upscaler().upscale(np.full((5, 5, 3), (9, 8, 7), np.uint8)) == (9, 8, 7)).all()
    assert len(calls) == 1


@pytest.mark.parametrize("scale", [4, 2.5])
def test_hidden_colour_does_not_leak(scale):
    pixels = np.full((16, 16, 4), (0, 255, 0, 0), np.uint8)
    pixels[4:12, 4:12] = (200, 0, 0, 255)
    result = Upscaler("bicubic").upscale(pixels, scale)
    assert (result[result[..., 3] > 0][:, :3] == (200, 0, 0)).all()


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_grey_stored_as_rgb_gets_no_cast(calls, dtype):
    result = Upscaler().upscale(noise(channels=1).repeat(3, axis=2).astype(dtype))
    assert result.shape[2] == 3 and np.ptp(result, axis=2).max() == 0


def test_raw_channels_go_alone_and_keep_colour_under_zero_alpha(calls):
    pixels = noise(channels=4) | 2
    pixels[..., 3] = 0
    result = Upscaler().upscale(pixels, raw_channels=True)
    assert np.array_equal(result, blocks(pixels - np.uint8([2, 2, 2, 0]), 4))
    assert calls == [("swift", "auto", 4, (3, 8, 12, 3))]


def test_inks_are_enlarged_as_light(calls):
    inks = noise(channels=4) // 2
    result = Upscaler().upscale(Image.frombytes("CMYK", (12, 8), inks.tobytes()), 2)
    assert result.mode == "CMYK" and np.array_equal(result, blocks(inks + np.uint8([1, 2, 3, 2]), 2))


@pytest.mark.parametrize("side", [10, 100])
def test_a_chain_runs_its_largest_scale_last(calls, side):
    pixels = noise(side, side, 1) | 4
    assert np.array_equal(Upscaler().upscale(pixels, 8), blocks(pixels - 4, 8))
    assert list(dict.fromkeys(scale for _, _, scale, _ in calls)) == [2, 4]


@pytest.mark.parametrize("scale", [2, 1.5])
def test_wrap_keeps_a_texture_tileable(scale):
    upscaler, pixels = Upscaler("bicubic", precision="fp32"), noise(16, 16)
    side = int(16 * scale)
    middle = upscaler.upscale(np.tile(pixels, (3, 3, 1)), scale)[side:-side, side:-side]
    assert np.abs(upscaler.upscale(pixels, scale, wrap=True).astype(int) - middle).max() <= 1


def test_nearest_invents_no_value_at_any_size():
    pixels = noise(7, 5, 4)
    expected = Image.fromarray(pixels).resize((35, 25), Image.Resampling.NEAREST)
    assert np.array_equal(Upscaler("nearest").upscale(pixels, 5), expected)


@pytest.mark.parametrize(
    ("mode", "becomes"),
    [("1", "L"), ("L", "L"), ("LA", "LA"), ("P", "RGB"), ("RGBA", "RGBA"), ("I;16", "I;16"), ("F", "F")],
)
def test_pil_modes(mode, becomes):
    image = Image.fromarray(noise()[..., 0]).convert(mode)
    result = Upscaler("nearest").upscale(image, 2)
    assert result.mode == becomes
    assert np.array_equal(np.atleast_3d(result), blocks(np.atleast_3d(image.convert(becomes)), 2))


def test_a_pil_image_comes_back_upright_with_its_profile(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    with Image.open(put(tmp_path / "a.png", exif=exif, icc_profile=b"profile", dpi=(100, 100))) as image:
        result = Upscaler("nearest").upscale(image, 2)
    assert np.array_equal(result, np.rot90(blocks(noise(), 2), -1))
    assert result.info["icc_profile"] == b"profile" and round(result.info["dpi"][0]) == 200
    assert result.getexif().get(274, 1) == 1


def test_files(tmp_path):
    upscaler = Upscaler("nearest")
    path, report = upscaler.upscale_file(put(tmp_path / "a.png"), scale=2)
    assert (path.name, report.width, report.height) == ("a_x2.png", 24, 16)
    assert np.array_equal(get(path), blocks(noise(), 2))
    with pytest.raises(SrupError, match="already exists"):
        upscaler.upscale_file(tmp_path / "a.png", path)
    assert upscaler.upscale_file(tmp_path / "a.png", f"{tmp_path}/new/")[0] == tmp_path / "new/a_x4.png"


def test_threads_get_their_own_pictures_back():
    upscaler = Upscaler("bicubic")
    pictures = [noise(side, side, seed=seed) for seed in range(12) for side in (16, 140)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(upscaler.upscale, pictures))
    for picture, result in zip(pictures, results, strict=True):
        assert np.abs(upscaler.upscale(picture).astype(int) - result).max() <= 1


@pytest.mark.parametrize(
    "image", [np.zeros((4, 4), np.int64), np.zeros((3, 9, 9), np.uint8), np.zeros((0, 4), np.uint8), "a.png"]
)
def test_bad_images_are_refused(image):
    with pytest.raises(UsageError):
        Upscaler("nearest").upscale(image)


def test_limits_hold_for_arrays():
    with pytest.raises(SrupError, match=r"0.001536 megapixels.*Limits\(output_megapixels"):
        Upscaler("nearest", limits=Limits(output_megapixels=0.001)).upscale(noise())


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, upscale_cli; sys.exit(bool({'numpy', 'torch', 'PIL'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_bytes_come_back_as_the_file_would(tmp_path):
    source = tmp_path / "a.png"
    frames = [Image.fromarray(noise(seed=seed)) for seed in range(3)]
    frames[0].save(source, save_all=True, append_images=frames[1:], icc_profile=b"profile", duration=40)
    upscaler, shares = Upscaler("bicubic"), []
    for format in (None, "webp"):
        path, _ = upscaler.upscale_file(source, scale=2, format=format)
        result = upscaler.upscale(bytearray(source.read_bytes()), 2, format=format, progress=shares.append)
        assert result == path.read_bytes() and path.suffix == f".{format or 'png'}"
    assert shares == pytest.approx([1 / 3, 2 / 3, 1] * 2)
    with pytest.raises(SrupError, match=r"^not a picture"):
        upscaler.upscale(b"something else")


def test_progress_can_stop_the_work(tmp_path):
    def stop(_):
        raise TimeoutError

    with pytest.raises(TimeoutError):
        Upscaler("bicubic").upscale_file(put(tmp_path / "a.png"), progress=stop)
    assert [path.name for path in tmp_path.iterdir()] == ["a.png"]


def test_a_pil_results_exif_tells_its_own_size(tmp_path):
    exif = Image.Exif()
    exif.update({274: 6, 282: 100, 283: 200, 296: 2})
    exif.get_ifd(0x8769).update({40962: 12, 40963: 8})
    with Image.open(put(tmp_path / "a.jpg", exif=exif, dpi=(100, 200))) as image:
        result = Upscaler("nearest").upscale(image, 2)
    exif = result.getexif()
    assert tuple(exif.get_ifd(0x8769).values()) == result.size == (16, 24)
    assert (exif[282], exif[283]) == result.info["dpi"] == (400, 200)


def test_a_truncated_pil_image(tmp_path):
    data = put(tmp_path / "a.jpg", noise(64, 64)).read_bytes()
    with pytest.raises(SrupError, match="truncated"):
        Upscaler("nearest").upscale(Image.open(io.BytesIO(data[:-900])))


@pytest.mark.parametrize(
    "wrong",
    [
        {"scale": "2"},
        {"scale": True},
        {"width": 2.5},
        {"wrap": "no"},
        {"denoise": [1]},
        {"denoise": 2},
        {"quality": "high"},
        {"quality": 0},
        {"format": 3},
        {"dpi": "300"},
        {"paper": "A44"},
        {"progress": 1},
        {"target": 3},
        {"source": b"\x89PNG"},
        {"widht": 3},
    ],
    ids=str,
)
def test_wrong_arguments_are_usage_errors_in_pythons_words(tmp_path, wrong):
    with pytest.raises(UsageError) as caught:
        Upscaler("nearest").upscale_file(**{"source": put(tmp_path / "a.png")} | wrong)
    assert next(iter(wrong)) in str(caught.value) and "--" not in str(caught.value)


@pytest.mark.parametrize("wrong", [{"model": None}, {"device": 0}, {"tile": "64"}, {"limits": 5}], ids=str)
def test_wrong_arguments_to_the_constructor(wrong):
    with pytest.raises(UsageError, match=next(iter(wrong))):
        Upscaler(**wrong)


def test_numpys_numbers_pass():
    upscaler = Upscaler("nearest")
    assert (
        upscaler.upscale(noise(), np.float32(1.5)).shape
        == upscaler.upscale(noise(), width=np.int64(18)).shape
    )


def test_closing_ends_the_thread():
    before = set(threading.enumerate())
    with Upscaler("bicubic") as upscaler:
        upscaler.upscale(noise())
        assert set(threading.enumerate()) - before
    assert not set(threading.enumerate()) - before
    with pytest.raises(UsageError, match="closed"):
        upscaler.upscale(noise())


@pytest.mark.skipif(sys.platform != "linux", reason="only there does Python fork by default")
def test_a_used_upscaler_works_after_a_fork(tmp_path):
    upscaler, data = Upscaler("swift"), put(tmp_path / "a.jpg", noise(200, 200)).read_bytes()
    expected = upscaler.upscale(data)
    if not (child := os.fork()):
        signal.alarm(30)
        try:
            os._exit(upscaler.upscale(data) != expected)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert upscaler.upscale(data) == expected


@pytest.mark.parametrize("shape", [(1, 300), (300, 1)])
def test_wrapping_a_strip_does_not_multiply_the_work(calls, monkeypatch, shape):
    monkeypatch.setattr(Tinting, "reach", Reach(20))
    Upscaler("swift").upscale(noise(*shape), wrap=True)
    assert sum(tiles[1] * tiles[2] for *_, tiles in calls) == 340


def test_a_community_model_enlarges_raw_channels_but_not_alpha(calls, monkeypatch):
    theirs, find = catalog.Card("theirs", "", scales=(5,), alpha="swift"), catalog.find
    monkeypatch.setattr(catalog, "find", lambda name: theirs if name == "theirs" else find(name))
    assert Upscaler("theirs").upscale(noise(channels=4), raw_channels=True).shape == (40, 60, 4)
    assert {call[::2] for call in calls} == {("theirs", 5), ("swift", 8)}
