"""Profiles, orientation, EXIF, XMP, IPTC, DPI and map coordinates."""

import io
import struct

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from pictures import doubled, enlarged, first_frame, noise, opened, ramp, saved, tiff, with_chunk
from PIL import Image, ImageCms, ImageOps, IptcImagePlugin

from upscale_cli.images.metadata import exif, photoshop

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><d exif:PixelXDimension="12" tiff:XResolution="72/1" n="12">'
    b"<exif:PixelYDimension>8</exif:PixelYDimension><xmp:Thumbnails>old</xmp:Thumbnails></d></x:xmpmeta>"
)
IPTC = b"\x1c\x02\x5a\x00\x05Quito"
RICH = ["jpg", "png", "tif", "webp", "avif"]


def camera_jpeg(**options):
    tags = Image.Exif()
    tags.update({271: "Maker", 282: 72, 283: 72, 296: 2})
    tags.get_ifd(0x8769).update({40962: 12, 40963: 8, 36867: "2020:01:02 03:04:05"})
    tags.get_ifd(0x8825)[1] = "S"
    block = b"Photoshop 3.0\0" + photoshop.wrap_iptc(IPTC)
    extra = b"\xff\xed" + (len(block) + 2).to_bytes(2) + block
    return saved(ramp(8, 12), "JPEG", exif=tags, xmp=XMP, icc_profile=PROFILE, extra=extra, **options)


@pytest.mark.parametrize("extension", RICH)
def test_metadata_is_kept_with_new_sizes(extension):
    result = enlarged(camera_jpeg(), extension)[0]
    image = opened(result)
    tags = image.getexif()
    assert image.info["icc_profile"] == PROFILE
    assert (tags[271], tags[282], tags.get_ifd(0x8825)[1]) == ("Maker", 144, "S")
    assert tags.get_ifd(0x8769) == {40962: 24, 40963: 16, 36867: "2020:01:02 03:04:05"}
    assert image.info["xmp"] == (
        b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><d exif:PixelXDimension="24" tiff:XResolution="144/1" n="12">'
        b"<exif:PixelYDimension>16</exif:PixelYDimension></d></x:xmpmeta>"
    )
    assert opened(enlarged(result, "jpg")[0]).getexif().get_ifd(0x8769)[40962] == 48


@pytest.mark.parametrize("extension", ["jpg", "png", "tif"])
def test_iptc_is_kept(extension):
    back = enlarged(enlarged(camera_jpeg(), extension)[0], "jpg")[0]
    assert IptcImagePlugin.getiptcinfo(opened(back)) == {(2, 90): b"Quito"}


def test_what_has_no_place_is_named():
    assert "EXIF, XMP, IPTC" in enlarged(camera_jpeg(), "tga")[1]


@pytest.mark.parametrize("extension", RICH)
def test_strip_leaves_only_the_profile(extension):
    result = enlarged(camera_jpeg(comment="secret"), extension, strip=True)[0]
    assert opened(result).info["icc_profile"] == PROFILE
    assert not any(text in result for text in (b"Maker", b"xmpmeta", b"Quito", b"secret", b"iptc"))


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pixels_come_out_upright(format, orientation):
    pixels, tags = noise(5, 7, 3), Image.Exif()
    tags[274] = orientation
    upright = np.asarray(ImageOps.exif_transpose(opened(saved(pixels, "PNG", exif=tags))))
    result = opened(enlarged(saved(pixels, format, exif=tags, lossless=True))[0])
    assert result.getexif().get(274, 1) == 1
    assert_array_equal(result, doubled(upright))


def test_avif_is_turned_once():
    tags = Image.Exif()
    tags.update({274: 6, 271: "Maker"})
    result = opened(enlarged(saved(ramp(16, 32), "AVIF", exif=tags, quality=100), "png")[0])
    assert result.getexif().get(274, 1) == 1
    assert_allclose(result, doubled(np.rot90(ramp(16, 32), -1)), atol=12)


def test_the_thumbnail_goes_and_the_makers_note_stays_in_place():
    main = struct.pack("<H HHII I", 1, 37500, 7, 6, 26, 32) + b"NOTE!!"
    second = struct.pack("<H HHII HHII I", 2, 513, 4, 1, 62, 514, 4, 1, 7, 0)
    block = exif.resized(exif.HEADER + main + second + b"\xff\xd8thumb", (9, 9), (2, 2))
    assert b"thumb" not in block
    assert block[22:32] == bytes(4) + b"NOTE!!"


@pytest.mark.parametrize("extension", [*RICH, "bmp"])
def test_dpi_is_multiplied_overridden_and_never_invented(extension):
    def density(source, **options):
        return first_frame(enlarged(source, extension, **options)[0]).metadata.density

    plain = saved(ramp(8, 8), "PNG")
    assert density(plain) is None
    assert density(saved(ramp(8, 8), "PNG", dpi=(150, 150))) == pytest.approx((300, 300), abs=0.02)
    tags = Image.Exif()
    tags[271] = "Maker"
    for source in (plain, camera_jpeg(), saved(ramp(8, 8), "JPEG", exif=tags)):
        assert density(source, dpi=254) == pytest.approx((254, 254))


def test_a_profile_longer_than_a_jpeg_segment():
    profile = PROFILE + noise(500, 300, 1).tobytes()
    assert (
        opened(enlarged(saved(ramp(8, 8), "PNG", icc_profile=profile), "jpg")[0]).info["icc_profile"]
        == profile
    )


@pytest.mark.parametrize("channels", [1, 3])
def test_png_gamma_is_kept_or_becomes_a_profile_or_is_applied(channels):
    linear = with_chunk(saved(np.full((8, 8, channels), 55, np.uint8), "PNG"), b"gAMA", (100_000).to_bytes(4))
    assert opened(enlarged(linear)[0]).info["gamma"] == 1
    as_tiff = opened(enlarged(linear, "tif")[0])
    shown = ImageCms.profileToProfile(
        as_tiff, io.BytesIO(as_tiff.info["icc_profile"]), io.BytesIO(PROFILE), outputMode="RGB"
    )
    assert_array_equal(as_tiff, 55)
    assert_allclose(shown, 128, atol=1)
    result, notes = enlarged(linear, "tga")
    assert_allclose(opened(result), 128, atol=1)
    assert "converted to sRGB" in notes


def test_display_p3_code_points_are_converted_where_nothing_holds_them():
    source = with_chunk(
        saved(np.full((8, 8, 3), (234, 51, 35), np.uint8), "PNG"), b"cICP", bytes([12, 13, 0, 1])
    )
    assert_allclose(opened(enlarged(source, "bmp")[0]).getpixel((0, 0)), (255, 0, 0), atol=3)


@pytest.mark.parametrize("options", [{}, {"quality": 90}])
@pytest.mark.parametrize("count", [1, 2])
def test_hdr_code_points_survive_avif(options, count):
    points = bytes([9, 16, 0, 1])
    source = with_chunk(
        saved([ramp(16, 16) + step for step in range(count)], "PNG", duration=40), b"cICP", points
    )
    avif = enlarged(source, "avif", **options)[0]
    assert_allclose(opened(avif), doubled(ramp(16, 16)), atol=12)
    assert b"cICP" + points in enlarged(avif, "png")[0]
    assert "HDR" in enlarged(source, "tif")[1]


def test_a_bmp_keeps_its_embedded_profile():
    data = bytearray(enlarged(saved(noise(4, 4, 4), "PNG"), "bmp")[0])
    data[70:74] = b"DEBM"
    struct.pack_into("<II", data, 126, len(data) - 14, len(PROFILE))
    assert first_frame(enlarged(bytes(data) + PROFILE)[0]).metadata.icc == PROFILE


def test_png_text_is_kept():
    source = with_chunk(saved(ramp(4, 4), "PNG"), b"iTXt", "Title\0\0\0\0\0夕焼け".encode())
    assert opened(enlarged(source)[0]).text == {"Title": "夕焼け"}


@pytest.mark.parametrize(("raster", "tie"), [(1, 0), (2, 0.5)])
def test_a_geotiff_covers_the_same_ground(raster, tie):
    tags = [
        (33550, "d", 3, (30, 30, 0)),
        (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0)),
        (34735, "H", 8, (1, 1, 0, 1, 1025, 0, 1, raster)),
    ]
    page = tifffile.TiffFile(io.BytesIO(enlarged(tiff(ramp(8, 8), extratags=tags))[0])).pages[0]
    assert page.tags[33550].value == (15, 15, 0)
    assert page.tags[33922].value == (tie, tie, 0, 5e5, 4e6, 0)
