import json

import pytest
import safetensors.torch
import torch
from samples import lively

from upscale_cli import catalog
from upscale_cli.engine.fused import fused_ops
from upscale_cli.errors import SrupError, UsageError
from upscale_cli.networks.build import build, parse_options
from upscale_cli.networks.files import load, save
from upscale_cli.networks.folded import Ops

ABLATIONS = [
    ("adscpn", {"blocks": 2, "kernel": "7x7", "esa": "full", "activation": "silu"}),
    ("adscpn", {"blocks": 2, "dynamic": False, "point_attention": False, "activation": "relu"}),
    ("adscpn", {"blocks": 1, "groups": 2, "channels": 32}),
    ("cans", {"blocks": 1, "attention": "self", "shallow": False}),
    ("cans", {"blocks": 1, "attention": "channel", "deep": False}),
    ("cans", {"blocks": 1, "attention": "spatial", "dense": False}),
]
EVERY_FORM = [(name, {}, scale) for name in catalog.NETWORKS for scale in catalog.SCALES] + [
    (name, options, 2) for name, options in ABLATIONS
]


@pytest.mark.parametrize(("name", "options", "scale"), EVERY_FORM)
def test_folded_and_drawn_forms_equal_the_training_form(name, options, scale):
    network, x = lively(name, scale, **options), torch.rand(1, 3, 19, 26) - 0.5
    expected = network.detail(x)
    assert expected.abs().mean() > 0.01
    as_on_a_gpu = Ops()
    as_on_a_gpu.pads_kernels = True
    for ops in (Ops(), as_on_a_gpu, fused_ops(torch.device("cpu"), torch.float32)):
        torch.testing.assert_close(network.fold(ops)(x), expected, atol=2e-5, rtol=0)
    inner = (..., slice(2, -2), slice(2, -2))
    torch.testing.assert_close(network.as_drawn().detail(x)[inner], expected[inner], atol=2e-5, rtol=0)


@pytest.mark.parametrize("name", catalog.NETWORKS)
def test_an_untrained_network_is_bilinear_and_every_parameter_learns(name):
    x = torch.rand(2, 3, 14, 14)
    bilinear = torch.nn.functional.interpolate(x, scale_factor=3, mode="bilinear")
    assert torch.equal(build(name, 3)(x), bilinear)
    network = lively(name, 3).requires_grad_()
    network(x).square().sum().backward()
    assert [key for key, parameter in network.named_parameters() if not parameter.grad.any()] == []


def test_adscpn_keeps_a_batchs_pictures_apart():
    network, x = lively("adscpn", 2, blocks=2), torch.rand(3, 3, 12, 12)
    torch.testing.assert_close(network(x)[1:2], network(x[1:2]))
    torch.testing.assert_close(network(x), network.train()(x))


def test_a_chain_sees_differences_only():
    network, x = lively("swift", 2), torch.rand(1, 3, 12, 12)
    shift = torch.tensor([0.3, -0.2, 4.0])[:, None, None]
    torch.testing.assert_close(network(x + shift), network(x) + shift, atol=1e-4, rtol=0)


@pytest.mark.parametrize("scale", catalog.SCALES)
def test_cans_stays_under_a_million_parameters(scale):
    assert sum(parameter.numel() for parameter in build("cans", scale).parameters()) < 1e6


def test_a_weight_file_describes_itself(tmp_path):
    network, path = lively("adscpn", 3, blocks=1, groups=4), tmp_path / "mine.safetensors"
    save(network, path, {"step": 7})
    assert catalog.read_header(path).training == {"step": 7}
    loaded, x = load(path), torch.rand(1, 3, 9, 9)
    assert (loaded.name, loaded.scale, loaded.config) == ("adscpn", 3, network.config)
    torch.testing.assert_close(loaded(x), network(x), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"format": 3}, "newer srup"), ({"scale": 4}, "do not fit"), ({"config": None}, "not a readable")],
)
def test_a_wrong_header_is_named(tmp_path, change, cause):
    header = {"format": 1, "network": "swift", "scale": 2, "config": {}, "training": {}} | change
    path = tmp_path / "odd.safetensors"
    safetensors.torch.save_file(build("swift", 2).state_dict(), path, {"srup": json.dumps(header)})
    with pytest.raises(SrupError, match=cause):
        load(path)


@pytest.mark.parametrize(
    ("name", "assignments", "cause"),
    [
        ("adscpn", ["group=4"], "unknown key 'group'"),
        ("adscpn", ["groups=5"], "multiple"),
        ("adscpn", ["groups=0"], "from 1 to"),
        ("adscpn", ["blocks=many"], "blocks should be a valid integer"),
        ("adscpn", ["esa=half"], "efficient, full"),
        ("adscpn", ["dynamic"], "KEY=VALUE"),
        ("cans", ["shallow=off", "deep=false", "dense=No"], "at least one"),
    ],
)
def test_wrong_options_are_named(name, assignments, cause):
    with pytest.raises(UsageError, match=cause):
        build(name, 2, parse_options(assignments))
