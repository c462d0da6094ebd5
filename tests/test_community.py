import json
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from skimage import data
from spandrel.architectures.Compact import Compact
from spandrel.architectures.SPAN import SPAN
from spandrel.architectures.SwinIR import SwinIR

from upscale_cli.engine.loader import Engine
from upscale_cli.errors import SrupError
from upscale_cli.networks import community
from upscale_cli.networks.stored import Forms
from upscale_cli.options import EngineOptions, Precision


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def compact(channels=3, scale=2):
    return Compact(num_in_ch=channels, num_out_ch=channels, num_feat=8, num_conv=2, upscale=scale).eval()


def swin():
    return SwinIR(
        embed_dim=12, depths=[2], num_heads=[2], window_size=8, upscale=2, upsampler="pixelshuffledirect"
    ).eval()


def saved(model, folder):
    torch.save({"params_ema": model.state_dict()}, folder / "model.pth")
    return folder / "model.pth"


def test_both_kinds_of_file_give_the_models_own_result(tmp_path):
    model, x = compact(), torch.rand(2, 3, 9, 5)
    safetensors.torch.save_file(model.state_dict(), tmp_path / "model.safetensors")
    for path in (saved(model, tmp_path), tmp_path / "model.safetensors"):
        foreign = community.load(path)
        assert (foreign.scale, foreign.halo, foreign.whole) == (2, 4, False)
        torch.testing.assert_close(foreign.module(x), model(x).clamp(0, 1))


def test_span_is_merged_once_and_its_reach_is_known(tmp_path):
    model, x = (
        SPAN(num_in_ch=3, num_out_ch=3, feature_channels=8, upscale=2, norm=False).eval(),
        torch.rand(1, 3, 9, 9),
    )
    foreign = community.load(saved(model, tmp_path))
    assert foreign.halo == 1 + 6 * 3 + 1 + 1
    torch.testing.assert_close(foreign.module(x), model(x).clamp(0, 1))


def test_grey_and_rgba_models_take_rgb(tmp_path):
    x = torch.rand(2, 3, 6, 7)
    grey, rgba = compact(1), compact(4)
    expected = torch.cat([grey(plane) for plane in x.split(1, 1)], 1)
    torch.testing.assert_close(community.load(saved(grey, tmp_path)).module(x), expected.clamp(0, 1))
    expected = rgba(torch.cat([x, torch.ones(2, 1, 6, 7)], 1))[:, :3]
    torch.testing.assert_close(community.load(saved(rgba, tmp_path)).module(x), expected.clamp(0, 1))


@pytest.mark.filterwarnings("ignore:torch.meshgrid")
def test_size_rules_and_precisions_are_the_models(tmp_path):
    foreign = community.load(saved(swin(), tmp_path))
    assert (foreign.architecture, foreign.halves, foreign.halo) == ("SwinIR", ("bf16",), None)
    for height, width in [(1, 1), (3, 21)]:
        assert foreign.module(torch.rand(1, 3, height, width)).shape == (1, 3, 2 * height, 2 * width)
    assert foreign.width * 4 > 20_000  # bytes for each pixel
    x = torch.rand(1, 3, 19, 21)
    exact = foreign.module(x)
    torch.testing.assert_close(foreign.module.bfloat16()(x.bfloat16()).float(), exact, atol=0.05, rtol=0)


def test_tiles_do_not_show_where_the_reach_is_known(tmp_path):
    model, pixels = compact(), data.astronaut()[100:150, 200:270]
    upscaler = Engine(EngineOptions(str(saved(model, tmp_path)), "cpu", Precision.FP32, 24)).at(2)
    whole = model(torch.tensor(pixels).permute(2, 0, 1)[None] / 255).clamp(0, 1)[0].permute(1, 2, 0) * 255
    assert np.abs(upscaler.upscale(pixels) - whole.detach().numpy()).max() < 0.51


@pytest.mark.parametrize("suffix", [".pth", ".safetensors"])
@pytest.mark.parametrize("scale", [1, 3])
def test_compact_models_run_at_their_own_scale_and_from_safetensors_as_a_graph(tmp_path, scale, suffix):
    model, pixels = compact(scale=scale), data.astronaut()[100:150, 200:270]
    safetensors.torch.save_file(model.state_dict(), saved(model, tmp_path).with_suffix(".safetensors"))
    engine = Engine(EngineOptions(str(tmp_path / f"model{suffix}"), "cpu", Precision.FP32, 24))
    assert (engine.scales, engine.card.alpha) == ((scale,), "swift")
    assert isinstance(engine._only, Forms) == (suffix == ".safetensors")
    whole = model(torch.tensor(pixels).permute(2, 0, 1)[None] / 255).clamp(0, 1)[0].permute(1, 2, 0) * 255
    assert np.abs(engine.at(scale).upscale(pixels) - whole.detach().numpy()).max() < 0.51


@pytest.mark.parametrize(("sampling", "expected"), [(False, "bf16"), (True, "fp32")])
def test_half_precision_is_automatic_only_where_it_agrees_at_a_tiles_width(
    tmp_path, monkeypatch, sampling, expected
):
    class Sampling(torch.nn.Module):
        """Like DySample, it may compute columns' numbers in the precision that it runs in."""

        def forward(self, x):
            columns = torch.arange(x.shape[3]).to(x.dtype if sampling else int).long()
            return x[..., columns.clamp(max=x.shape[3] - 1)]

    monkeypatch.setattr(
        community, "load", lambda _: community.Foreign(Sampling(), 1, "Fake", ("bf16",), None, False)
    )
    monkeypatch.setattr("upscale_cli.engine.placed.has_vnni", lambda: True)
    monkeypatch.setattr("upscale_cli.engine.devices.has_native_bf16", lambda _: True)
    tiler = Engine(EngineOptions(str(saved(compact(), tmp_path)), "cpu")).at(1)
    assert (tiler.precision, tiler.precision_for("uint16")) == (expected, "fp32")
    pixels = data.astronaut()[:8].repeat(3, 1)
    assert np.abs(tiler.upscale(pixels).astype(int) - pixels).max() <= 1


def test_a_tile_that_fails_in_half_precision_is_redone_in_fp32(tmp_path, monkeypatch):
    class Fussy(torch.nn.Module):
        def forward(self, x):
            if x.dtype != torch.float32:
                raise RuntimeError("not implemented for 'BFloat16'")
            return x

    monkeypatch.setattr(
        community, "load", lambda _: community.Foreign(Fussy(), 1, "Fake", ("bf16",), None, False)
    )
    tiler, pixels = (
        Engine(EngineOptions(str(saved(compact(), tmp_path)), "cpu", Precision.BF16)).at(1),
        data.astronaut()[:9, :9],
    )
    assert np.array_equal(tiler.upscale(pixels), pixels)


def test_eval_and_bench_count_a_community_model(srup, tmp_path):
    path = saved(compact(), tmp_path)
    Image.fromarray(data.astronaut()[:40, :40]).save(tmp_path / "a.png")
    kernels = 9 * (3 * 8 + 2 * 8 * 8 + 8 * 12)
    expected = {"scale": 2, "params": kernels + 3 * 2 * 8 + 12, "macs": kernels * 1280 * 720}
    for command in (["eval", "-d", tmp_path], ["bench", "--no-timing"]):
        assert json.loads(srup(*command, "-m", path, "--json").out).items() >= expected.items()


class Trap:
    """Unpickled without care, this creates a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("suffix", [".pth", ".pt", ".ckpt"])
def test_code_in_a_file_is_never_run(tmp_path, suffix, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    torch.save({"params": compact().state_dict(), "extra": Trap(tmp_path / "ran")}, tmp_path / f"m{suffix}")
    with pytest.raises(SrupError, match="never runs"):
        community.load(tmp_path / f"m{suffix}")
    assert not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_refused(tmp_path):
    torch.jit.trace(compact(), torch.rand(1, 3, 4, 4)).save(tmp_path / "m.pt")
    with pytest.raises(SrupError, match="never runs"):
        community.load(tmp_path / "m.pt")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: [1, 2], "no named weights"),
        (lambda: {"weight": torch.zeros(1)}, "architecture"),
        (lambda: compact().state_dict() | {"body.2.weight": torch.zeros(1)}, "do not fit"),
    ],
)
def test_unusable_models_are_named(tmp_path, content, cause):
    torch.save(content(), tmp_path / "m.pth")
    with pytest.raises(SrupError, match=f"m.pth: .*{cause}"):
        community.load(tmp_path / "m.pth")


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "spandrel", None)
    with pytest.raises(SrupError, match="'community' extra"):
        community.load(saved(compact(), tmp_path))
