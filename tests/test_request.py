from dataclasses import fields

import pytest

from upscale_cli.jobs.request import NOT_SHAPING, Request

SETTINGS = Request().settings()


def test_no_two_settings_share_a_name():
    parts = [part for _, part in Request()._parts()]
    assert len(SETTINGS) == len(fields(Request)) + sum(len(fields(part)) - 1 for part in parts)


@pytest.mark.parametrize("name", SETTINGS)
def test_every_setting_is_in_the_digest_unless_it_is_excused(name, monkeypatch):
    before = Request().digest((2, 4))
    monkeypatch.setattr(Request, "settings", lambda _: SETTINGS | {name: 7})
    after = Request().given(scale=7 if name == "scale" else 4).digest((2, 4))
    assert (after == before) == (name in NOT_SHAPING)


def test_a_level_of_zero_is_not_auto():
    assert Request().given(denoise=0.0).digest((4,)) != Request().digest((4,))
