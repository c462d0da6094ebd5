"""Pictures unlike what the networks were trained on. Nothing here may depend on particular weights."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from samples import scene
from scenes import blocks, noise, put

from upscale_cli import Upscaler
from upscale_cli.images.pixels import bounds

upscaler = cache(Upscaler)
every_model = pytest.mark.parametrize("model", ["photo", "swift", "adscpn", "cans", "bicubic"])
NINE = np.ones((3, 3), np.uint8)


@cache
def photograph():
    """A small picture from 0 to 1, and the truth at twice its size."""
    with Image.open(Path(__file__).parent.parent / "docs/photo.png") as image:
        truth = image.convert("RGB").resize((96, 64), Image.Resampling.BICUBIC)
    small = truth.resize((48, 32), Image.Resampling.BICUBIC)
    return np.asarray(small) / 255, np.asarray(truth) / 255


def psnr(result, truth):
    return -10 * np.log10(np.mean((result - truth) ** 2))


def pieces(mask):
    return cv2.connectedComponents(mask.astype(np.uint8))[0] - 1


@every_model
@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [
        ("uint16", 1023, 0),
        ("uint16", 3000, 40000),
        ("float32", 0.01, 0),
        ("float32", 2, 300),
        ("float32", 1e3, -2e3),
    ],
)
def test_gain_and_offset_do_not_matter(model, dtype, gain, offset):
    small, truth = photograph()
    full = upscaler(model).upscale(np.rint(small * 65535).astype(np.uint16), 2) / 65535
    moved = small * gain + offset
    result = upscaler(model).upscale((np.rint(moved) if dtype == "uint16" else moved).astype(dtype), 2)
    assert psnr((result.astype(float) - offset) / gain, truth) > psnr(full, truth) - 0.3


def test_the_pages_of_a_file_share_one_mapping(tmp_path):
    first = (photograph()[0][..., 1] * 100).astype(np.float32)
    second = first.copy()
    second[:, -4:] *= 2
    tifffile.imwrite(tmp_path / "a.tif", [first, second], photometric="minisblack", metadata=None)
    one, other = tifffile.imread(upscaler("swift").upscale_file(tmp_path / "a.tif", scale=2)[0])
    assert np.abs(one - other)[:, :40].max() < 1e-3


@every_model
@pytest.mark.parametrize(("side", "light"), [(1, 20), (4, 100), (12, 5000)])
def test_a_lamp_disturbs_only_its_neighbours(model, side, light):
    plain = (photograph()[0] ** 2.2).astype(np.float32)
    plain[6:26, 6:26] = 0.13
    lit = plain.copy()
    lit[10 : 10 + side, 10 : 10 + side] = light
    result = upscaler(model).upscale(lit, 2)
    change = np.abs(result - upscaler(model).upscale(plain, 2))
    assert result.min() >= 0 and result.max() > light / 2
    change[18 : 22 + 2 * side, 18 : 22 + 2 * side] = 0
    assert change.max() < 0.02
    resampled = upscaler(model).upscale(lit, 1.5)
    assert resampled.min() >= 0 and resampled.max() <= light
    assert resampled[12 : 18 + int(1.5 * side), 12 : 18 + int(1.5 * side)].min() > 0.1  # no dark ring


@pytest.mark.parametrize(("ground", "light"), [(0.13, 100), (0, 100), (0.13, (100, 40, 3))])
def test_level_ground_stays_level_around_a_lamp(ground, light):
    lit = np.full((24, 24, 3), ground, np.float32)
    lit[10:14, 10:14] = light
    result = upscaler("photo").upscale(lit, 2)
    result[18:30, 18:30] = ground
    assert np.abs(result - ground).max() < 1e-4


def test_a_lamp_leaves_a_night_scene_its_own_lights():
    night = (photograph()[0] * 0.05).astype(np.float32)
    night[24:27, 36:39] = (0.9, 0.8, 0.4)
    lit = night.copy()
    lit[2:6, 2:6] = 100
    assert np.abs(upscaler("swift").upscale(lit, 2) - upscaler("swift").upscale(night, 2))[32:].max() < 0.02


@pytest.mark.parametrize(("offset", "stuck"), [(0, 65535), (40000, 0)])
def test_stuck_pixels_do_not_pass_for_a_full_range(offset, stuck):
    plain = np.rint(photograph()[0] * 1023 + offset).astype(np.uint16)
    plain[6:20, 6:20] = offset + 300
    marked = plain.copy()
    marked[10:14, 10:14] = stuck
    change = np.abs(upscaler("swift").upscale(marked, 2) / 1023 - upscaler("swift").upscale(plain, 2) / 1023)
    change[18:30, 18:30] = 0
    assert change.max() < 0.02


@pytest.mark.parametrize("share", [0.3, 0.7])
def test_a_wide_fill_value_that_is_not_declared_leaves_the_ground_alone(share):
    ground = (230 + 100 * photograph()[0][..., 1]).astype(np.float32)
    edge = int(48 * share)
    ground[:, :edge] = -9999
    result = upscaler("swift").upscale(ground, 2)
    assert result[:, 2 * edge + 2 :].min() > 215 and result.max() < 345
    assert np.abs(result[:, : 2 * edge - 2] + 9999).max() < 0.01


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float32", -9999),
        ("float32", np.nan),
        ("float64", np.finfo(float).min),
        ("float16", np.nan),
        ("float16", np.inf),
        ("int16", -32768),
        ("uint16", 0),
        ("uint8", 255),
    ],
)
@pytest.mark.parametrize("scale", [0.5, 1.5, 2])
def test_no_data_stays_exact_and_apart(tmp_path, dtype, value, scale):
    ground = (100 + 100 * photograph()[0][..., 1]).astype(dtype)
    ground[8:20, 10:30] = value
    tifffile.imwrite(tmp_path / "a.tif", ground, extratags=[(42113, "s", 0, str(value), True)], metadata=None)
    result = tifffile.imread(upscaler("swift").upscale_file(tmp_path / "a.tif", scale=scale)[0])
    hole = np.zeros(result.shape, bool)
    hole[int(8 * scale) : int(20 * scale), int(10 * scale) : int(30 * scale)] = True
    np.testing.assert_array_equal(result[hole], max(value, np.finfo(np.float32).min))
    assert result[~hole].min() > 85 and result[~hole].max() < 215


@every_model
@pytest.mark.parametrize("scale", [2.5, 4])
def test_a_deep_ramp_is_monotonic(model, scale):
    across = np.linspace(0, 1, 40) + np.zeros((24, 1))
    beside_detail = np.vstack([20000 + 700 * across, noise(40, 12, 1)[..., 0] * 257.0])
    for ramp in (20000 + 1008 * across, 65535 * (across + across[0, :24, None]) ** 1.5 / 3, beside_detail):
        result = upscaler(model).upscale(np.rint(ramp).astype(np.uint16), scale)[: int(18 * scale)]
        assert np.diff(result.astype(int)).min() >= 0


@every_model
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_grey_stays_grey_beside_colour(model, dtype):
    page = (noise(32, 32, 1) > 127).repeat(3, axis=2) * np.uint8(254)
    page[16:, :, 2] += noise(32, 16, 1)[..., 0] & 1  # as a lossy file leaves it
    page[:2, :2] = (255, 0, 0)
    level = np.iinfo(dtype).max // 255
    spread = np.ptp(upscaler(model).upscale(page.astype(dtype) * dtype(level)), axis=2) / level
    assert spread[:8, :8].max() > 100
    spread[:12, :12] = 0
    assert spread.max() <= 4.01


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 2, 3, 8]), st.booleans(), st.integers(1, 7))
def test_bounds_hold_whatever_a_network_gives(width, height, scale, wrap, cuts):
    def wild(channels):
        return iter(np.array_split(noise(width * scale, height * scale, channels, seed=1), cuts))

    mask = noise(width, height, 1) // 64 * 80
    result = np.concatenate(list(bounds.keep_outline(wild(1), mask, scale, wrap)))
    least, most = (bounds.among_nine(f, bounds.padded(mask, 1, wrap)) for f in (np.minimum, np.maximum))
    assert (blocks(least, scale) <= result).all() and (result <= blocks(most, scale)).all()
    result = np.concatenate(list(bounds.keep_neutral(wild(3), mask.repeat(3, axis=2), scale, wrap)))
    assert np.ptp(result, axis=2).max() <= 4
    assert np.abs((result.astype(int) - np.concatenate(list(wild(3)))) @ bounds.LUMA).max() <= 2


@pytest.mark.parametrize("model", ["photo", "adscpn"])
@pytest.mark.parametrize("line", [cv2.LINE_8, cv2.LINE_AA])
@pytest.mark.parametrize(("opaque", "scale"), [(255, 4), (128, 2.5)])
def test_alpha_has_one_outline_and_no_overshoot(model, line, opaque, scale):
    mask = cv2.circle(np.zeros((32, 32), np.uint8), (16, 15), 9, opaque, -1, line)
    alpha = upscaler(model).upscale(np.dstack([scene(32, 32), mask]), scale)[..., 3]
    assert alpha.max() == opaque
    assert pieces(alpha > 2) == pieces(alpha > opaque // 2) == pieces(alpha < opaque - 2) == 1


def test_grey_stays_grey_in_a_gif(tmp_path):
    page = np.rint(photograph()[0] * 255).astype(np.uint8)
    page[:, 24:] = page[:, 24:, 1:2]
    Image.fromarray(page).save(tmp_path / "a.png")
    with Image.open(upscaler("bicubic").upscale_file(tmp_path / "a.png", format="gif")[0]) as result:
        assert np.ptp(np.asarray(result.convert("RGB"))[:, 104:], axis=2).max() <= 4


def test_a_scan_made_smaller_keeps_its_hairlines(tmp_path):
    page = np.ones((24, 24), bool)
    page[:, 9] = False
    Image.fromarray(page).save(tmp_path / "a.png")
    with Image.open(upscaler("photo").upscale_file(tmp_path / "a.png", width=8)[0]) as result:
        assert np.asarray(result.convert("L")).min(axis=1).max() < 200


@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
def test_half_floats_keep_every_value(tmp_path, photometric):
    values = np.float16([[np.nan, np.inf, -np.inf], [1e-7, -0.5, 65504]])
    tifffile.imwrite(tmp_path / "a.tif", values, photometric=photometric, metadata=None)
    result = tifffile.imread(upscaler("nearest").upscale_file(tmp_path / "a.tif", scale=2)[0])
    np.testing.assert_array_equal(result[::2, ::2], values)


def test_colour_that_is_all_hidden_is_kept():
    colour = scene(16, 16)
    result = upscaler("swift").upscale(np.dstack([colour, np.zeros((16, 16), np.uint8)]))
    assert np.array_equal(result[..., :3], upscaler("swift").upscale(colour)) and not result[..., 3].any()


@pytest.mark.parametrize("detailed", [True, False])
def test_replacing_hidden_detail_is_told(tmp_path, detailed):
    pixels = noise(24, 24, 4) | 1
    pixels[8:] = pixels[8:] if detailed else pixels[7]
    pixels[8:, :, 3] = 0
    report = upscaler("bicubic").upscale_file(put(tmp_path / "a.png", pixels))[1]
    assert any("--raw-channels" in note for note in report.notes) == detailed


@pytest.mark.filterwarnings("error::RuntimeWarning")
@given(
    arrays(np.float32, st.tuples(st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 3]))),
    st.sampled_from([0.5, 1.5, 2]),
    st.booleans(),
)
def test_any_floats_stay_finite_where_they_were(pixels, scale, raw):
    result = upscaler("bicubic").upscale(pixels, scale, raw_channels=raw)
    near = upscaler("nearest").upscale(pixels, scale)
    np.testing.assert_array_equal(
        np.where(np.isfinite(result), 0, result), np.where(np.isfinite(near), 0, near)
    )
