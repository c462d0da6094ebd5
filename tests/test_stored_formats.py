"""What earlier releases stored, written out by hand so that no change to a format can pass unseen."""

import hashlib
import json

import pytest
import safetensors.torch
import torch
from PIL import Image
from samples import scene
from scenes import rows

from upscale_cli.networks.files import load
from upscale_cli.training.runs import CHECKPOINT, load_checkpoint


@pytest.mark.parametrize("network", ["swift", "photo"])
def test_weights_of_format_1_open(tmp_path, network):
    header = {
        "format": 1,
        "network": network,
        "scale": 2,
        "config": {"channels": 4, "layers": 1},
        "training": {},
    }
    shapes = {"head": (4, 3, 3, 3), "body.0": (4, 4, 3, 3), "tail": (12, 4, 3, 3)}
    tensors = {f"{name}.weight": torch.zeros(shape).half() for name, shape in shapes.items()}
    tensors |= {f"{name}.bias": torch.full(shape[:1], 0.125).half() for name, shape in shapes.items()}
    tensors["tail.weight"][:, 0, 1, 1] = 1
    safetensors.torch.save_file(tensors, tmp_path / "old.safetensors", {"srup": json.dumps(header)})
    result = load(tmp_path / "old.safetensors")(torch.full((1, 3, 2, 2), 0.25))
    torch.testing.assert_close(result, torch.full((1, 3, 4, 4), 0.25 + 3 * 0.125))


@pytest.mark.parametrize(("version", "network"), [(1, "swift"), (1, "photo"), (2, "photo"), (3, "swift")])
def test_a_run_of_each_format_resumes(srup, tmp_path, version, network):
    (data := tmp_path / "data").mkdir()
    for seed in range(2):
        Image.fromarray(scene(32, 32, seed)).save(data / f"{seed}.png")
    recipe = {"optimizer": "soap", "lr": 1e-9, "weight_decay": 0, "schedule": "linear", "loss": "l1"}
    recipe |= {"polish": 0.25, "chroma": 0.5, "batch": 2, "crop": 12, "patch": 0, "clip": 1, "average": 0.9}
    recipe |= {"detail": 0.5, "damage": False, "drawings": 0, "seed": 0}
    plan = {"network": network, "scale": 2, "options": {"channels": 4, "layers": 1}, "recipe": recipe}
    plan |= {"data": [str(data)], "validation": None, "steps": 6, "minutes": None, "earlier": None}
    pictures = hashlib.sha256(b"[('0.png', (32, 32)), ('1.png', (32, 32))]").hexdigest()
    standing = {"step": 5, "seconds": 1, "pictures": pictures, "log": [{"step": 0, "minutes": 0, "psnr": 1}]}
    flat = torch.arange(704) / 2**16
    state = {"weights": flat, "averaged": flat.clone(), "mean": 0 * flat, "square": 1 + flat}
    state["count"] = torch.tensor(5.0)
    for index, sides in enumerate([(4, 27), (4, 36), (12, 36)]):
        for name, side in zip(("left", "right"), sides, strict=True):
            state |= {f"{index}.{name}{part}": torch.eye(side)[None] for part in ("", "_covariance")}
    (run := tmp_path / "run").mkdir()
    header = json.dumps({"format": version, "plan": plan, "standing": standing})
    safetensors.torch.save_file(state, run / "checkpoint.safetensors", {"srup-run": header})

    assert srup("train", "--out", run, "--resume", "-m", network, "--device", "cpu").code == 0
    tail = load(run / "weights.safetensors").tail
    torch.testing.assert_close(tail.bias, flat[8:20], atol=1e-6, rtol=0)
    torch.testing.assert_close(tail.weight.permute(0, 2, 3, 1).flatten(), flat[272:], atol=1e-6, rtol=0)


def test_a_run_of_format_1_keeps_the_size_that_swift_had(tmp_path):
    plan = {"network": "swift", "scale": 4, "options": {"layers": 9}, "recipe": {}, "data": []}
    plan |= {"validation": None, "steps": 6, "minutes": None}
    header = json.dumps({"format": 1, "plan": plan, "standing": {}})
    safetensors.torch.save_file({"count": torch.ones(())}, tmp_path / CHECKPOINT, {"srup-run": header})
    assert load_checkpoint(tmp_path)[0].options == {"channels": 32, "layers": 9}


@pytest.mark.parametrize(
    "stored",
    [
        {"version": 1, "recipe": "9c48ff3478f4dfeadaeef674b382bb3c"},
        {
            "version": 2,
            "settings": "ee59089989ea69a2880d738948f80094",
            "weights": [["model", 4, "4ad71c2c3ecaf876"]],
        },
    ],
)
def test_a_batch_record_of_each_format_is_honoured(srup, tmp_path, stored):
    source, result = tmp_path / "a.png", tmp_path / "out/a.png"
    (tmp_path / "out/.srup").mkdir(parents=True)
    record = {"name": "a.png", "path": str(source), **stored}
    for key, path in [("source", source), ("result", result)]:
        Image.fromarray(scene(8, 8)).save(path)
        content = path.read_bytes()
        record[key] = {"size": len(content), "times": [0], "sha256": hashlib.sha256(content).hexdigest()}
    (tmp_path / "out/.srup/.7f071235805fbf58a2524f77bff76e13").write_text("\n" + json.dumps(record))
    done = srup("batch", source, "-o", tmp_path / "out", "-m", "nearest", "--json")
    assert rows(done)[0]["status"] == "current"
