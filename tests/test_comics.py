"""CBZ in, CBZ out."""

import io
import json
import zipfile

import numpy as np
import pytest
from PIL import Image
from samples import scene

from upscale_cli import Upscaler

PLAIN = ("-m", "nearest", "-s", 2)


def page(format, seed=0):
    Image.fromarray(scene(24, 16, seed)).save(file := io.BytesIO(), format)
    return file.getvalue()


def comic(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.comment = b'{"ComicBookInfo/1.0": {}}'
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_pages_grow_and_all_else_stays(srup, tmp_path):
    pages = {
        "10.PNG": page("PNG"),
        "2/é.jpg": page("JPEG"),
        "../../up.png": page("PNG", 1),
        "bare": page("WEBP"),
    }
    others = {
        "ComicInfo.xml": b"<ComicInfo/>",
        "2/": b"",
        "__MACOSX/._10.PNG": b"\0\5\x16\7",
        "in.cbz": b"PK\3\4",
    }
    source = comic(
        tmp_path / "a.cbz", {name: (pages | others)[name] for name in sorted(pages | others)[::-1]}
    )
    assert json.loads(srup("upscale", source, *PLAIN, "--json").out)["frames"] == 4
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.cbz", "a_x2.cbz"]
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(tmp_path / "a_x2.cbz") as new:
        assert [(m.filename, m.date_time) for m in new.infolist()] == [
            (m.filename, m.date_time) for m in old.infolist()
        ]
        assert new.comment == old.comment
        assert {name: new.read(name) for name in others} == others
        for name in pages:
            small, large = Image.open(old.open(name)), Image.open(new.open(name))
            assert (large.format, large.size) == (small.format, (2 * small.width, 2 * small.height))
            assert abs(np.array(large)[::2, ::2] - np.array(small, int)).mean() < 4


def test_names_in_an_old_encoding_keep_their_bytes(srup, tmp_path):
    name = "表紙.png".encode("shift_jis")
    source = comic(tmp_path / "a.cbz", {"XXXX.png": page("PNG")})
    source.write_bytes(source.read_bytes().replace(b"XXXX.png", name))
    srup("upscale", source, *PLAIN)
    assert zipfile.ZipFile(tmp_path / "a_x2.cbz", metadata_encoding="shift_jis").namelist() == ["表紙.png"]


def test_a_page_that_srup_cannot_write_is_renamed_with_a_note(srup, tmp_path):
    source = comic(tmp_path / "a.cbz", {"1.ppm": page("PPM"), "2.ppm": page("PPM")})
    assert "1.ppm and 1 more: srup cannot write PNM" in srup("upscale", source, *PLAIN).err
    assert zipfile.ZipFile(tmp_path / "a_x2.cbz").namelist() == ["1.ppm.png", "2.ppm.png"]


@pytest.mark.parametrize(
    ("members", "flags", "cause"),
    [
        ({"a.txt": b""}, (), "holds no pictures"),
        ({"1.png": page("PNG"), "2.png": page("PNG")[:-200]}, (), "2.png: truncated"),
        ({"1.png": page("PNG"), "2.jpg": b"<html>"}, (), "2.jpg: not a picture"),
        ({"1.png": page("PNG"), "2.png": page("PNG")}, ("--max-frames", 1), "--max-frames"),
        ({"1.png": page("PNG"), "2.png": page("PNG")}, ("--max-output", 0.002), "--max-output"),
        ({"1.png": page("PNG"), "zeros": bytes(5_000_000)}, ("--max-input", 1), "would unpack to 5 MB"),
        ({"1.png": page("PNG")}, ("--format", "png"), "cannot be written as PNG"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(srup, tmp_path, members, flags, cause):
    outcome = srup("upscale", comic(tmp_path / "a.cbz", members), *PLAIN, *flags)
    assert outcome.code
    assert cause in outcome.err
    assert outcome.err.count("\n") == len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.cbr", b"Rar!\x1a\x07\0", "(CBR), which srup does not read: unpack it"),
        ("a.cbz", b"Rar!\x1a\x07\0", "(CBR)"),
        ("a.PDF", b"%PDF-1.7", "pdfimages"),
        ("a.cbz", b"PK\3\4", "truncated or damaged CBZ"),
    ],
)
def test_other_containers_are_refused_by_name(srup, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert cause in srup("upscale", tmp_path / name, *PLAIN).err


def test_a_batch_takes_comics_and_a_zip_that_is_called_cbr(srup, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name in ("a.cbz", "b.cbr"):
        comic(folder / name, {"1.png": page("PNG")})
    (folder / "c.cbr").write_bytes(b"Rar!\x1a\x07\0")
    command = ["batch", folder, "-o", tmp_path / "out", *PLAIN, "--format", "jpg"]
    assert srup(*command).out.startswith("2 written, 0 already done, 1 skipped")
    assert srup(*command).out.startswith("0 written, 2 already done")
    assert zipfile.ZipFile(tmp_path / "out/b.cbz").namelist() == ["1.png"]


def test_a_comic_that_is_large_enough_is_copied(srup, tmp_path):
    source = comic(tmp_path / "a.cbz", {"1.jpg": page("JPEG")})
    assert (
        "copied" in srup("upscale", source, "--short-side", 8, "--only-enlarge", "-o", tmp_path / "b.cbz").out
    )
    assert (tmp_path / "b.cbz").read_bytes() == source.read_bytes()


def test_the_api_takes_a_comics_bytes(tmp_path):
    result = Upscaler("nearest").upscale(comic(tmp_path / "a.cbz", {"1.png": page("PNG")}).read_bytes(), 2)
    with zipfile.ZipFile(io.BytesIO(result)) as archive:
        assert sorted(Image.open(archive.open("1.png")).size) == [32, 48]
