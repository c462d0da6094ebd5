import json
import os
import re
import shutil
import subprocess
import sys

from upscale_cli import catalog


def test_help_imports_nothing_heavy():
    script = "import sys; from upscale_cli.cli.app import run; run(['--help']); print(*sys.modules)"
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "upscale" in said
    assert not {"torch", "numpy", "cv2", "pyvips", "onnxruntime"} & set(said.split())


def test_version_and_completion(srup):
    assert re.fullmatch(r"srup \d+\.\d+\.\d+\n", srup("--version").out)
    asking = {"_SRUP_COMPLETE": "complete_bash", "COMP_WORDS": "srup b", "COMP_CWORD": "1"}
    done = subprocess.run(
        [sys.executable, "-m", "upscale_cli"], env=os.environ | asking, capture_output=True, text=True
    )
    assert done.stdout.split() == ["batch", "bench"]


def test_models_lists_built_in_and_user_files(srup):
    folder = catalog.user_folder()
    folder.mkdir(parents=True)
    shutil.copy(catalog.find("swift").files[3], folder / "[bold]mine.safetensors")
    (folder / "broken.safetensors").write_text("nothing")
    outcome = srup("models", "--json")
    scales = {row["model"]: row["scales"] for row in map(json.loads, outcome.out.splitlines())}
    assert (scales["photo"], scales["adscpn"], scales["[bold]mine"]) == ([2, 3, 4], [2, 3, 4, 8], [3])
    assert "broken.safetensors: not a readable weight file" in outcome.err
    assert "[bold]mine" in srup("models").out
