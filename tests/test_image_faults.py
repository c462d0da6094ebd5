"""Bad input, limits, and errors on either side of the writer."""

import errno
import io
import os
import re
import struct
import subprocess
import sys
import tracemalloc
import zlib

import numpy as np
import pytest
import pyvips
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pictures import doubled, enlarged, first_frame, noise, opened, ramp, saved, tiff
from PIL import Image

from upscale_cli.errors import SrupError, UsageError
from upscale_cli.images import read as reading
from upscale_cli.images.formats import AVIF, BMP, JPEG, PNG, TGA, TIFF, WEBP, WRITTEN
from upscale_cli.images.limits import Limits, TooLarge
from upscale_cli.images.picture import NotAPicture
from upscale_cli.images.read import read
from upscale_cli.images.write import Output, WriteOptions

READ = ["PNG", "JPEG", "TIFF", "WEBP", "AVIF", "GIF", "BMP", "TGA", "DDS", "ICO", "JPEG2000", "QOI", "PPM"]
SAMPLES = {format: saved(noise(32, 32, 3), format) for format in READ}
every_format = pytest.mark.parametrize("format", WRITTEN, ids=lambda format: format.name)


def write(format, file, bands, size=(64, 64)):
    output = Output(read(SAMPLES["PNG"]), format, [size])
    output.write(file, ((frame, bands) for frame in output.frames()))


@pytest.mark.parametrize("format", READ)
@pytest.mark.parametrize("share", [0.02, 0.5, 0.95])
def test_truncated_files_are_refused_by_name(format, share, tmp_path):
    path = tmp_path / "cut.png"
    path.write_bytes(SAMPLES[format][: int(len(SAMPLES[format]) * share)])
    with pytest.raises(SrupError, match=r"^\S+cut\.png: [^\n]+$") as caught:
        list(read(path).frames())
    assert not isinstance(caught.value, NotAPicture)


@pytest.mark.parametrize("format", READ)
@given(changes=st.dictionaries(st.integers(0, 300), st.integers(0, 255), max_size=4))
def test_damage_gives_a_picture_or_a_message(format, changes):
    data = bytes(changes.get(at, byte) for at, byte in enumerate(SAMPLES[format]))
    try:
        width, height = read(data, Limits(input_megapixels=0.1)).size
        result, _ = enlarged(data, "tif")
    except SrupError as error:
        assert re.fullmatch(r"stdin: [^\n]+", str(error))
    else:
        assert first_frame(result).size == (2 * width, 2 * height)


def test_a_hole_in_a_jpeg_is_not_painted_grey():
    data = SAMPLES["JPEG"]
    with pytest.raises(SrupError, match="damaged JPEG"):
        first_frame(data[:-300] + data[-2:])


def test_harmless_flaws_in_a_jpeg_are_let_through():
    data = SAMPLES["JPEG"]
    scan = data.index(b"\xff\xda")
    flawed = (
        data[:20] + b"\0\0" + data[20 : scan + 11] + bytes(3) + data[scan + 14 : -2] + bytes(99) + data[-2:]
    )
    assert_array_equal(first_frame(flawed).pixels, first_frame(data).pixels)


def test_a_wrong_png_checksum_is_refused():
    data = bytearray(SAMPLES["PNG"])
    data[-13] ^= 1
    with pytest.raises(SrupError, match="checksum in its IDAT"):
        read(bytes(data))


def test_only_files_that_do_not_claim_to_be_pictures_are_skippable(tmp_path):
    for name, content in (("a.txt", b"BM is not a bitmap"), ("b", b""), ("c.PNG", b""), ("d.jpg", b"<html>")):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(SrupError) as caught:
            read(tmp_path / name)
        assert isinstance(caught.value, NotAPicture) == (name in ("a.txt", "b"))


@pytest.mark.parametrize("format", READ)
def test_the_content_decides_whatever_the_name(format, tmp_path):
    path = tmp_path / "图 [1].JPG"
    path.write_bytes(SAMPLES[format])
    assert next(read(path).frames()).size == (32, 32)


@pytest.mark.parametrize("format", READ)
def test_large_files_are_mapped_and_left_unchanged(format, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAPPED_FROM", 1)
    (tmp_path / "a").write_bytes(SAMPLES[format])
    assert enlarged(tmp_path / "a", "tif") == enlarged(SAMPLES[format], "tif")
    assert (tmp_path / "a").read_bytes() == SAMPLES[format]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.NEF", SAMPLES["TIFF"]),
        ("dng.tif", tiff(ramp(8, 8), extratags=[(50706, "B", 4, (1, 4, 0, 0))])),
        ("cr2.jpg", b"II*\0\x10\0\0\0CR\x02\0" + bytes(99)),
        ("raf", b"FUJIFILMCCD-RAW 0201" + bytes(99)),
    ],
    ids=range(4),
)
def test_camera_raw_is_refused_by_name(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SrupError, match="camera RAW"):
        read(tmp_path / name)


def test_wide_integers_are_refused():
    with pytest.raises(SrupError, match="signed"):
        first_frame(tiff(np.ones((5, 5, 1), np.int32)))


@pytest.mark.parametrize(
    ("module", "content", "extra"),
    [("pillow_heif", b"\0\0\0\x10ftypheic\0\0\0\0", "heic"), ("pillow_jxl", b"\xff\x0a" + bytes(9), "jxl")],
)
def test_a_missing_extra_is_named(module, content, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SrupError, match=f"'{extra}' extra"):
        read(content)


@pytest.mark.parametrize("format", READ)
def test_the_input_limit_is_checked_from_the_header(format):
    with pytest.raises(TooLarge, match=r"32×32 .* --max-input"):
        read(SAMPLES[format], Limits(input_megapixels=0.001))


def test_a_small_file_that_claims_a_huge_picture():
    header = b"IHDR" + struct.pack(">IIBB3x", 100_000, 100_000, 8, 2)
    with pytest.raises(TooLarge):
        read(SAMPLES["PNG"][:12] + header + zlib.crc32(header).to_bytes(4) + SAMPLES["PNG"][33:])


@pytest.mark.parametrize("format", ["PNG", "GIF", "WEBP", "TIFF", "AVIF"])
def test_frames_are_limited_and_never_dropped(format):
    source = saved([noise(8, 8, 3, seed=seed) for seed in range(3)], format, duration=50)
    with pytest.raises(TooLarge, match="--max-frames"):
        read(source, Limits(frames=2))
    with pytest.raises(SrupError, match=r"JPEG cannot hold its 3 .*TIFF would"):
        Output(read(source), JPEG, [(16, 16)] * 3)


@pytest.mark.parametrize(("format", "side"), [(WEBP, 16383), (AVIF, 16384), (JPEG, 65500), (TGA, 65535)])
def test_a_formats_limit_names_a_format_that_fits(format, side):
    Output(read(SAMPLES["PNG"]), format, [(side, 10)])
    with pytest.raises(SrupError, match=f"too large for {format.name}.*PNG"):
        Output(read(SAMPLES["PNG"]), format, [(10, side + 1)])


def test_the_output_limit_and_options():
    with pytest.raises(TooLarge, match="--max-output"):
        Output(read(SAMPLES["PNG"]), PNG, [(80_000, 80_000)])
    for options in ({"quality": 0}, {"dpi": float("nan")}, {"dpi": -3}):
        with pytest.raises(UsageError):
            WriteOptions(**options)


@every_format
@pytest.mark.parametrize(
    "error", [KeyboardInterrupt(), MemoryError(), SrupError("NaN"), struct.error()], ids=repr
)
@pytest.mark.parametrize("rows", [32, 64])
def test_an_error_from_the_bands_comes_out_as_itself(format, error, rows):
    def bands():
        yield noise(rows, 64, 3)
        raise error

    with pytest.raises(type(error)) as caught:
        write(format, io.BytesIO(), bands())
    assert caught.value is error


@every_format
@pytest.mark.parametrize("shape", [(63, 64, 3), (65, 64, 3), (64, 63, 3), (64, 64, 4)])
def test_bands_of_the_wrong_shape_never_pass(format, shape):
    with pytest.raises(ValueError, match="band"):
        write(format, io.BytesIO(), [noise(*shape)])


@every_format
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk(format):
    with open("/dev/full", "wb", buffering=0) as full, pytest.raises(OSError) as caught:
        write(format, full, [noise(64, 64, 3)])
    assert caught.value.errno == errno.ENOSPC


@every_format
def test_a_closed_pipe(format):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb", buffering=0) as pipe, pytest.raises(BrokenPipeError):
        write(format, pipe, [noise(64, 64, 3)])


@every_format
def test_a_pipe_that_takes_a_little_at_a_time_gets_the_same_file(format):
    class Trickle(io.BytesIO):
        def seekable(self):
            return False

        def write(self, data):
            return super().write(data[:100])

    file, pipe = io.BytesIO(), Trickle()
    for target in (file, pipe):
        write(format, target, [doubled(ramp(32, 32))])
    assert pipe.getvalue() == file.getvalue()
    assert opened(pipe.getvalue()).size == (64, 64)


@pytest.mark.parametrize("format", [PNG, JPEG, TIFF, BMP, TGA], ids=lambda format: format.name)
def test_rows_stream(format):
    with open(os.devnull, "wb") as nowhere:
        tracemalloc.start()
        try:
            write(format, nowhere, (np.zeros((100, 4000, 3), np.uint8) for _ in range(80)), (4000, 8000))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 25e6  # of 96 MB


def test_a_png_needs_no_library_but_libvips():
    script = (
        "import io, sys; from upscale_cli.images import formats, read, write\n"
        "output = write.Output(read.read(sys.stdin.buffer.read()), formats.PNG, [(32, 32)])\n"
        "output.write(io.BytesIO(), ((frame, [frame.pixels]) for frame in output.frames()))\n"
        "assert not {'torch', 'cv2', 'PIL'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], input=SAMPLES["PNG"], check=True)


@pytest.mark.parametrize("compression", ["jpeg", "group3", "group4", "packbits", "tiff_adobe_deflate"])
def test_a_hole_in_a_tiff_strip_is_refused_but_a_flawed_tag_is_not(compression):
    pixels, mode = ramp(64, 64) + noise(64, 64, 3) // 32, "1" if "group" in compression else None
    source = saved(pixels, "TIFF", mode, compression=compression, artist="abcdefg")
    flawed = source.replace(b"abcdefg\0", b"abcdefgh")
    assert_array_equal(first_frame(flawed).pixels, first_frame(source).pixels)
    start, length = (opened(source).tag_v2[tag][0] for tag in (273, 279))
    hole = start + length // 3
    with pytest.raises(SrupError, match="damaged TIFF"):
        first_frame(source[:hole] + bytes(length // 3) + source[hole + length // 3 :])


def test_pixels_that_spell_a_raw_signature_are_still_a_tiff():
    pixels = np.frombuffer(b"CR\x02\0" * 12, np.uint8).reshape(4, 4, 3)
    data = pyvips.Image.new_from_array(pixels).tiffsave_buffer()
    assert data[8:10] == b"CR"
    assert np.array_equal(next(read(data).frames()).pixels, pixels)


@pytest.mark.parametrize("format", [*(format for format in READ if format != "ICO"), "MPO"])
def test_several_pictures_in_a_pipe_are_refused(format):
    one = SAMPLES.get(format) or saved([noise(32, 32, 3), noise(32, 32, 3, seed=1)], format)
    assert read(one + bytes(9)).size == (32, 32)
    with pytest.raises(SrupError, match="several pictures"):
        read(one + one)


def test_pillows_settings_are_the_hosts(monkeypatch):
    assert Image.MAX_IMAGE_PIXELS
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    for data in (SAMPLES["BMP"], SAMPLES["TGA"], SAMPLES["TIFF"]):
        assert first_frame(data).size == (32, 32)
    rare = saved(noise(32, 32, 3), "TIFF", compression="lzma")
    with pytest.raises(SrupError, match="MAX_IMAGE_PIXELS"):
        first_frame(rare)
    assert Image.MAX_IMAGE_PIXELS == 10
    monkeypatch.setattr("upscale_cli.images.limits.OWN_PROCESS", True)
    assert first_frame(rare).size == (32, 32)
