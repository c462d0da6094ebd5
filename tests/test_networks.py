import json

import pytest
import safetensors.torch
import torch
from samples import by_training_form, levels_apart, lively, scene

from upscale_cli import catalog
from upscale_cli.engine import torch_runners
from upscale_cli.engine.fused import CudnnConv
from upscale_cli.engine.onnx_runner import OnnxRunner
from upscale_cli.engine.tiler import Tiler
from upscale_cli.errors import SrupError, UsageError
from upscale_cli.networks.build import build, parse_options
from upscale_cli.networks.files import load, save
from upscale_cli.networks.stored import read_forms

ABLATIONS = [
    ("photo", {"layers": 2, "branch": False}),
    ("adscpn", {"blocks": 2, "kernel": "7x7", "esa": "full", "activation": "silu"}),
    ("adscpn", {"blocks": 2, "dynamic": False, "point_attention": False, "activation": "relu"}),
    ("adscpn", {"blocks": 1, "groups": 2, "channels": 32}),
    ("cans", {"blocks": 1, "attention": "self", "shallow": False}),
    ("cans", {"blocks": 1, "attention": "channel", "deep": False}),
    ("cans", {"blocks": 1, "attention": "spatial", "dense": False}),
]
SMALL = {"photo": {"channels": 16}, "swift": {"layers": 3}, "adscpn": {"blocks": 2}, "cans": {"blocks": 2}}
EVERY_FORM = [(name, options, scale) for name, options in SMALL.items() for scale in catalog.SCALES] + [
    (name, options, 2) for name, options in ABLATIONS
]


@pytest.mark.parametrize(("name", "options", "scale"), EVERY_FORM)
def test_each_back_end_and_the_drawn_form_equal_the_training_form(name, options, scale, monkeypatch):
    network, pixels = lively(name, scale, **options), scene(19, 27).astype("float32") / 255
    graph = network.graph()
    runners = [OnnxRunner(graph, "fp32"), torch_runners.TorchGraphRunner(graph, "cpu", "fp32")]
    monkeypatch.setattr(torch_runners, "fastest_conv", lambda _: CudnnConv)  # with a GPU's shapes of kernel
    runners.append(torch_runners.TorchGraphRunner(graph, "cpu", "fp32"))
    for tiler in map(Tiler.of, runners):
        assert levels_apart(tiler.upscale(pixels), by_training_form(network, pixels)) < 2e-5
    half = Tiler.of(OnnxRunner(graph, "fp16")).upscale(pixels)  # as WebGPU is given it
    assert levels_apart(half, by_training_form(network, pixels)) < 1 / 255

    x, inner = torch.rand(1, 3, 16, 24) - 0.5, (..., slice(2, -2), slice(2, -2))
    expected = network.detail(x)
    assert expected.abs().mean() > 0.01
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
    [
        ({"format": 3}, "newer srup"),
        ({"scale": 4}, "do not fit"),
        *(
            ({"config": {"channels": c, "layers": n}}, "do not fit")
            for c, n in [(48, 11), (48, 13), (32, 12)]
        ),
        ({"config": None}, "not a readable"),
    ],
)
def test_a_wrong_header_is_named(tmp_path, change, cause):
    header = {
        "format": 1,
        "network": "swift",
        "scale": 2,
        "config": {"channels": 48, "layers": 12},
        "training": {},
    } | change
    path = tmp_path / "odd.safetensors"
    safetensors.torch.save_file(build("swift", 2).state_dict(), path, {"srup": json.dumps(header)})
    for read in (load, read_forms):
        with pytest.raises(SrupError, match=cause):
            read(path)


@pytest.mark.parametrize(
    ("name", "assignments", "cause"),
    [
        ("adscpn", ["group=4"], "unknown key 'group'"),
        ("adscpn", ["groups=5"], "multiple"),
        ("adscpn", ["groups=0"], "from 1 to"),
        ("adscpn", ["blocks=many"], "blocks should be a valid integer"),
        ("adscpn", ["esa=half"], "efficient.*full"),
        ("adscpn", ["dynamic"], "KEY=VALUE"),
        ("cans", ["shallow=off", "deep=false", "dense=No"], "at least one"),
    ],
)
def test_wrong_options_are_named(name, assignments, cause):
    with pytest.raises(UsageError, match=cause):
        build(name, 2, parse_options(assignments))
