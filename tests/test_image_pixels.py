"""Colour under alpha, and the streaming resample."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pictures import noise
from PIL import Image

from upscale_cli.images.pixels.alpha import spread
from upscale_cli.images.pixels.bands import regroup
from upscale_cli.images.pixels.resample import resample

sides = st.integers(1, 90)
types = st.sampled_from([np.uint8, np.uint16, np.float32])


def resampled(pixels, target, pieces=3, **options):
    bands = resample(np.array_split(pixels, pieces), pixels.shape[1::-1], target, **options)
    return np.concatenate(list(bands))


@given(sides, sides, sides, sides, st.integers(1, 9))
def test_resample_is_pillows_lanczos_however_the_bands_fall(height, width, down, across, pieces):
    pixels = noise(height, width, 1, np.float32)
    expected = Image.fromarray(pixels[..., 0]).resize((across, down), Image.Resampling.LANCZOS)
    assert_allclose(resampled(pixels, (across, down), pieces)[..., 0], expected, atol=1e-4)


@given(sides, sides, sides, sides)
def test_wrapping_equals_the_middle_of_a_tiling(height, width, down, across):
    height, width, down, across = height + 4, width + 4, down + 4, across + 4
    pixels = noise(height, width, 3, np.float32)
    tiled = resampled(np.tile(pixels, (3, 3, 1)), (3 * across, 3 * down))
    assert_allclose(
        resampled(pixels, (across, down), wrap=True), tiled[down:-down, across:-across], atol=1e-4
    )


@given(sides, sides, types, st.booleans())
def test_opaque_stays_exactly_opaque(down, across, dtype, wrap):
    pixels = noise(31, 47, 4, dtype)
    pixels[..., 3] = top = 1 if dtype == np.float32 else np.iinfo(dtype).max
    result = resampled(pixels, (across, down), alpha=True, wrap=wrap)
    assert result.dtype == dtype
    assert_array_equal(result[..., 3], top)


def test_hidden_colour_does_not_tint_a_resampled_edge():
    pixels = np.full((40, 40, 4), (0, 255, 0, 0), np.uint8)
    pixels[11:29, 11:29] = (200, 0, 0, 255)
    result = resampled(pixels, (27, 27), alpha=True)
    assert (result[result[..., 3] > 16][:, :3] == (200, 0, 0)).all()


def test_resample_lets_a_late_error_through():
    def bands():
        yield noise(8, 8, 3)
        raise KeyError

    with pytest.raises(KeyError):
        list(resample(bands(), (8, 8), (5, 5)))


@given(sides, sides, types, st.booleans(), st.floats(0, 1))
def test_spreading_keeps_visible_colour_and_forgets_the_rest(height, width, dtype, wrap, share):
    visible = noise(height, width, 1, seed=1) < 256 * share**4
    colour = noise(height, width, 3, dtype)
    first, second = (
        spread(np.where(visible, colour, hidden).astype(dtype), visible[..., 0] > 0, wrap=wrap)
        for hidden in (0, noise(height, width, 3, dtype, seed=2))
    )
    assert_array_equal(first, second)
    assert_array_equal(first * visible, colour * visible)


def test_colour_spreads_from_the_nearest_edge_and_around_when_wrapping():
    pixels = np.zeros((1, 40, 2), np.uint8)
    pixels[0, 0], pixels[0, 33] = (200, 255), (10, 255)
    assert spread(pixels[..., :-1], pixels[..., -1] > 0)[0, [1, 32, 39], 0].tolist() == [200, 10, 10]
    assert spread(pixels[..., :-1], pixels[..., -1] > 0, wrap=True)[0, [1, 32, 39], 0].tolist() == [
        200,
        10,
        200,
    ]


@given(sides, st.integers(1, 20), st.integers(1, 20))
def test_regroup(height, pieces, rows):
    pixels = noise(height, 2, 3)
    bands = list(regroup(np.array_split(pixels, pieces), rows))
    assert all(len(band) == rows for band in bands[:-1])
    assert_array_equal(np.concatenate(bands), pixels)
