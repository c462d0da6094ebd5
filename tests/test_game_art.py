"""Palettes, 1-bit scans, DDS and colour keys come out as they went in."""

import json
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageDraw, ImageFont, ImageSequence
from samples import scene

from upscale_cli.images.pixels import contours
from upscale_cli.images.pixels.bands import gather

MAGENTA = (255, 0, 255)
COLOURS = [
    *MAGENTA,
    10,
    20,
    30,
    200,
    100,
    0,
    10,
    20,
    30,
    0,
    0,
    0,
    1,
    2,
    3,
    90,
    90,
    90,
    7,
    7,
    200,
]  # one twice
INDICES = np.random.default_rng(0).integers(0, 7, (7, 11), np.uint8)  # and one unused


@pytest.fixture
def enlarge(srup, tmp_path):
    def call(source, suffix, *flags):
        call.outcome = srup(
            "upscale", source, "-o", target := tmp_path / f"result{suffix}", "--overwrite", *flags
        )
        assert call.outcome.code == 0, call.outcome.err
        return Image.open(target)

    return call


def sprite(indices=INDICES):
    image = Image.fromarray(indices)
    image.putpalette(COLOURS)
    return image


def blocks(pixels, scale):
    return np.asarray(pixels).repeat(scale, 0).repeat(scale, 1)


@pytest.mark.parametrize("target", [".png", ".gif", ".bmp", ".tga", ".tif"])
@pytest.mark.parametrize("source", [".png", ".gif", ".bmp", ".tga", ".tif"])
def test_nearest_keeps_the_palette_and_the_indices(enlarge, tmp_path, source, target):
    sprite().save(path := tmp_path / f"a{source}", optimize=False)
    result = enlarge(path, target, "-m", "nearest", "-s", 3)
    assert result.mode == "P"
    assert result.getpalette()[: len(COLOURS)] == COLOURS
    assert np.array_equal(result, blocks(INDICES, 3))


@pytest.mark.parametrize(
    ("source", "target", "clear"),
    [
        (".png", ".png", b"\0\xff\x80"),
        (".gif", ".gif", 3),
        (".gif", ".png", 3),
        (".png", ".gif", 3),
        (".png", ".bmp", 3),
    ],
)
def test_nearest_keeps_a_palettes_transparency(enlarge, tmp_path, source, target, clear):
    sprite().save(path := tmp_path / f"a{source}", transparency=clear, optimize=False)
    result = enlarge(path, target, "-m", "nearest", "-s", 2)
    assert result.mode == ("RGBA" if target == ".bmp" else "P")
    assert target == ".bmp" or np.array_equal(result, blocks(INDICES, 2))
    assert np.array_equal(result.convert("RGBA"), blocks(Image.open(path).convert("RGBA"), 2))


def test_a_turned_palette_picture_comes_out_upright(enlarge, tmp_path):
    (exif := Image.Exif())[274] = 6
    sprite().save(tmp_path / "a.png", exif=exif)
    result = enlarge(
        tmp_path / "a.png", ".png", "-m", "nearest", "-s", 2, "--compare", tmp_path / "sheet.png"
    )
    assert np.array_equal(result, blocks(np.rot90(INDICES, -1), 2))


@pytest.mark.parametrize("target", [".gif", ".png"])
@pytest.mark.parametrize("source", [".gif", ".png"])
def test_an_animated_sprite_keeps_its_palette(enlarge, tmp_path, source, target):
    first, *rest = (sprite(np.roll(INDICES, step, 1)) for step in range(3))
    options = {"transparency": 0, "duration": 50, "optimize": False, "disposal": 2 if source == ".gif" else 1}
    first.save(path := tmp_path / f"a{source}", save_all=True, append_images=rest, **options)
    result = enlarge(path, target, "-m", "nearest", "-s", 2)
    assert (source, target) == (".gif", ".png") or result.getpalette()[: len(COLOURS)] == COLOURS
    for new, old in zip(ImageSequence.Iterator(result), (first, *rest), strict=True):
        shown, new = blocks(old, 2) > 0, np.array(new.convert("RGBA"))
        assert np.array_equal(new[..., 3] > 0, shown)
        assert np.array_equal(new[..., :3][shown], blocks(old.convert("RGB"), 2)[shown])


def printed(scale):
    """A page at four times the resolution, scanned at `scale` times."""
    page = Image.new("L", (800, 400), 255)
    draw = ImageDraw.Draw(page)
    draw.text((20, 10), "Quick wax, 384;", font=ImageFont.load_default(96), fill=0)
    draw.ellipse((40, 150, 700, 380), outline=0, width=9)
    return np.array(page.reduce(4 // scale)) > 127


@pytest.mark.parametrize("scale", [2, 4])
@pytest.mark.parametrize(
    ("source", "target"), [(".tif", ".tif"), (".png", ".png"), (".bmp", ".bmp"), (".pbm", ".tif")]
)
def test_a_scan_stays_one_bit_and_comes_closer_to_the_print(enlarge, tmp_path, source, target, scale):
    options = {"compression": "group4"} if source == ".tif" else {}
    Image.fromarray(printed(1)).save(path := tmp_path / f"a{source}", **options)
    result = enlarge(path, target, "-s", scale, "--json")
    assert (result.mode, json.loads(enlarge.outcome.out)["model"]) == ("1", "contours")
    truth = printed(scale)
    assert (np.array(result) != truth).sum() < 0.85 * (blocks(printed(1), scale) != truth).sum()
    assert (~np.array(result)).mean() == pytest.approx((~printed(1)).mean(), rel=0.02)
    if target == ".tif":
        assert (result.info["compression"], result.tag_v2[262]) == ("group4", 0)
    if source == ".tif":
        assert (tmp_path / "result.tif").stat().st_size < 1.2 * scale * path.stat().st_size


def test_a_scan_can_come_out_grey_and_pages_keep_their_own_kind(enlarge, tmp_path):
    Image.fromarray(printed(1)).save(
        tmp_path / "a.tif", save_all=True, append_images=[Image.fromarray(scene(16, 16, 0))]
    )
    assert [page.mode for page in ImageSequence.Iterator(enlarge(tmp_path / "a.tif", ".tif", "-s", 2))] == [
        "1",
        "RGB",
    ]
    grey = enlarge(tmp_path / "a.tif", ".tif", "-s", 2, "--grey")
    assert grey.mode == "L"
    assert len(np.unique(grey)) > 20


@given(
    arrays(bool, st.tuples(st.integers(1, 24), st.integers(1, 24))), st.sampled_from([2, 3, 4]), st.booleans()
)
def test_no_dot_is_lost_and_strips_do_not_show(mask, scale, wrap):
    height, width = mask.shape
    whole = gather(contours.traced(mask, (width * scale, height * scale), wrap=wrap), height * scale)[..., 0]
    assert (whole == blocks(mask, scale)).reshape(height, scale, width, scale).any(axis=(1, 3)).all()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(contours, "_STRIP", 40)
        strips = list(contours.traced(mask, (width * scale, height * scale), wrap=wrap))
    assert np.array_equal(np.concatenate(strips)[..., 0], whole)


def keyed_disc():
    image = Image.new("RGB", (32, 32), MAGENTA)
    ImageDraw.Draw(image).ellipse((4, 4, 27, 27), fill=(30, 160, 40))
    return image


@pytest.mark.parametrize("scale", [4, 2.5])
@pytest.mark.parametrize(
    ("suffix", "options", "flags"),
    [
        (".png", {"transparency": MAGENTA}, ()),
        (".bmp", {}, ("--key", "magenta")),
        (".tga", {}, ("--key", "FF00FF")),
        (".png", {}, ("--key", "255, 0, 255")),
    ],
)
def test_a_colour_key_stays_exact_with_no_fringe(enlarge, tmp_path, suffix, options, flags, scale):
    keyed_disc().save(path := tmp_path / f"a{suffix}", **options)
    result = enlarge(path, suffix, "-s", scale, *flags)
    assert (result.mode, result.info.get("transparency")) == ("RGB", options.get("transparency"))
    pixels = np.array(result, int)
    key = (pixels == MAGENTA).all(axis=2)
    assert key.mean() == pytest.approx((np.array(keyed_disc())[..., 1] == 0).mean(), abs=0.01)
    assert abs(pixels[~key] - (30, 160, 40)).max() <= 4


def test_no_other_pixel_becomes_the_key(enlarge, tmp_path):
    pixels = np.full((16, 16), 1, np.uint8)
    pixels[8:], pixels[:2, :2] = 255, 0  # ringing at the edge would reach 0
    Image.fromarray(pixels).save(tmp_path / "a.png", transparency=0)
    result = enlarge(tmp_path / "a.png", ".png", "-m", "bicubic")
    assert result.info["transparency"] == 0
    assert np.array(result)[12:].min() == 1


def test_a_key_that_cannot_be_kept_is_told(srup, enlarge, tmp_path):
    keyed_disc().save(path := tmp_path / "a.png")
    for suffix, key, told in (
        (".jpg", "#f0f", "may change the key"),
        (".png", "cyan", "no pixel has the colour"),
    ):
        enlarge(path, suffix, "-m", "bicubic", "--key", key)
        assert told in enlarge.outcome.err
    for key in ("300,0,0", "pinkish", "#ff00ff80"):
        assert "is not a colour" in srup("upscale", path, "--key", key).err


def dds(path, described, bytes_per_block=None, mipmaps=0):
    """A 16×8 texture of that pixel format: random blocks, or random pixels."""
    size = 16 * 8 * 4 if bytes_per_block is None else 8 * bytes_per_block
    start = struct.pack("<4s7I44x", b"DDS ", 124, 0x1007, 8, 16, 0, 0, mipmaps)
    body = np.random.default_rng(1).bytes(2 * size)
    path.write_bytes(start + described[:32] + struct.pack("<I16x", 0x1000) + described[32:] + body)
    return path


def fourcc(code, dxgi=None):
    return struct.pack("<II4s20x", 32, 4, code) + (struct.pack("<5I", dxgi, 3, 0, 1, 0) if dxgi else b"")


def masks(flags, bits, *channels):
    return struct.pack("<II4x5I", 32, flags, bits, *channels)


@pytest.mark.parametrize(
    ("described", "block", "error"),
    [
        (fourcc(b"DXT1"), 8, 2),
        (fourcc(b"DXT3"), 16, 2),
        (fourcc(b"DXT5"), 16, 2),
        (fourcc(b"ATI1"), 8, 0.1),
        (fourcc(b"ATI2"), 16, 0.1),
        (fourcc(b"BC5S"), 16, 0.1),
        (fourcc(b"DX10", 72), 8, 2),
        (fourcc(b"DX10", 99), 16, 1),
        (fourcc(b"DX10", 29), None, 0),
        (masks(0x41, 32, 0xFF0000, 0xFF00, 0xFF, 0xFF000000), None, 0),
        (masks(0x40, 24, 0xFF0000, 0xFF00, 0xFF, 0), None, 0),
        (masks(0x40, 16, 0xF800, 0x7E0, 0x1F, 0), None, 0),
        (masks(0x20001, 16, 0xFF, 0, 0, 0xFF00), None, 0),
    ],
    ids=lambda value: value[8:12].hex() if isinstance(value, bytes) else None,
)
def test_dds_keeps_its_own_pixel_format(enlarge, tmp_path, described, block, error):
    source = dds(tmp_path / "a.dds", described, block)
    result = enlarge(source, ".dds", "-m", "nearest", "-s", 4)
    written = (tmp_path / "result.dds").read_bytes()
    assert written[76:108] + written[128:148][: len(described) - 32] == described
    assert not block or len(written) == 96 + len(described) + 16 * 8 * block
    old, new = (np.array(each.convert("RGBA"), int) for each in (Image.open(source), result))
    shown = blocks(old, 4)[..., 3] > 0
    assert abs(new - blocks(old, 4))[shown].mean() <= error
    assert (new[..., 3][blocks(old, 4)[..., 3] == 255] == 255).all()


def test_a_cut_out_keeps_its_holes_in_dxt1(enlarge, tmp_path):
    source = dds(tmp_path / "a.dds", fourcc(b"DXT1"), 8)
    old, new = (
        blocks(Image.open(source), 2).astype(int),
        np.array(enlarge(source, ".dds", "-m", "nearest", "-s", 2)),
    )
    assert 0 < (old[..., 3] == 0).mean() < 1
    assert np.array_equal(new[..., 3], old[..., 3])
    assert abs(new - old).mean() < 8


@pytest.mark.parametrize("scale", [4, 2.3])
def test_dds_has_mipmaps_if_it_had_them(enlarge, tmp_path, scale):
    source = dds(tmp_path / "a.dds", fourcc(b"DX10", 28), mipmaps=5)
    top = np.array(enlarge(source, ".dds", "-m", "nearest", "-s", scale))
    written, at, (height, width) = (tmp_path / "result.dds").read_bytes(), 148, top.shape[:2]
    levels = int.from_bytes(written[28:32], "little")
    for level in range(levels):
        size = max(1, height >> level) * max(1, width >> level) * 4
        mean = np.frombuffer(written, np.uint8, size, at).reshape(-1, 4).mean(axis=0)
        assert mean == pytest.approx(top.mean(axis=(0, 1)), abs=4)
        at += size
    assert (size, at) == (4, len(written))
    enlarge(source, ".png", "-m", "nearest")
    assert "mipmap" in enlarge.outcome.err


def test_a_normal_map_is_enlarged_as_data(enlarge, tmp_path):
    source = dds(tmp_path / "a.dds", fourcc(b"ATI2"), 16)
    assert np.array_equal(np.array(enlarge(source, ".png")), enlarge(source, ".png", "--raw-channels"))


def test_a_gif_of_many_colours_keeps_flat_areas_flat_and_small_things_their_colour(enlarge, tmp_path):
    pixels = np.dstack([scene(200, 200, 0) // 2, np.full((200, 200), 255, np.uint8)])
    pixels[:50, :, :3], pixels[50:80, :, :3], pixels[190:, :, 3], pixels[120, 120, :3] = (
        255,
        (201, 77, 30),
        0,
        (0, 255, 9),
    )
    Image.fromarray(pixels).save(tmp_path / "a.png")
    result = np.array(enlarge(tmp_path / "a.png", ".gif", "-m", "nearest", "-s", 1).convert("RGBA"), int)
    assert "256 colours" in enlarge.outcome.err
    assert np.array_equal(result[:80], pixels[:80])
    assert np.array_equal(result[..., 3], pixels[..., 3])
    assert abs(result - pixels)[120, 120].max() <= 8
    assert abs(result - pixels)[80:190].mean() < 3
