import itertools
import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from upscale_cli.errors import UsageError
from upscale_cli.jobs.sizes import Sizing, cheapest_passes

PHOTO, CLEAN = (2, 3, 4), (2, 3, 4, 8)


@pytest.mark.parametrize(
    ("factor", "scales", "passes"),
    [
        (4, PHOTO, (4,)),
        (1.5, PHOTO, (2,)),
        (6, PHOTO, (2, 3)),
        (8, PHOTO, (2, 4)),
        (16, PHOTO, (4, 4)),
        (8, CLEAN, (8,)),
        (16, CLEAN, (2, 8)),
        (2, (4,), (4,)),
        (5, (2,), (2, 2, 2)),
        (1, PHOTO, ()),
        (1, (1,), (1,)),
    ],
)
def test_chains(factor, scales, passes):
    assert cheapest_passes(Fraction(factor), scales) == passes


@given(st.fractions(Fraction(11, 10), 30), st.sets(st.sampled_from(CLEAN), min_size=1))
def test_no_chain_is_cheaper(factor, scales):
    def cost(passes):
        return sum(math.prod(passes[:index]) ** 2 for index in range(len(passes)))

    rivals = (passes for length in range(1, 6) for passes in itertools.product(scales, repeat=length))
    chosen = cheapest_passes(factor, tuple(scales))
    assert math.prod(chosen) >= factor
    assert cost(chosen) == min(cost(passes) for passes in rivals if math.prod(passes) >= factor)


@given(*[st.integers(1, 5000)] * 4)
def test_a_box_is_touched_and_never_passed(width, height, box_width, box_height):
    route = Sizing(width=box_width, height=box_height).route((width, height), PHOTO)
    assert route.target[0] <= box_width and route.target[1] <= box_height
    assert route.target[0] == box_width or route.target[1] == box_height
    assert (
        abs(route.target[0] - width * route.factor) < 1 and abs(route.target[1] - height * route.factor) < 1
    )


def test_the_default_is_4_or_a_weight_files_own_scale():
    assert Sizing().route((10, 5), CLEAN).target == (40, 20)
    assert Sizing().route((10, 5), (2,)).target == (20, 10)


def test_a_model_that_only_restores_cannot_enlarge():
    with pytest.raises(UsageError, match="keeps a picture's size"):
        Sizing(2).route((10, 5), (1,))
