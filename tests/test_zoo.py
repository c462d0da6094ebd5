"""Others' models by name, from a mirror on the loopback interface."""

import hashlib
import io
import json
import os
import re

import numpy as np
import pytest
import torch
from PIL import Image
from samples import scene
from spandrel.architectures.Compact import Compact

from upscale_cli import catalog
from upscale_cli.errors import SrupError
from upscale_cli.zoo import named
from upscale_cli.zoo.checkpoints import read_tensors

GENERAL, WEAK, LARGE = "realesr-general-x4v3.pth", "realesr-general-wdn-x4v3.pth", "RealESRGAN_x4plus.pth"


def network(seed):
    torch.manual_seed(seed)
    return Compact(num_feat=8, num_conv=1, upscale=4)


@pytest.fixture
def mirror(server, tmp_path, monkeypatch):
    """The real table, with three of its files replaced by tiny ones."""
    table = named.TABLE.read_text(encoding="utf-8")
    for seed, name in enumerate((GENERAL, WEAK, LARGE)):
        torch.save({"params": network(seed).state_dict()}, saved := io.BytesIO())
        body = server.files[name] = saved.getvalue()
        pin = f'{name}", size = {len(body)}, sha256 = "{hashlib.sha256(body).hexdigest()}"'
        table = re.sub(re.escape(name) + r'", size = \d+, sha256 = "\w+"', pin, table)
    (tmp_path / "table.toml").write_text(table, encoding="utf-8")
    monkeypatch.setattr(named, "TABLE", tmp_path / "table.toml")
    monkeypatch.setenv(named.MIRROR, server.url)
    monkeypatch.chdir(tmp_path)
    Image.fromarray(scene(24, 24, 0)).save("a.png")
    return server


def enlarged(srup, *flags):
    outcome = srup("upscale", "a.png", "-o", "b.png", "--overwrite", "--precision", "fp32", *flags)
    assert outcome.code == 0, outcome.err
    return np.array(Image.open("b.png"), int)


def listed(srup):
    return {row["model"]: row for row in map(json.loads, srup("models", "--json").out.splitlines())}


def test_the_table_answers_to_real_esrgans_names(monkeypatch):
    monkeypatch.delenv(named.MIRROR)
    script = "RealESRGAN_x4plus RealESRNet_x4plus RealESRGAN_x4plus_anime_6B RealESRGAN_x2plus"
    for name in f"{script} realesr-animevideov3 realesr-general-x4v3".split():
        assert named.find(name).file.url.endswith(f"/{name}.pth")
    for name in (
        "realesrgan-x4plus",
        "realesrgan-x4plus-anime",
        "realesrnet-x4plus",
    ):  # those of its ncnn build
        assert named.find(name).file.url.startswith("https://github.com/xinntao/Real-ESRGAN/releases/")
    assert len({bytes.fromhex(model.file.sha256) for model in named.models()}) == len(named.models())


@pytest.mark.parametrize(
    ("name", "alias", "file", "seed"),
    [
        ("realesr-general", "REALESR-general-x4v3", GENERAL, 0),
        ("realesrgan-x4plus", "RealESRGAN_x4plus", LARGE, 2),
    ],
)
def test_a_model_downloads_once_and_is_its_file(srup, mirror, name, alias, file, seed):
    assert listed(srup)[name].items() >= {"installed": False, "licence": "BSD-3-Clause"}.items()
    torch.save(network(seed).state_dict(), "own.pth")
    for each in (name, alias):
        assert abs(enlarged(srup, "-m", each) - enlarged(srup, "-m", "own.pth")).max() <= 1
    assert mirror.requests == [(file, 0)]
    assert listed(srup)[name]["installed"]


@pytest.mark.parametrize("share", [0, 0.25, 1])
def test_denoise_mixes_the_general_models_weights(srup, mirror, share):
    strong, weak = network(0).state_dict(), network(1).state_dict()
    torch.save({key: share * strong[key] + (1 - share) * weak[key] for key in strong}, "own.pth")
    mixed = enlarged(srup, "-m", "realesr-general", "--denoise", share)
    assert abs(mixed - enlarged(srup, "-m", "own.pth")).max() <= 1
    assert ((WEAK, 0) in mirror.requests) == (share < 1)
    assert srup("upscale", "a.png", "-m", "realesr-general", "--sharpen", 1).code == 2


def test_other_bytes_are_never_used(srup, mirror):
    mirror.files[GENERAL] = mirror.files[WEAK]
    assert "does not match its SHA-256" in srup("upscale", "a.png", "-m", "realesr-general").err
    assert not listed(srup)["realesr-general"]["installed"]


def test_without_a_server_the_file_can_be_put_in_place(srup, mirror):
    body = mirror.files.pop(GENERAL)
    outcome = srup("upscale", "a.png", "-m", "realesr-general")
    assert (outcome.code, outcome.err.count("\n")) == (1, 1)
    with open(os.path.join(outcome.err.rpartition(" in ")[2].strip(), GENERAL), "wb") as file:
        file.write(body)
    assert enlarged(srup, "-m", "realesr-general").shape == (96, 96, 3)
    assert len(mirror.requests) == 1


def test_the_users_own_file_keeps_its_name(mirror):
    catalog.user_folder().mkdir(parents=True)
    torch.save(network(5).state_dict(), own := catalog.user_folder() / LARGE)
    assert catalog.find("RealESRGAN_x4plus").foreign == own
    before = own.read_bytes()
    assert catalog.find("realesrgan-x4plus").foreign != own
    assert own.read_bytes() == before


def test_a_checkpoint_is_read_as_torch_reads_it(tmp_path):
    storage = torch.arange(24.0)
    tensors = {"turned": storage[4:16].view(3, 4).T, "half": storage.half(), "one": storage[3]}
    torch.save({"params": {}, "params_ema": tensors}, tmp_path / "a.pth")
    read = read_tensors(tmp_path / "a.pth")
    assert {key: read[key].tolist() for key in read} == {key: tensors[key].tolist() for key in tensors}


def test_a_checkpoints_code_never_runs(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    torch.save({"params": Trap()}, tmp_path / "a.pth")
    with pytest.raises(SrupError, match="not a file of plain weights"):
        read_tensors(tmp_path / "a.pth")
    assert not (tmp_path / "sprung").exists()
