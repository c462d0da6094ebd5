import json

import pytest

from upscale_cli import catalog
from upscale_cli.networks.build import build
from upscale_cli.networks.files import save


@pytest.fixture
def bench(srup):
    def run(*arguments):
        outcome = srup("bench", "--json", *arguments)
        assert outcome.code == 0, outcome.err
        return [json.loads(line) for line in outcome.out.splitlines()]

    return run


@pytest.mark.parametrize(
    ("option", "printed"),
    [
        ("groups=2,4,6,8", [(762, 651), (703, 597), (684, 579), (674, 570.07)]),  # table 2
        ("kernel=7x7", [(732, 624.22)]),  # table 11
        ("esa=full", [(740, 574.80)]),  # table 14
    ],
)
def test_adscpn_costs_what_its_paper_says(bench, option, printed):
    rows = bench("--size", "1280x720", "-m", "adscpn", "-s", 2, "--set", option, "--no-timing")
    counted = [(row["static_params"] / 1e3, row["static_macs"] / 1e9) for row in rows]
    assert counted == [pytest.approx(figures, rel=0.01) for figures in printed]


def test_dynamic_kernels_are_counted_apart_and_blocks_add_up(bench):
    rows = bench("--size", "60x48", "-m", "adscpn", "--set", "blocks=2", "--by-block")
    blocks = {row["block"]: row for row in rows}
    total, feb, kernel = blocks.pop("total"), blocks["blocks.feb"], 48 * 6 * 9
    assert feb["params"] - feb["static_params"] == 2 * 4 * (kernel + 48)
    assert feb["macs"] - feb["static_macs"] == 2 * kernel * 60 * 48
    assert blocks["head"]["macs"] == 3 * 48 * 9 * 60 * 48
    assert blocks["tail"]["macs"] == 9 * 48 * (192 + 4 * 192 + 16 * 3) * 60 * 48
    assert total["macs"] == sum(row["macs"] for row in blocks.values())
    assert total["params"] == sum(p.numel() for p in build("adscpn", 4, {"blocks": 2}).parameters())


def test_attention_products_are_counted(bench):
    options = ["--set", "attention=self", "--set", "dense=false", "--set", "blocks=1,2"]
    one, two = bench("--size", "64x32", "-m", "cans", *options, "--no-timing")
    c = build("cans", 4).config.channels
    assert two["macs"] - one["macs"] == (3 * c * c + 2 * 64 * c + c * c) * 64 * 32


def test_every_model_is_counted_by_default(bench):
    catalog.user_folder().mkdir(parents=True)
    (catalog.user_folder() / "damaged.pth").write_bytes(b"junk")
    for scale in (2, 3):
        save(
            build("swift", scale, {"channels": 8, "layers": 1}),
            catalog.user_folder() / f"x{scale}.safetensors",
            {},
        )
    rows = {row["model"]: row for row in bench("--size", "33x17", "-s", 3, "--no-timing")}
    assert list(rows) == [*catalog.NETWORKS, "bicubic", "x3.safetensors"]
    kernels = 9 * (3 * 8 + 8 * 8 + 8 * 27)
    mine = rows["x3.safetensors"]
    assert mine["macs"] == mine["flops"] / 2 == kernels * 33 * 17
    assert mine["run_macs"] == pytest.approx(mine["macs"], rel=0.01)
    assert mine["params"] == mine["stored_params"] == kernels + 8 + 8 + 27
    assert all(rows[name]["run_macs"] > 0 for name in catalog.NETWORKS)


def test_an_untrained_network_is_timed(bench):
    [row] = bench(
        "--size", "40x30", "-m", "swift", "-s", 2, "--set", "layers=1", "--runs", 1, "--device", "cpu"
    )
    assert row["megapixels_per_second"] * row["latency_ms"] == pytest.approx(80 * 60 / 1e3)
    assert 2**24 < row["peak_memory_bytes"] < 2**33
    assert (row["device"], row["stored_params"]) == ("cpu", None)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--size", "0x10"], "WIDTHxHEIGHT"),
        (["--size", "1280"], "WIDTHxHEIGHT"),
        (["--size", "99999x99999", "-m", "bicubic"], "--no-timing"),
        (["--set", "groups=4"], "needs -m"),
        (["-m", "bicubic", "--set", "groups=4"], "but not bicubic"),
        (["-m", "adscpn", "--set", "grups=4"], "grups"),
        (["-m", "adscpn", "--set", "groups=5"], "multiple"),
        (["-m", "swift", "-s", 5], "2, 3, 4, 8"),
        (["-m", "absent"], "absent"),
        (["-m", "bicubic", "--device", "tpu"], "tpu"),
    ],
)
def test_bad_requests_get_one_line(srup, arguments, cause):
    outcome = srup("bench", *arguments)
    assert (outcome.code, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert cause in outcome.err
