from hypothesis import given, settings
from hypothesis import strategies as st

from upscale_cli.engine.tiles import Reach, survey_corners, tile_shape

sides = st.integers(1, 3000)
reaches = st.builds(Reach, st.integers(0, 40), st.sampled_from([1, 2, 6, 8]), st.sampled_from([0, 16]))


@settings(max_examples=300)
@given(reaches, sides, st.integers(1, 500), st.booleans())
def test_spans_cover_an_axis_with_aligned_context(reach, length, longest, wrap):
    start = 0
    while start < length:
        span = reach.span(start, length, longest, wrap)
        assert span.start == start < span.stop <= length
        assert span.stop - start <= max(longest, 2 * reach.feather) + reach.feather
        assert span.read_start % reach.align == (length - span.read_stop) % reach.align == 0
        assert span.read_start <= (start - reach.halo if wrap else max(0, start - reach.halo))
        assert span.read_stop >= (span.stop + reach.halo if wrap else min(length, span.stop + reach.halo))
        assert wrap or 0 <= span.read_start < span.read_stop <= length
        start = reach.following(span, length)
        assert span.start < start <= span.stop


@settings(max_examples=300)
@given(sides, sides, st.integers(1, 10**6), st.integers(0, 2000))
def test_a_tile_keeps_to_its_area(height, width, area, tallest):
    rows, columns = tile_shape(height, width, area, tallest)
    assert 1 <= rows <= min(height, max(1, tallest))
    assert 1 <= rows * columns <= area


@settings(max_examples=300)
@given(sides, sides, st.integers(1, 24))
def test_survey_patches_lie_whole_inside_the_picture(height, width, least):
    corners = survey_corners(height, width, 48, least)
    assert 1 <= len(corners) == len(set(corners)) <= 64
    assert all(top + min(48, height) <= height and left + min(48, width) <= width for top, left in corners)
