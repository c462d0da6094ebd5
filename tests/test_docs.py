"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import clips
import pytest
import torch
from PIL import Image
from samples import scene
from spandrel.architectures.Compact import Compact

from upscale_cli.training import recipes

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# What an example may assume, or what would need a network.
NOT_SRUP = ("pip ", "git ", "cd ", "cp ", "pytest", "python -m benchmarks")


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """A folder with the files that the examples name."""
    monkeypatch.chdir(tmp_path)
    Image.open(ROOT / "docs/photo.png").reduce(8).save("photo.png")
    for folder in ("photos", "more"):
        Path(folder).mkdir()
        for seed in range(2):
            Image.fromarray(scene(168, 168, seed)).save(f"{folder}/{seed}.png")
    small = Image.open("photo.png")
    small.quantize(16).save("sprite.png")
    small.convert("1").save("scan.tif", compression="group4")
    small.save("texture.dds", pixel_format="DXT1")
    with zipfile.ZipFile("comic.cbz", "w") as comic:
        comic.write("photo.png")
    Path("clips").mkdir()
    for name in ("clip.mp4", "clips/a.mkv"):
        clips.write(name, clips.moving(2))
    torch.save(Compact(num_feat=8, num_conv=1, upscale=4).state_dict(), "4xSomething.pth")


def run_line(line, srup):
    if line.startswith(NOT_SRUP):
        return
    line = re.sub("Set5|Set14", "photos", re.sub("B100|Urban100", "more", line))
    if "<" in line:
        subprocess.run(
            line.replace("srup", f"{shlex.quote(sys.executable)} -m upscale_cli"), shell=True, check=True
        )
        return
    program, *arguments = shlex.split(line, comments=True)
    assert program == "srup"
    # Timing has its own test, and here would only take time.
    outcome = srup(*arguments, *(["--no-timing"] if arguments[0] == "bench" else []))
    assert outcome.code == 0, (line, outcome.err)
    assert outcome.out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_page_holds(page, desk, srup):
    text = page.read_text()
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if language == "sh":
            for line in block.replace("\\\n", "").splitlines():
                run_line(line, srup)
        elif language == "python":
            exec(block, {})
        elif language == "toml":
            Path("recipe.toml").write_text(block)
            assert recipes.find("recipe.toml", "swift", {}) != recipes.Recipe()
