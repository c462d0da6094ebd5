"""Sizes by a side or a paper, limits on bytes, copies, and the mark that a result carries."""

import io
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from samples import scene
from scenes import get, noise, put, rows

from upscale_cli import __version__
from upscale_cli.jobs.settings import byte_count, paper_named


@pytest.fixture
def upscale(srup, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(line):
        done = srup("upscale", "-m", "bicubic", "--json", "--overwrite", *line.split())
        assert done.code == 0, done.err
        return rows(done)[0]

    return call


@pytest.mark.parametrize("portrait", [False, True])
@pytest.mark.parametrize(
    ("flags", "size"),
    [
        ("--short-side 100", (150, 100)),
        ("--long-side 100", (100, 67)),
        ("--short-side 100 --long-side 120", (120, 80)),
        ("--short-side 10", (15, 10)),
        ("--short-side 10 --only-enlarge", (30, 20)),
        ("--paper A4 --dpi 30", (351, 234)),
        ("--paper 2x3cm", (354, 236)),
    ],
)
def test_sizes_turn_with_the_picture(upscale, portrait, flags, size):
    turn = -1 if portrait else 1
    put(Path("a.png"), noise(*(30, 20)[::turn]))
    with Image.open(upscale(f"a.png {flags}")["output"]) as result:
        assert result.size == size[::turn]
        dpi = (30 if "dpi" in flags else 300) * ("paper" in flags)
        assert round(result.info.get("dpi", [0])[0]) == dpi


def test_sizes_as_people_type_them():
    assert len({paper_named(name) for name in ("A5", "a5", "14.8x21cm", "210 × 148 mm", "21cmX148mm")}) == 1
    assert paper_named("Letter") == paper_named("11x8.5in")
    assert {byte_count(size) for size in ("2MB", "2 mb", "2M", "2000kB", "2000000", 2_000_000)} == {2_000_000}
    assert byte_count("1.5MiB") == 3 << 19


@pytest.mark.parametrize(
    ("flags", "copied"),
    [
        ("--short-side 20 --only-enlarge", True),
        ("--short-side 20 --only-enlarge --quality 50 --max-size 1MB", True),
        ("--paper 1x2mm --only-enlarge", True),
        ("--width 40", True),
        ("-s 1 --wrap", True),
        ("-s 1 --quality 50", False),
        ("-s 1 --dpi 50", False),
        ("-s 1 -m photo", False),
        ("--short-side 20 --only-enlarge --strip", False),
        ("--short-side 20 --only-enlarge --format png", False),
        ("--short-side 20 --only-enlarge --max-size 1kB", False),
    ],
)
def test_what_would_not_change_is_copied(upscale, flags, copied):
    source = put(Path("a.jpg"), noise(40, 40))
    row = upscale(f"a.jpg {flags}")
    assert (row["width"], row["copied"]) == (40, copied)
    assert (Path(row["output"]).read_bytes() == source.read_bytes()) == copied


def test_a_damaged_file_is_not_copied(srup, upscale):
    source = put(Path("a.jpg"), noise(40, 40))
    assert "copied unchanged" in srup("upscale", source, "--width", 40).out
    source.write_bytes(source.read_bytes()[:-500])
    assert srup("upscale", source, "--width", 40, "-o", "b.jpg").code == 1
    assert not Path("b.jpg").exists()


@pytest.mark.parametrize("format", ["jpg", "webp", "avif"])
def test_the_best_quality_that_fits(upscale, format):
    put(Path("a.png"), scene(48, 48))
    line = f"a.png -s 2 -o b.{format}"
    quality = upscale(f"{line} --max-size 2kB")["quality"]
    assert 1700 < Path(f"b.{format}").stat().st_size <= 2000
    assert np.abs(get(f"b.{format}").astype(int)[::2, ::2] - get("a.png")).mean() < 8
    upscale(f"{line} --quality {quality + 1}")
    assert Path(f"b.{format}").stat().st_size > 2000
    assert upscale(f"{line} --max-size 1MB")["quality"] is None


@pytest.mark.parametrize(("name", "advice"), [("b.png", "--format jpg"), ("b.jpg", "fewer pixels")])
def test_what_cannot_fit_is_refused(srup, upscale, name, advice):
    done = srup("upscale", put(Path("a.png")), "-m", "nearest", "-o", name, "--max-size", 200)
    assert done.code == 1 and advice in done.err and not Path(name).exists()


@pytest.mark.parametrize("format", ["png", "jpg", "gif", "tif", "webp", "avif"])
def test_a_result_says_how_it_was_made(upscale, format):
    first, second = (f"enlarged x{scale} by srup {__version__} with bicubic".encode() for scale in (2, 1.5))
    put(Path("a.png"))
    upscale(f"a.png -s 2 -o b.{format}")
    twice = Path(upscale(f"b.{format} -s 1.5")["output"]).read_bytes()
    assert first in twice and second in twice
    assert b"srup" not in Path(upscale(f"b.{format} --strip")["output"]).read_bytes()
    if packet := Image.open(io.BytesIO(twice)).info.get("xmp"):
        assert (
            ElementTree.fromstring(packet).findtext(".//{urn:srup:1/}History").encode()
            == first + b"; " + second
        )


def test_the_mark_keeps_what_was_there(upscale):
    packet = b'<r xmlns:rdf="rdf"><rdf:RDF><rdf:Description rdf:about="uuid:1" title="mine"/></rdf:RDF></r>'
    put(Path("a.jpg"), comment="mine", xmp=packet)
    with (
        Image.open(upscale("a.jpg")["output"]) as jpeg,
        Image.open(upscale("a.jpg -o b.webp")["output"]) as webp,
    ):
        assert (jpeg.info["comment"], jpeg.info["xmp"]) == (b"mine", packet)
        mine, ours = ElementTree.fromstring(webp.info["xmp"])[0]
        assert (mine.get("title"), ours.get("{rdf}about")) == ("mine", "uuid:1")
