import json
import os
import re
import shutil
import subprocess
import sys

from scenes import put

from upscale_cli import catalog
from upscale_cli.cli.app import expanded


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


def test_wildcards_are_matched_as_windows_users_expect(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a [1].jpg", "a 1.jpg", "b.png"):
        (tmp_path / name).touch()
    given = ["*.jpg", "a [1].jpg", "a [?].jpg", "*.gif", "%PATH%"]
    assert expanded(given) == ["a 1.jpg", "a [1].jpg", "a [1].jpg", "a [1].jpg", "*.gif", "%PATH%"]


def test_output_in_an_encoding_that_lacks_its_characters(tmp_path):
    command = [sys.executable, "-m", "upscale_cli", "upscale", put(tmp_path / "я猫.png"), "-m", "nearest"]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1251"}, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert "я\\u732b_x4.png: 12x8 to 48x32" in done.stdout.decode("cp1251")


def test_ctrl_c_while_a_library_loads():
    script = """if True:
        import signal, sys
        from upscale_cli.__main__ import main

        class Finder:
            def find_spec(self, name, *_):
                try:
                    name == "typer" and signal.raise_signal(signal.SIGINT)
                except KeyboardInterrupt:
                    raise ImportError("initialization failed") from None

        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.meta_path.insert(0, Finder())
        main()
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"")
