"""The engine inside another program's process, which has no torch."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import safetensors.torch
from spandrel.architectures.Compact import Compact

from upscale_cli import catalog
from upscale_cli.engine.onnx_runner import X86

SCRIPT = """
import json, os, signal, sys
sys.modules["torch"] = None  # as in a light install
import numpy
before = dict(os.environ)
from upscale_cli import SrupError
from upscale_cli.engine.loader import Engine, EngineOptions, Precision

pixels, said = numpy.random.default_rng(0).integers(0, 256, (130, 130, 3), "uint8"), {}
for model in sys.argv[1:]:
    tiler = Engine(EngineOptions(model)).at(4)
    said[model] = tiler.precision, tiler.upscale(pixels[:20, :20]).shape
for options in ({"precision": Precision.BF16}, {"device": "cuda"}, {"model": "x.pth"}):
    try:
        Engine(EngineOptions(**options)).at(4)
    except SrupError as error:
        said.setdefault("refusals", []).append(str(error))
changed = {name for name, _ in os.environ.items() ^ before.items()}
said["environment"] = changed <= {"LD_LIBRARY_PATH"}  # which importing OpenCV sets
tiler = Engine(EngineOptions()).at(4)
expected = tiler.upscale(pixels)
if os.fork() == 0:
    signal.alarm(30)
    sys.exit(int((tiler.upscale(pixels) != expected).any()))
said["child"] = os.wait()[1]
print(json.dumps(said))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_models_run_without_torch_and_after_a_fork_and_leave_the_host_alone(tmp_path):
    (home := tmp_path / "home").mkdir()
    (tmp_path / "x.pth").touch()
    safetensors.torch.save_file(
        Compact(num_feat=8, num_conv=1, upscale=4).state_dict(), tmp_path / "c.safetensors"
    )
    models = [*(card.name for card in catalog.built_in()), "c.safetensors"]
    environment = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"], str(home))
    environment |= {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    del environment["ORT_DISABLE_TELEMETRY"]
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, *models], env=environment, cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    said = json.loads(done.stdout)
    assert all(said[model][1] == [80, 80, 3] for model in models)
    assert said["photo"][0] == ("int8" if X86 else "fp32")
    assert [refusal.endswith("pip install torch") for refusal in said["refusals"]] == [True] * 3
    assert (said["environment"], said["child"], list(home.iterdir())) == (True, 0, [])


def test_the_light_install_lacks_only_torch():
    root = Path(__file__).parent.parent
    everything = tomllib.loads((root / "pyproject.toml").read_text())["project"]["dependencies"]
    light = (root / "requirements-light.txt").read_text().splitlines()[1:]
    assert light == [each for each in everything if not each.startswith("torch")]
