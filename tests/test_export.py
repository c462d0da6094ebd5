import numpy as np
import onnx
import onnxruntime
import pytest
from samples import lively
from skimage import data

from upscale_cli.engine.loader import Engine
from upscale_cli.networks.files import save
from upscale_cli.options import EngineOptions, Precision


def write_weights(path, name, scale, options):
    save(lively(name, scale, **options), path, {})
    return path


@pytest.mark.parametrize(
    ("name", "scale", "options"),
    [
        ("photo", 3, {"layers": 2, "channels": 16}),
        ("swift", 8, {"layers": 2}),
        ("adscpn", 4, {"blocks": 1, "channels": 16}),
        ("cans", 2, {"blocks": 1, "channels": 16}),
    ],
)
def test_onnx_runtime_gives_the_products_picture_at_any_size(srup, tmp_path, name, scale, options):
    weights = write_weights(tmp_path / "net.safetensors", name, scale, options)
    outcome = srup("export", "-m", weights, "-o", tmp_path / "net.onnx")
    assert (outcome.code, outcome.err) == (0, "")
    assert b"upscale_cli" not in (tmp_path / "net.onnx").read_bytes()
    onnx.checker.check_model(tmp_path / "net.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    upscaler = Engine(EngineOptions(str(weights), "cpu", Precision.FP32)).at(scale)
    assert session.run(None, {"input": np.zeros((1, 3, 1, 1), "float32")})[0].shape == (1, 3, scale, scale)
    for height, width in [(1, 2), (2, 7), (48, 48), (61, 130)]:
        pixels = data.astronaut()[100 : 100 + height, 150 : 150 + width].astype(np.float32) / 255
        [[exported, _]] = session.run(
            ["output"], {"input": np.stack([pixels, 1 - pixels]).transpose(0, 3, 1, 2)}
        )
        error = exported.transpose(1, 2, 0) - upscaler.upscale(pixels).clip(0, 1)
        assert np.mean(error**2) < 10**-4.5


def test_refusals_leave_files_as_they_were(srup, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights = write_weights(tmp_path / "net.safetensors", "swift", 2, {"layers": 1})
    (tmp_path / "net_x2.onnx").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "already exists" in srup("export", "-m", weights).err
    assert "only by 2" in srup("export", "-m", weights, "-s", 4).err
    assert "own trained networks" in srup("export", "-m", "bicubic").err
    assert "weight file itself" in srup("export", "-m", weights, "-o", weights, "--overwrite").err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
