import os
from dataclasses import dataclass

import pytest
from hypothesis import settings
from mirror import server  # noqa: F401

from upscale_cli.cli.app import run

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("HF_HOME", os.path.expanduser("~/.cache/huggingface"))  # VGG16 is downloaded once

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def private_folders(tmp_path_factory, monkeypatch):
    """Keep tests out of the user's cache and data folders."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    monkeypatch.setenv("XDG_DATA_HOME", str(home / "data"))
    monkeypatch.setenv("SRUP_MODEL_MIRROR", home.as_uri())  # so that no test asks the real hosts


@pytest.fixture(scope="session")
def vgg():
    from upscale_cli.errors import SrupError
    from upscale_cli.quality.scores.perceptual import vgg_file

    try:
        return vgg_file()
    except SrupError as error:
        pytest.skip(str(error))


@pytest.fixture
def srup(capsys):
    """Run a command line in this process, which spares each test torch's import."""

    def call(*arguments):
        code = run([os.fspath(a) if isinstance(a, os.PathLike) else str(a) for a in arguments])
        return Outcome(code, *capsys.readouterr())

    return call
