import os
import shutil
import sys
from concurrent.futures import wait
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import Tinting, blocks, get, noise, put, rows, shown, tinting_runners

from upscale_cli.atomic import Occupied, clear_leftovers, staged
from upscale_cli.catalog import Card
from upscale_cli.engine.runner import NotFinite
from upscale_cli.errors import UsageError
from upscale_cli.jobs import lane
from upscale_cli.jobs.plan import Task, _without_clashes
from upscale_cli.jobs.records import Records

IN, OUT = Path("in"), Path("out")


@pytest.fixture
def batch(srup, tmp_path, monkeypatch):
    """Run a batch in a scratch folder, and return its exit code and the counts that are not 0."""
    monkeypatch.chdir(tmp_path)

    def call(line="in -o out"):
        call.last = done = srup("batch", "-m", "nearest", "--json", *line.split())
        summary = rows(done)[-1] if done.out else {}
        return done.code, {key: count for key, count in summary.items() if type(count) is int and count}

    return call


def test_names_and_folders_are_kept_and_one_bad_file_stops_nothing(batch):
    names = ["a.png", "deep/er/b.PNG", os.fsdecode(b"odd \xff\x1b[2J.png")]
    for seed, name in enumerate(names):
        put(IN / name, noise(seed=seed))
    (IN / "notes.txt").write_text("hello")
    (IN / "._a.png").write_text("resource fork")
    os.mkfifo(IN / "pipe.png")
    (IN / "deep/loop").symlink_to("..")
    (IN / "empty.png").touch()
    (IN / "gone.png").symlink_to("nowhere")
    (IN / "cut\x1b.png").write_bytes((IN / "a.png").read_bytes()[:150])

    assert batch() == (1, {"written": 3, "skipped": 4, "failed": 3})
    assert shown(OUT) == names
    for seed, name in enumerate(names):
        assert np.array_equal(get(OUT / name), blocks(noise(seed=seed), 4))
    failures = [line.split(": ")[1] for line in batch.last.err.splitlines()]
    assert failures == ["in/cut\\x1b.png", "in/empty.png", "in/gone.png"]


def test_several_sources_keep_their_own_names(batch):
    for name in ("one/a.png", "two/a.png", "three/a.png"):
        put(Path(name))
    assert batch("one two one three/a.png -o out") == (0, {"written": 3})
    assert shown(OUT) == ["a.png", "one/a.png", "two/a.png"]


def test_a_dry_run_shows_names_that_never_clash(srup, batch):
    for name in ("a.jpg", "a.png", "A.png"):
        put(IN / name)
    lines = srup("batch", "in", "-o", "out", "-m", "nearest", "--format", "png", "--dry-run").out.splitlines()
    assert lines[:3] == [
        "planned: in/A.png -> out/A.png",
        "planned: in/a.png -> out/a_2.png",
        "planned: in/a.jpg -> out/a_jpg.png",
    ]
    assert not OUT.exists()


@given(st.lists(st.from_regex(r"([aA]\.png/)?[aA](_2|_jpg)?\.(png|jpg|PNG)", fullmatch=True), unique=True))
def test_no_two_results_share_a_name_or_take_a_folders(places):
    wishes = [(place, Task(place, place[:-3] + "png", 0)) for place in places]
    names = {task.name.lower() for task in _without_clashes(wishes, Records(Path("nowhere")))}
    assert len(names) == len(places)
    assert not names & {os.path.dirname(name) for name in names}


def test_a_misnamed_file_keeps_its_true_format(batch):
    put(IN / "a.jpg", format="PNG")
    assert batch() == (0, {"written": 1}) and shown(OUT) == ["a.png"]


def test_a_rerun_redoes_only_what_is_stale(batch):
    for seed in range(3):
        put(IN / f"{seed}.bmp", noise(seed=seed))
    assert batch() == (0, {"written": 3})
    assert batch("in -o out -s 4") == (0, {"current": 3})

    before = (IN / "0.bmp").stat()
    put(IN / "0.bmp", noise(seed=9))  # the same size, and now the same time
    os.utime(IN / "0.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    (IN / "1.bmp").touch()
    (OUT / "2.bmp").unlink()
    assert batch() == (0, {"written": 2, "current": 1})
    assert np.array_equal(get(OUT / "0.bmp"), blocks(noise(seed=9), 4))

    for other in ("-s 2", "-s 2 --wrap", "-s 2 --wrap -m bicubic", ""):
        assert batch(f"in -o out {other}") == (0, {"written": 3})


def test_a_copied_job_is_still_finished(batch):
    put(IN / "a.png")
    batch()
    shutil.copytree(IN, "in2", copy_function=shutil.copy)
    shutil.copytree(OUT, "out2", copy_function=shutil.copy)
    assert batch("in2 -o out2") == (0, {"current": 1})


def test_a_torn_record_spoils_nothing(batch):
    put(IN / "a.png")
    batch()
    (record,) = (OUT / ".srup").iterdir()
    record.write_bytes(record.read_bytes() + record.read_bytes()[:50])
    assert batch() == (0, {"current": 1})
    assert batch("in -o out -s 2") == (0, {"written": 1})
    assert batch("in -o out -s 2") == (0, {"current": 1})


def test_foreign_edited_and_other_sources_results_are_replaced_only_when_asked(batch):
    put(IN / "edited.png")
    put(Path("other/theirs.png"), noise(seed=1))
    batch()
    batch("other -o out")
    for path in (OUT / "edited.png", OUT / "foreign.png", IN / "foreign.png", IN / "theirs.png"):
        put(path, noise(seed=2))
    before = {name: (OUT / name).read_bytes() for name in shown(OUT)}
    assert batch() == (1, {"failed": 3})
    assert batch.last.err.count("--overwrite") == 3
    assert before == {name: (OUT / name).read_bytes() for name in shown(OUT)}
    assert batch("in -o out --overwrite") == (0, {"written": 3})


def test_a_batch_never_feeds_on_results_unless_their_folder_is_named(batch):
    put(IN / "sub/a.png")
    assert batch("in -o in/big") == (0, {"written": 1})
    assert batch("in -o in/big") == (0, {"current": 1})
    assert batch("in -o in --suffix _x4") == (0, {"written": 1, "skipped": 1})
    assert batch("in -o in --suffix _x4") == (0, {"current": 1, "skipped": 2})
    assert batch("in/big -o out") == (0, {"written": 1})


@pytest.mark.parametrize(
    "line",
    [
        "in -o in --overwrite",
        "missing -o out",
        "empty -o out",
        "in -o in/a.png",
        "in -o out -m nothing",
        "in -o out --shard 3/2",
        "in -o out --shard 0/0",
        "in -o out --suffix /x",
    ],
)
def test_misuse_exits_with_2(batch, line):
    put(IN / "a.png")
    os.mkdir("empty")
    assert batch(line) == (2, {}) and batch.last.err.count("\n") == 1
    assert np.array_equal(get(IN / "a.png"), noise()) and not OUT.exists()


def test_an_unreadable_input_is_not_replaced_either(batch):
    put(IN / "a.jpg")
    (IN / "a.png").write_text("damaged, but mine")
    assert batch("in -o in --format png --overwrite") == (2, {})
    assert (IN / "a.png").read_text() == "damaged, but mine"


@pytest.mark.parametrize("parts", [(0, 1, 2), (1, 2, 3)])
def test_shards_cover_everything_once_even_if_files_arrive_between_them(batch, parts):
    names = [put(IN / f"{index}.png").name for index in range(20)]
    for part in parts:
        code, counts = batch(f"in -o out --shard {part}/3")
        assert code == 0 and list(counts) == ["written"]
        put(IN / f"+late{part}.png")
    assert set(names) <= set(shown(OUT))


def test_small_pictures_share_calls_on_every_device_and_the_hint_comes_once(batch, monkeypatch):
    calls = tinting_runners(monkeypatch)
    monkeypatch.setattr("upscale_cli.jobs.batch.cores", lambda: 2)
    for seed in range(48):
        put(IN / f"{seed}.jpg", noise(seed=seed))
    assert batch("in -o out -m swift --device cuda:0,cuda:1") == (0, {"written": 48})
    assert {device for _, device, _, _ in calls} == {"cuda:0", "cuda:1"}
    assert sum(shape[0] for *_, shape in calls) == 48 > len(calls)
    assert batch.last.err.count("-m photo") == 1


@pytest.mark.parametrize("model", ["bicubic", "photo"])
def test_a_batch_on_two_devices_has_the_pixels_of_single_runs(srup, batch, model):
    for seed, side in enumerate([16] * 12 + [150] * 2):
        put(IN / f"{seed}.png", noise(side, side, 3 + seed % 2, seed))
    assert batch(f"in -o out -m {model} --device cpu,cpu") == (0, {"written": 14})
    for name in shown(IN):
        srup("upscale", IN / name, "-o", name, "-m", model)
        assert np.abs(get(name).astype(int) - get(OUT / name)).max() <= 1


def test_a_fault_on_one_picture_spares_its_group(batch, monkeypatch):
    tinting_runners(monkeypatch)
    run = Tinting.run

    def fussy(self, tiles, *rest):
        if any(np.array_equal(pixels, noise(seed=3)) for pixels in tiles):
            raise NotFinite
        return run(self, tiles, *rest)

    monkeypatch.setattr(Tinting, "run", fussy)
    for seed in range(40):
        put(IN / f"{seed}.png", noise(seed=seed))
    assert batch("in -o out -m swift") == (1, {"written": 39, "failed": 1})
    assert batch.last.err.startswith("srup: in/3.png: the model gave NaN")


def test_a_model_that_will_not_load_ends_the_batch(batch, monkeypatch):
    def refuse(*_):
        raise UsageError("there is no such GPU")

    tinting_runners(monkeypatch)
    monkeypatch.setattr(lane.Engine, "at", refuse)
    for seed in range(5):
        put(IN / f"{seed}.png")
    assert batch("in -o out -m swift") == (2, {})
    assert batch.last.err == "srup: there is no such GPU\n"


def test_leftovers_are_cleared_but_not_a_live_writers_file(tmp_path):
    (tmp_path / ".srup-dead.part").touch()
    with staged(tmp_path / "a", overwrite=False) as file:
        clear_leftovers(tmp_path)
        file.write(b"whole")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a": b"whole"}


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    with pytest.raises(Occupied), staged(tmp_path / "a", overwrite=False):
        (tmp_path / "a").write_bytes(b"theirs")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a": b"theirs"}


def test_an_interrupted_batch_counts_all_that_it_wrote(batch, monkeypatch):
    for seed in range(40):
        put(IN / f"{seed}.png", noise(seed=seed))

    def interrupted(*arguments, **options):
        wait(*arguments, **options)
        raise KeyboardInterrupt

    monkeypatch.setattr("upscale_cli.jobs.batch.wait", interrupted)
    assert batch() == (130, {"written": len(shown(OUT))})


@pytest.mark.parametrize("moved", [False, True])
def test_names_once_given_hold(batch, moved):
    put(IN / "a.jpg")
    line = "in -o out --format png"
    batch(line)
    if moved:
        IN.rename("elsewhere")
        line = line.replace("in", "elsewhere", 1)
    folder = Path(line.split()[0])
    put(folder / "a.png", noise(seed=1))
    put(folder / "a.bmp", noise(seed=2))
    assert batch(line) == (0, {"written": 2, "current": 1})
    assert shown(OUT) == ["a.png", "a_2.png", "a_bmp.png"]
    assert np.array_equal(get(OUT / "a_2.png"), blocks(noise(seed=1), 4))
    (folder / "a.jpg").unlink()
    assert batch(line) == (0, {"current": 2})
    (folder / "a.bmp").unlink()
    assert batch(line) == (0, {"current": 1})


def test_a_newer_record_is_refused_by_name(batch):
    put(IN / "a.png")
    batch()
    (record,) = (OUT / ".srup").iterdir()
    record.write_text('{"version": 99}')
    assert batch() == (1, {"failed": 1}) and "newer srup (format 99)" in batch.last.err
    assert batch("in -o out --overwrite") == (0, {"written": 1})
    assert batch() == (0, {"current": 1})


def test_a_dry_run_refuses_what_the_run_would(batch, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    put(IN / "long.png", noise(5000, 1))
    (IN / "a.heic").write_bytes(b"\0\0\0\x10ftypheic\0\0\0\0")
    assert batch("in -o out --format webp --dry-run") == (1, {"failed": 2})
    assert "'heic' extra" in batch.last.err and "16383" in batch.last.err


def test_skipped_files_that_look_like_work_are_named(batch):
    IN.mkdir()
    for name in ("a.pdf", "b.ZIP", "c.mp4", "d.txt"):
        (IN / name).write_text("something")
    assert batch() == (2, {}) and batch.last.err.count("skipped") == 3
    put(IN / "e.png")
    assert batch() == (0, {"written": 1, "skipped": 4})
    named = [line.split(":")[1] for line in batch.last.err.splitlines()]
    assert named == [" skipped in/a.pdf", " skipped in/b.ZIP", " skipped in/c.mp4"]


def test_a_drive_without_file_numbers(batch, monkeypatch):
    put(IN / "a.png")
    batch()
    real = os.stat

    def numberless(*arguments, **options):
        fields, more = real(*arguments, **options).__reduce__()[1]
        return os.stat_result((fields[0], 0, *fields[2:]), more)

    monkeypatch.setattr(os, "stat", numberless)
    assert batch() == (0, {"current": 1})
    assert batch("in -o in --overwrite") == (2, {})


@pytest.mark.parametrize(("mode", "kept"), [(0o600, 0o600), (0o440, 0o640), (0o777, 0o644)])
def test_a_result_is_no_more_readable_than_its_source(srup, batch, mode, kept):
    put(IN / "a.png").chmod(mode)
    put(Path("secret.png")).chmod(0o600)
    umask = os.umask(0o022)
    try:
        batch()
        srup("upscale", "in/a.png", "-m", "nearest", "-o", "out/one.png", "--compare", "out/sheet.png")
        srup("upscale", "in/a.png", "-m", "nearest", "-o", "secret.png", "--overwrite")
    finally:
        os.umask(umask)
    assert [path.stat().st_mode & 0o777 for path in OUT.rglob("*") if path.is_file()] == [kept] * 4
    assert Path("secret.png").stat().st_mode & 0o777 == 0o600


def test_a_sources_group_is_not_swapped_for_another(tmp_path):
    theirs = os.stat_result((0o100640, 0, 0, 0, 0, os.getgid() + 1, 0, 0, 0, 0))
    with staged(tmp_path / "a", overwrite=False, source=theirs):
        pass
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600


def test_only_the_weights_that_ran_make_a_result_stale(batch, monkeypatch):
    tinting_runners(monkeypatch)
    put(IN / "opaque.png")
    put(IN / "clear.png", noise(channels=4))
    line, changed = "in -o out -m photo -s 2", []
    monkeypatch.setattr(Card, "fingerprint", lambda card, scales: str((card.name, *scales) in changed))
    assert batch(line) == (0, {"written": 2})
    for weights, counts in [
        (("photo", 4), {"current": 2}),
        (("swift", 2), {"current": 1, "written": 1}),
        (("photo", 2), {"written": 2}),
    ]:
        changed.append(weights)
        assert batch(line) == (0, counts)
