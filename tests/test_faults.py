"""Real processes and real faults: signals, full and read-only disks, closed pipes, a dying worker."""

import json
import os
import pty
import shlex
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scenes import blocks, get, noise, put, rows, shown

from upscale_cli.jobs.cluster import _take_cores

SRUP = [sys.executable, "-m", "upscale_cli"]
BATCH = ["batch", "in", "-o", "out", "-m", "nearest", "--json"]
OUT = Path("out")
COUNT = 24


@pytest.fixture(autouse=True)
def pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(COUNT):
        put(tmp_path / f"in/{seed}.png", noise(300, 300, seed=seed), compress_level=0)


def start(*arguments, **options):
    return subprocess.Popen(
        [*SRUP, *arguments], **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    )


def leftovers():
    return list(OUT.glob(".*.part"))


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def whole_results():
    """How many there are, having checked each."""
    for name in (names := shown(OUT)):
        assert np.array_equal(get(OUT / name), blocks(get(f"in/{name}"), 4))
    return len(names)


def on_a_tiny_disk(script):
    """Run a script with 1 MB mounted on `out`, in a namespace of its own. This binds root too."""
    OUT.mkdir()
    shell = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=1m tmpfs out"
    if subprocess.run(shlex.join([*shell, mount]), shell=True, capture_output=True).returncode:
        pytest.skip("cannot mount a private file system here")
    prelude = f'srup() {{ {shlex.join(SRUP)} "$@" -m nearest; echo "exit $?"; }}; {mount}'
    return subprocess.run([*shell, f"{prelude}; {script}"], capture_output=True, text=True)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_batch_goes_on(srup, how):
    process = start(*BATCH, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler))
    process.stdout.readline()
    until(leftovers)
    process.send_signal(how)
    _, errors = process.communicate()
    if how == signal.SIGINT:
        assert (process.returncode, errors.count(b"\n"), leftovers()) == (130, 1, [])
    finished = whole_results()
    assert 0 < finished < COUNT

    summary = rows(srup(*BATCH))[-1]
    assert (summary["current"], summary["written"], leftovers()) == (finished, COUNT - finished, [])
    assert whole_results() == COUNT


def test_two_runs_fill_one_folder():
    for process in [start(*BATCH), start(*BATCH)]:
        summary = json.loads(process.communicate()[0].splitlines()[-1])
        assert (process.returncode, summary["written"] + summary["current"]) == (0, COUNT)
    assert (whole_results(), leftovers()) == (COUNT, [])


def test_a_full_disk():
    done = on_a_tiny_disk(
        "srup upscale in/0.png -s 8 -o out/big.bmp; ls -A out; srup batch in -o out -q; cp -a out full;"
        "mount -o remount,size=99m out; srup batch in -o out -q; cp -a out whole"
    )
    assert done.stdout == "exit 1\nexit 1\nexit 0\n"
    assert done.stderr.startswith("srup: out/big.bmp: No space left on device\n")
    assert all(line.endswith("No space left on device") for line in done.stderr.splitlines())
    os.replace("full", OUT)
    assert whole_results() < COUNT and not leftovers()
    assert len(shown(Path("whole"))) == COUNT


def test_a_read_only_folder():
    done = on_a_tiny_disk("mount -o remount,ro out; srup upscale in/0.png -o out; srup batch in -o out")
    assert done.stdout == "exit 1\nexit 2\n"
    assert done.stderr.splitlines() == [
        "srup: out/0_x4.png: Read-only file system",
        "srup: cannot write to out: Read-only file system",
    ]


@pytest.mark.parametrize("arguments", [["upscale", "in/0.png", "-m", "nearest", "-o", "-"], BATCH])
def test_a_closed_pipe(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    process = start(*arguments, stdout=writer)
    os.close(writer)
    assert (process.communicate()[1], process.returncode, leftovers()) == (b"", 1, [])


def test_a_terminal_gets_a_bar_with_the_rate():
    screen, terminal = pty.openpty()
    process = start(*BATCH, stderr=terminal, env={**os.environ, "TERM": "xterm"})
    seen = b""
    while b"a second" not in seen:
        assert process.poll() is None
        seen += os.read(screen, 1 << 16)
    process.kill()
    process.communicate()
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize("address", ["", "bad://127.0.0.1:1", "127.0.0.1"])
def test_a_malformed_cluster_address(srup, address):
    pytest.importorskip("distributed")
    done = srup(*BATCH, "--cluster", address)
    assert done.code == 2 and "takes an address" in done.err


def test_a_cluster_survives_a_killed_worker(srup):
    distributed = pytest.importorskip("distributed")
    Path("in/cut.png").write_bytes(Path("in/0.png").read_bytes()[:9000])
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        ThreadPoolExecutor(1) as pool,
    ):
        command = [*BATCH, "--cluster", cluster.scheduler_address]
        running = pool.submit(srup, *command)
        until(lambda: running.done() or (shown(OUT) and leftovers()))
        os.kill(cluster.workers[0].pid, signal.SIGKILL)
        assert len(shown(OUT)) < COUNT
        done = running.result()
        summary = rows(done)[-1]
        assert (done.code, summary["written"] + summary["current"], summary["failed"]) == (1, COUNT, 1)
        assert "srup: in/cut.png: " in done.err
        assert (whole_results(), leftovers()) == (COUNT, [])
        assert rows(srup(*command))[-1]["current"] == rows(srup(*BATCH))[-1]["current"] == COUNT


def test_a_dask_worker_takes_its_share_of_the_cores(monkeypatch):
    distributed = pytest.importorskip("distributed")
    worker = SimpleNamespace(nanny="tcp://127.0.0.1:1", address="tcp://127.0.0.1:2")
    monkeypatch.setattr(distributed, "get_worker", lambda: worker)
    monkeypatch.setattr("upscale_cli.jobs.cluster.cores", lambda: 16)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("MKL_NUM_THREADS", "3")
    _take_cores(Counter({"127.0.0.1": 2}))
    assert (os.environ["OMP_NUM_THREADS"], os.environ["MKL_NUM_THREADS"]) == ("8", "3")
