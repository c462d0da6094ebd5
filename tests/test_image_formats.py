"""Pixels, depth, alpha and frames through every format, checked by other decoders."""

import io
import struct

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pictures import doubled, enlarged, first_frame, noise, opened, ramp, saved, tiff, with_chunk
from PIL import Image, ImageSequence

from upscale_cli.errors import SrupError
from upscale_cli.images.codecs import jpeg, tiff_write
from upscale_cli.images.picture import Colour
from upscale_cli.images.read import read

sides, channel_counts = st.integers(1, 19), st.integers(1, 4)


def rgba(image):
    return np.asarray(image.convert("RGBA"))


@given(sides, sides, channel_counts, st.sampled_from(["png", "tif", "webp", "bmp", "tga"]))
def test_lossless_formats_keep_every_sample(height, width, channels, extension):
    source = saved(noise(height, width, channels), "PNG")
    result, notes = enlarged(source, extension)
    assert_array_equal(rgba(opened(result)), doubled(rgba(opened(source))))
    assert not notes


@pytest.mark.parametrize("extension", ["png", "jpg", "tif", "avif", "bmp", "tga"])
def test_grey_stays_grey(extension):
    assert opened(enlarged(saved(noise(9, 7, 1), "PNG"), extension)[0]).mode == "L"


@given(sides, sides, channel_counts, st.sampled_from([np.uint16, np.float16, np.float32]))
def test_tiff_keeps_its_depth_and_floats_are_not_clipped(height, width, channels, dtype):
    pixels = noise(height + 4, width + 4, channels, dtype)
    result = np.atleast_3d(tifffile.imread(io.BytesIO(enlarged(tiff(pixels))[0])))
    assert result.dtype == dtype
    assert_array_equal(result, doubled(pixels))


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_a_dark_16_bit_png_is_still_16_bit(channels):
    pixels = noise(6, 5, channels).astype(np.uint16)
    result, _ = enlarged(cv2.imencode(".png", pixels)[1].tobytes())
    decoded = cv2.imdecode(np.frombuffer(result, np.uint8), cv2.IMREAD_UNCHANGED)
    assert decoded.dtype == np.uint16
    assert_array_equal(np.atleast_3d(decoded), doubled(pixels))


def test_deep_avif_reaches_white_and_opaque():
    pixels = noise(8, 8, 4, np.uint16)
    pixels[0] = 65535
    result, notes = enlarged(tiff(pixels, extrasamples=["unassalpha"]), "avif")
    frame = first_frame(result)
    assert "12 bits" in notes
    assert frame.bits == 12
    assert (frame.pixels[0] == 65535).all()
    assert_allclose(frame.pixels, doubled(pixels), atol=16)
    assert not read(result).lossy


def test_grey_avif_of_limited_range_is_expanded():
    pixels = np.tile(np.linspace(0, 255, 32).astype(np.uint8), (8, 1))[..., None]
    source = saved(pixels, "AVIF", subsampling="4:0:0", range="limited", quality=100)
    for data in (source, source.replace(b"colrnclx", b"freenclx")):
        assert_allclose(first_frame(data).pixels, pixels, atol=2)


def test_a_transparent_colour_becomes_alpha():
    source = with_chunk(saved(np.uint8([[[7], [9]]]), "PNG"), b"tRNS", b"\0\x07")
    assert first_frame(source).pixels.tolist() == [[[7, 0], [9, 255]]]


def test_jpeg_is_quality_95_without_subsampling():
    result = opened(enlarged(saved(ramp(20, 30), "PNG"), "jpg")[0])
    assert [layer[1:3] for layer in result.layer] == [(1, 1)] * 3
    assert result.quantization == opened(saved(ramp(8, 8), "JPEG", quality=95)).quantization
    assert opened(enlarged(saved(ramp(20, 30), "PNG"), "jpg", quality=40)[0]).quantization[0][0] == 20


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_jpeg_stripes_join_without_a_trace(mode, monkeypatch):
    source = saved(noise(101, 21, 3), "TIFF", mode)
    whole = enlarged(source, "jpg")[0]
    monkeypatch.setattr(jpeg, "STRIPE_PIXELS", 1)
    striped = enlarged(source, "jpg")[0]
    assert striped != whole
    assert_array_equal(opened(striped), opened(whole))
    assert abs(np.asarray(opened(striped), float) - doubled(np.asarray(opened(source)))).mean() < 5


def test_webp_is_lossy_only_from_lossy_input_or_on_request():
    png, jpg = saved(ramp(8, 8), "PNG"), saved(ramp(8, 8), "JPEG")
    results = [enlarged(png, "webp"), enlarged(png, "webp", quality=80), enlarged(jpg, "webp")]
    assert [b"VP8L" in result for result, _ in results] == [True, False, False]


def test_bigtiff_when_offsets_need_it(monkeypatch):
    pages = [noise(30, 40, 3), noise(9, 8, 3)]
    assert not tifffile.TiffFile(io.BytesIO(enlarged(saved(pages, "TIFF"))[0])).is_bigtiff
    monkeypatch.setattr(tiff_write, "CLASSIC_LIMIT", 1000)
    result = enlarged(saved(pages, "TIFF"))[0]
    file = tifffile.TiffFile(io.BytesIO(result))
    assert file.is_bigtiff
    for page, frame, pixels in zip(file.pages, read(result).frames(), pages, strict=True):
        assert_array_equal(page.asarray(), doubled(pixels))
        assert_array_equal(frame.pixels, doubled(pixels))


def test_pages_keep_their_own_size_kind_and_dpi_and_previews_are_not_pages():
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        writer.write(noise(8, 6, 3), resolution=(100, 100))
        writer.write(noise(5, 5, 3), subfiletype=1)
        writer.write(noise(5, 9, 1, np.uint16)[..., 0], resolution=(204, 98))
    result, notes = enlarged(buffer.getvalue())
    pages = tifffile.TiffFile(io.BytesIO(result)).pages
    assert [(page.shape, page.dtype, page.resolution) for page in pages] == [
        ((16, 12, 3), np.uint8, (200, 200)),
        ((10, 18), np.uint16, (408, 196)),
    ]
    assert "previews" in notes


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("layout", ["tiles", "planes", "tiled planes", "lzma", "big-endian"])
def test_tiff_layouts_are_read_right_or_refused(layout, dtype):
    pixels = noise(40, 24, 3, dtype)
    options = {"tile": (16, 16)} if "tile" in layout else {}
    options |= {"lzma": {"compression": "lzma"}, "big-endian": {"byteorder": ">"}}.get(layout, {})
    if "planes" in layout:
        source = tiff(pixels.transpose(2, 0, 1), planarconfig="separate", **options)
    else:
        source = tiff(pixels, **options)
    if dtype == np.uint16 and layout in ("tiled planes", "lzma"):
        with pytest.raises(SrupError, match="not supported"):
            first_frame(source)
    else:
        assert_array_equal(first_frame(source).pixels, pixels)


def test_premultiplied_alpha_is_divided_out():
    source = tiff(np.full((5, 5, 4), (100, 50, 0, 128), np.uint8), extrasamples=["assocalpha"])
    assert first_frame(source).pixels[0, 0].tolist() == [199, 100, 0, 128]


def test_an_extra_channel_is_not_taken_for_alpha():
    source = tiff(noise(5, 5, 4), extrasamples=["unspecified"])
    assert_array_equal(first_frame(source).pixels, noise(5, 5, 4)[..., :3])
    assert "extra channel" in enlarged(source)[1]


def test_lab_becomes_srgb():
    red = np.int16([138, 81, 70]).astype(np.uint8)
    blue = np.int16([75, 68, -112]).astype(np.uint8)
    result, notes = enlarged(tiff(np.tile([red, blue], (5, 3, 1)), photometric="cielab"))
    assert_allclose(np.asarray(opened(result))[0, [0, 2]], [[255, 0, 0], [0, 0, 255]], atol=5)
    assert "Lab" in notes


def test_cmyk_is_kept_or_converted_and_said():
    source = tiff(np.full((5, 5, 4), (255, 0, 0, 0), np.uint8), photometric="separated")
    assert first_frame(enlarged(source)[0]).colour is Colour.CMYK
    result, notes = enlarged(source, "png")
    red, green, blue = opened(result).getpixel((0, 0))
    assert red < 60 and 140 < green < 200 and blue > 210  # a press's cyan, not (0, 255, 255)
    assert "CMYK" in notes


def test_alpha_is_flattened_on_white_and_said():
    result, notes = enlarged(saved(np.full((8, 8, 4), (0, 0, 0, 51), np.uint8), "PNG"), "jpg")
    assert_allclose(opened(result), 204, atol=1)
    assert "flattened on white" in notes


def test_16_bits_are_rounded_and_said():
    result, notes = enlarged(tiff(np.full((5, 5, 3), 257 * 9 + 200, np.uint16)), "bmp")
    assert_array_equal(opened(result), 10)
    assert "rounded" in notes


def moving_square():
    frames = [np.zeros((12, 16, 4), np.uint8) for _ in range(4)]
    for frame, left in zip(frames, (0, 4, 4, 9), strict=True):
        frame[3:8, left : left + 5] = (250, 20 * left, 0, 255)
    frames[2][0, 0] = 255
    return frames


@pytest.mark.parametrize("extension", ["gif", "png", "webp", "avif"])
@pytest.mark.parametrize("plays", [0, 1, 3])
def test_animations_keep_frames_timing_and_plays(extension, plays):
    frames, durations = moving_square(), [20, 500, 70, 30]
    result, _ = enlarged(saved(frames, "PNG", duration=durations, loop=plays), extension)
    image, picture = opened(result), read(result)
    if extension != "avif":  # GIF counts the repeats after the first play
        assert image.info.get("loop") == ({0: 0, 1: None, 3: 2}[plays] if extension == "gif" else plays)
    assert picture.loop == plays
    decoded = zip(ImageSequence.Iterator(image), picture.frames(), frames, durations, strict=True)
    for theirs, ours, frame, duration in decoded:
        for pixels in (rgba(theirs), ours.pixels):
            assert_allclose(pixels * (pixels[..., 3:] > 0), doubled(frame), atol=2 * (extension == "avif"))
        assert theirs.info["duration"] == ours.duration == duration


@pytest.mark.parametrize("disposal", [0, 1, [0, 2, 0, 0]])
def test_apng_frames_are_composed(disposal):
    source = saved(moving_square(), "PNG", duration=40, disposal=disposal, blend=1)
    for ours, theirs in zip(read(source).frames(), ImageSequence.Iterator(opened(source)), strict=True):
        assert_array_equal(ours.pixels, rgba(theirs))


def test_a_gif_of_256_colours_is_exact():
    pixels = noise(16, 16, 3)
    result, notes = enlarged(saved(pixels, "PNG"), "gif")
    assert_array_equal(opened(result).convert("RGB"), doubled(pixels))
    assert not notes
    assert "256 colours" in enlarged(saved(noise(17, 17, 3), "PNG"), "gif")[1]


def test_mpo_is_one_picture():
    result, notes = enlarged(saved([ramp(8, 8), ramp(8, 8)], "MPO"))
    assert (opened(result).format, opened(result).size) == ("JPEG", (16, 16))
    assert "other views" in notes


@pytest.mark.parametrize(
    ("format", "options"),
    [("ICO", {}), ("ICO", {"bitmap_format": "bmp"}), ("JPEG2000", {}), ("QOI", {})],
)
def test_read_only_formats_come_out_as_png(format, options):
    pixels = noise(32, 32, 4)
    result = opened(enlarged(saved(pixels, format, **options))[0])
    assert result.format == "PNG"
    assert_array_equal(result, doubled(pixels))


@pytest.mark.parametrize("extension", [".jp2", ".ppm"])
def test_deep_colour_is_not_cut_to_8_bits(extension):
    pixels = noise(32, 32, 3, np.uint16)
    exact = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] if extension == ".jp2" else []
    assert_array_equal(
        first_frame(cv2.imencode(extension, pixels, exact)[1].tobytes()).pixels, pixels[..., ::-1]
    )


def psd(pixels, mode, layers, packed=False):
    height, width, channels = pixels.shape
    header = b"8BPS" + struct.pack(">H6xHIIHH8x", 1, channels, height, width, 8 * pixels.itemsize, mode)
    section = (bytes(8) + b"8BIMLr16" if pixels.itemsize == 2 else b"") + struct.pack(">Ih", 2, layers)
    rows = [
        row.astype(f">u{pixels.itemsize}").tobytes() for plane in pixels.transpose(2, 0, 1) for row in plane
    ]
    if packed:
        rows = [(len(row) + 1).to_bytes(2) for row in rows] + [bytes([len(row) - 1]) + row for row in rows]
    return header + len(section).to_bytes(4) + section + packed.to_bytes(2) + b"".join(rows)


@pytest.mark.parametrize(
    ("mode", "layers", "stored", "expected"),
    [
        (3, -1, [204, 204, 255, 51], [0, 0, 255, 51]),
        (3, 0, [204, 204, 255, 51], [204, 204, 255]),
        (3, -1, [120, 204, 255, 51], [120, 204, 255, 51]),  # as ImageMagick writes it
        (3, -1, [204, 204, 255, 51, 7], [0, 0, 255, 51]),
        (1, -1, [204, 51], [0, 51]),
        (4, -1, [204, 255, 255, 255, 51], [255, 0, 0, 0, 51]),
    ],
)
@pytest.mark.parametrize(("dtype", "unit"), [(np.uint8, 1), (np.uint16, 257)])
def test_psd_transparency_is_lifted_off_white(mode, layers, stored, expected, dtype, unit):
    source = psd(np.array([[stored]], dtype) * unit, mode, layers)
    assert first_frame(source).pixels[0, 0].tolist() == [value * unit for value in expected]


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_psd_keeps_its_depth(packed, dtype):
    pixels = noise(5, 7, 4, dtype)
    assert_array_equal(first_frame(psd(pixels, 3, 1, packed)).pixels, pixels[..., :3], strict=True)


@pytest.mark.parametrize(
    ("masks", "word", "expected"),
    [
        ((0x7C00, 0x3E0, 0x1F, 0x8000), 0x7C00, [255, 0, 0, 0]),
        ((0xF00, 0xF0, 0xF, 0xF000), 0x81F2, [17, 255, 34, 136]),
        ((0xF800, 0x7E0, 0x1F, 0), 0x7E0, [0, 255, 0]),
    ],
)
def test_16_bit_bmp_keeps_its_alpha(masks, word, expected):
    header = struct.pack("<2sI4xIIiiHHI20x4I", b"BM", 78, 70, 56, 1, 2, 1, 16, 3, *masks)
    pixels = first_frame(header + struct.pack("<H2xH2x", 0xFFFF, word)).pixels
    assert pixels[:, 0].tolist() == [expected, [255] * len(expected)]


def test_a_bmp_channel_not_declared_as_alpha_is_named():
    def plain_bmp(pixels):
        header = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + pixels.size, 54, 40, 5, -4, 1, 32)
        return header + pixels[..., [2, 1, 0, 3]].tobytes()

    pixels = noise(4, 5, 4)
    result, notes = enlarged(plain_bmp(pixels))
    assert_array_equal(opened(result), doubled(pixels[..., :3]))
    assert "fourth channel" in notes
    pixels[..., 3] = 0
    assert not enlarged(plain_bmp(pixels))[1]


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_doubles_become_singles(channels):
    pixels = noise(5, 7, channels, np.float64)
    assert_array_equal(first_frame(tiff(pixels)).pixels, pixels.astype(np.float32), strict=True)


def test_a_lab_tiff_large_enough_to_be_mapped_has_the_same_colours(tmp_path, monkeypatch):
    path = tmp_path / "lab.tif"
    path.write_bytes(tiff(np.full((4, 4, 3), (128, 0, 0), np.uint8), photometric="cielab"))
    monkeypatch.setattr("upscale_cli.images.read.MAPPED_FROM", 0)
    assert_allclose(first_frame(path).pixels, 119, atol=2)


def test_jp2_keeps_exif_and_iptc():
    pixels, tags, iptc = noise(5, 7, 3), Image.Exif(), b"\x1c\x02\x19\0\x02kw"
    tags.update({274: 6, 315: "Ada"})
    source = saved(pixels, "JPEG2000")
    for body in (
        b"JpgTiffExif->JP2" + tags.tobytes()[6:],
        bytes.fromhex("33c7a4d2b81d4723a0baf1a3e097ad38") + iptc,
    ):
        source += (len(body) + 8).to_bytes(4) + b"uuid" + body
    result = opened(enlarged(source)[0])
    assert_array_equal(result, doubled(np.rot90(pixels, -1)))
    assert dict(result.getexif()) == {274: 1, 315: "Ada"}
    assert first_frame(source).metadata.iptc == iptc


def test_heic():
    pillow_heif = pytest.importorskip("pillow_heif")
    buffer = io.BytesIO()
    pillow_heif.from_pillow(Image.fromarray(ramp(64, 70))).save(buffer, quality=-1, chroma=444)
    assert_allclose(opened(enlarged(buffer.getvalue())[0]), doubled(ramp(64, 70)), atol=3)


@pytest.mark.parametrize("size", [(16, 16), (33, 600), (24, 32)])
def test_jpeg_xl(size):
    pytest.importorskip("pillow_jxl")
    pixels = noise(*size, 4)
    assert_array_equal(opened(enlarged(saved(pixels, "JXL", lossless=True))[0]), doubled(pixels))


def played(data):
    """Each frame's time in a browser, and the last frame."""
    image, times = opened(data), []
    for index in range(image.n_frames):
        image.seek(index)
        image.load()
        times.append(image.info.get("duration", 0))
    return [time if time > 10 or image.format != "GIF" else 100 for time in times], image.convert("RGB")


@given(st.lists(st.sampled_from([1, 8, 10, 17, 20, 33, 500]), min_size=2, max_size=12))
def test_a_gif_takes_the_animations_time_and_ends_as_it_does(durations):
    frames = [np.full((2, 2, 3), 9 * index, np.uint8) for index in range(len(durations))]
    times, last = played(enlarged(saved(frames, "PNG", duration=durations), "gif")[0])
    assert abs(sum(times) - max(20, sum(durations))) <= 5
    assert last.getpixel((0, 0)) == (9 * len(durations) - 9,) * 3


@pytest.mark.parametrize("extension", ["png", "webp", "avif", "gif"])
def test_a_gif_without_delays_keeps_its_time_in_a_browser(extension):
    source = saved([noise(4, 4, 3, seed=seed) for seed in range(3)], "GIF", duration=[0, 10, 20])
    assert played(enlarged(source, extension)[0])[0] == [100, 100, 20]
