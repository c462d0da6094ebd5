"""Video: times, colours, shapes, other tracks, and going on after a stop."""

import json
import sys
from dataclasses import replace
from fractions import Fraction
from itertools import chain, pairwise

import av
import clips
import numpy as np
import pytest
from clips import PATCHES, decoded, moving, patches, rgb, times, write
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from upscale_cli import catalog
from upscale_cli.jobs import footage, videos
from upscale_cli.video import shots
from upscale_cli.video.clock import Clock

PLAIN = ("-m", "nearest", "-s", 2)
UNEVEN = [0, 40, 50, 170, 171, 400, 440, 480, 1480, 1500]


@pytest.fixture
def enlarge(srup):
    def call(source, suffix=None, *flags):
        target = source.with_name("result" + (suffix or source.suffix))
        outcome = srup("upscale", source, "-o", target, *(flags or PLAIN))
        assert outcome.code == 0, outcome.err
        call.notes = outcome.err
        return target

    return call


@pytest.fixture
def frames_enlarged(monkeypatch):
    """The treatment of each frame that reaches the model. The one that `stop_at` names fails."""

    class Counting(footage.Enlarger):
        seen, stop_at = [], None

        def __call__(self, frame, route):
            if len(self.seen) == self.stop_at:
                raise MemoryError
            self.seen.append(self.treatment)
            return super().__call__(frame, route)

    monkeypatch.setattr(footage, "Enlarger", Counting)
    return Counting


def corners(pixels):
    height, width = pixels.shape[:2]
    return pixels[height // 4 :: height // 2, width // 4 :: width // 2][:2, :2]


def bar(frame):
    return int((rgb(frame)[8, :, 1] > 150).argmax()) // 2


def test_the_default_is_a_file_that_players_open(srup, tmp_path):
    source = write(tmp_path / "clip.avi", [patches()] * 3, codec="mpeg4", bit_rate=10**6)
    row = json.loads(srup("upscale", source, "-s", 2, "--json").out)
    assert row.items() >= {"output": str(tmp_path / "clip_x2.mp4"), "frames": 3, "model": "photo"}.items()
    with av.open(row["output"]) as file:
        coder = file.streams.video[0].codec_context
        assert (coder.name, coder.pix_fmt, coder.width, coder.height) == ("h264", "yuv420p", 96, 64)
        assert "srup, photo x2" in file.metadata["encoder"]
    assert abs(corners(rgb(decoded(row["output"])[0])) - PATCHES).max() <= 6
    written = (tmp_path / "clip_x2.mp4").read_bytes()
    assert written.index(b"moov") < written.index(b"mdat")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["clip.avi", "clip_x2.mp4"]


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        (".mp4", "h264"),
        (".mov", "H.265"),
        (".mp4", "av1"),
        (".webm", "vp9"),
        (".mov", "prores"),
        (".mkv", "ffv1"),
    ],
)
def test_every_frame_keeps_its_time_across_marks(enlarge, tmp_path, monkeypatch, suffix, codec):
    ticks = iter(range(1000))
    monkeypatch.setattr(videos, "monotonic", lambda: 16 * next(ticks))  # a mark at every fourth frame
    result = enlarge(write(tmp_path / "a.mkv", moving(10), UNEVEN), suffix, *PLAIN, "--codec", codec)
    assert times(result) == UNEVEN
    assert [bar(frame) for frame in decoded(result)] == list(range(10))
    assert abs(rgb(decoded(result)[0])[30, 60] - 60).max() <= 2


@pytest.mark.parametrize(
    "tags",
    [
        {"colorspace": 1, "color_range": 1, "color_primaries": 1, "color_trc": 1},
        {"colorspace": 6, "color_range": 2, "color_primaries": 6, "color_trc": 6},
        {"colorspace": 5, "color_range": 1, "color_primaries": 5, "color_trc": 13},
    ],
)
def test_colours_and_their_tags_are_kept(enlarge, tmp_path, tags):
    [frame] = decoded(
        enlarge(write(tmp_path / "a.mp4", [patches()], tags=tags), None, *PLAIN, "--quality", 100)
    )
    assert {name: getattr(frame, name) for name in tags} == tags
    assert abs(corners(rgb(frame)) - PATCHES).max() <= 3  # the wrong matrix or range is 13 off


def test_an_untagged_small_video_looks_the_same_at_a_size_where_players_guess_otherwise(enlarge, tmp_path):
    [frame] = decoded(enlarge(write(tmp_path / "a.mp4", [patches()]), None, "-m", "nearest", "-s", 20))
    assert frame.colorspace == 1
    assert abs(corners(rgb(frame)) - PATCHES).max() <= 2


@pytest.mark.parametrize("codec", [(), ("--codec", "av1"), ("--codec", "h264")])
def test_hdr_keeps_its_ten_bits_and_its_tags(enlarge, tmp_path, codec):
    tags = {"colorspace": 9, "color_range": 1, "color_primaries": 9, "color_trc": 16}
    display = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"
    ramp = np.broadcast_to((30000 + 30 * np.arange(64, dtype=np.uint16))[:, None], (64, 64, 3)).copy()
    options = {"x264-params": f"mastering-display={display}:cll=1000,400", "crf": "1"}
    source = write(tmp_path / "a.mkv", [ramp], layout="yuv420p10le", tags=tags, options=options)
    [before], [frame] = decoded(source), decoded(enlarge(source, ".mp4", *PLAIN, *codec, "--quality", 100))
    assert {name: getattr(frame, name) for name in tags} == tags
    assert len(np.unique(frame.to_ndarray(format="gray10le"))) > 16  # 8 bits would leave 8 levels
    assert abs(rgb(frame, "rgb48le")[::2, ::2] - ramp).mean() < 100
    old, new = (
        videos.Clip(path, videos.Request().limits).mastering for path in (source, tmp_path / "result.mp4")
    )
    assert (new.light, old.light) == ((1000, 400),) * 2
    assert new.display == pytest.approx(old.display, abs=1e-4)
    assert before.format.name == frame.format.name


@pytest.mark.parametrize(
    ("degrees", "mirrored"), [(90, False), (180, False), (270, False), (0, True), (90, True)]
)
def test_a_turned_video_comes_out_upright(enlarge, tmp_path, degrees, mirrored):
    source = write(
        tmp_path / "a.mp4",
        [patches()],
        more=lambda _, stream: stream.set_display_rotation(degrees, hflip=mirrored),
    )
    [frame] = decoded(enlarge(source))
    shown = np.rot90(PATCHES, degrees // 90)[:, :: -1 if mirrored else 1]
    assert (frame.rotation, frame.width) == (0, 64 if degrees % 180 else 96)
    assert abs(corners(rgb(frame)) - shown).max() <= 3


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
@pytest.mark.parametrize(
    ("flags", "size", "aspect"), [(("-s", 2), (96, 64), "4/3"), (("--width", 128), (128, 64), 1)]
)
def test_wide_pixels_keep_the_shape_on_screen(enlarge, tmp_path, suffix, flags, size, aspect):
    source = write(tmp_path / "a.mp4", [patches()], sample_aspect_ratio=Fraction(4, 3))
    with av.open(enlarge(source, suffix, "-m", "bicubic", *flags)) as file:
        stream = file.streams.video[0]
        assert (stream.codec_context.width, stream.codec_context.height) == size
        assert (stream.sample_aspect_ratio or 1) == Fraction(aspect)


def test_odd_sides_grow_by_a_pixel_only_where_the_codec_needs_it(enlarge, tmp_path):
    source = write(tmp_path / "a.mkv", [patches(33, 21)], codec="ffv1", layout="bgr0")
    [frame] = decoded(enlarge(source, ".mp4", "-m", "bicubic", "-s", 3))
    assert (frame.width, frame.height) == (100, 64)
    assert "even sides" in enlarge.notes
    [frame] = decoded(enlarge(source, ".mkv", "-m", "nearest", "-s", 3, "--codec", "ffv1"))
    assert np.array_equal(rgb(frame), patches(33, 21).repeat(3, 0).repeat(3, 1))


def test_interlaced_video_loses_its_combs(enlarge, tmp_path):
    fields = list(moving(40))[::4]
    woven = [
        np.where(np.arange(32)[:, None, None] % 2, b, a)
        for a, b in zip(fields[::2], fields[1::2], strict=True)
    ]
    result = enlarge(write(tmp_path / "a.mkv", woven, options={"crf": "4", "x264-params": "tff=1"}))
    assert times(result) == [0, 40, 80, 120, 160]
    assert "interlaced" in enlarge.notes
    middle = rgb(decoded(result)[2])[8:-8:2]
    assert abs(np.diff(middle, axis=0)).mean() < 2  # combed, it is 28


@pytest.mark.parametrize("suffix", [".mov", ".mkv", ".webm", ".mp4"])
def test_transparency_is_kept_or_named(enlarge, tmp_path, suffix):
    pixels = np.dstack([patches(), np.tile(np.uint8([0] * 24 + [255] * 24), (32, 1))])
    result = enlarge(write(tmp_path / "a.mov", [pixels] * 2, codec="png", layout="rgba"), suffix)
    _, shown = next(videos.Clip(result, videos.Request().limits).frames())
    shown = corners(shown) / (257 if shown.itemsize == 2 else 1)
    assert abs(shown[:, 1, :3] - PATCHES[:, 1]).max() <= 4
    if suffix == ".mp4":
        assert "flattened on white" in enlarge.notes
        assert shown[:, 0].min() > 250
    else:
        assert abs(shown[..., 3] - [0, 255]).max() <= 1


def with_tracks(path):
    def more(file, _):
        file.metadata.update(title="Holiday", location="+48.85+002.35/")
        chapters = [
            {
                "id": i,
                "start": 200 * i,
                "end": 200 * i + 200,
                "time_base": clips.MS,
                "metadata": {"title": f"Part {i}"},
            }
            for i in range(2)
        ]
        file.set_chapters(chapters)
        file.add_attachment("font.ttf", "font/ttf", b"glyphs")
        return chain(
            clips.sound(file, "aac", "eng"), clips.sound(file, "wavpack", "deu", 22050), clips.subtitles(file)
        )

    return write(path, moving(10), more=more)


def test_other_tracks_are_copied_untouched(enlarge, tmp_path):
    source = with_tracks(tmp_path / "a.mkv")
    result = enlarge(source)
    assert not enlarge.notes
    for which in ({"audio": 0}, {"audio": 1}, {"subtitles": 0}):
        assert clips.packets(result, **which) == clips.packets(source, **which) != []
    assert times(result) == times(source)
    with av.open(result) as file, av.open(source) as old:
        assert [stream.language for stream in file.streams.audio] == ["eng", "deu"]
        assert file.streams.attachments[0].data == b"glyphs"
        assert file.metadata["title"] == "Holiday"
        assert [(c["start"], c["metadata"]) for c in file.chapters()] == [
            (c["start"], c["metadata"]) for c in old.chapters()
        ]
        assert next(file.demux(audio=0)).pts == next(old.demux(audio=0)).pts


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".webm"])
def test_tracks_that_do_not_fit_are_converted_with_a_note(enlarge, tmp_path, suffix):
    result = enlarge(with_tracks(tmp_path / "a.mkv"), suffix)
    assert "(wavpack) was converted" in enlarge.notes
    assert "(ass) was converted" in enlarge.notes
    assert "was left out; MKV would hold it" in enlarge.notes
    with av.open(result) as file:
        assert len(file.chapters()) == 2
        frames = list(file.decode(audio=1))
        tone = np.concatenate([frame.to_ndarray()[0] for frame in frames])
        assert len(tone) / frames[0].rate == pytest.approx(0.4, abs=0.06)
        assert abs(np.fft.rfft(tone)).argmax() * frames[0].rate / len(tone) == pytest.approx(440, abs=5)
    with av.open(result) as file:
        lines = [packet for packet in file.demux(subtitles=0) if packet.size > 2]
        assert "Grüße".encode() in bytes(lines[0])
        spans = [float(each * line.time_base) for line in lines for each in (line.pts, line.duration)]
        assert spans == pytest.approx([0.04, 0.1, 0.2, 0.1], abs=0.008)


def test_strip_leaves_no_place_or_title(enlarge, tmp_path):
    result = enlarge(with_tracks(tmp_path / "a.mkv"), None, *PLAIN, "--strip")
    assert not any(text in result.read_bytes() for text in (b"48.85", b"Holiday", b"srup"))
    with av.open(result) as file:
        assert file.streams.audio[1].language == "deu"


def test_identical_frames_are_enlarged_once(enlarge, tmp_path, frames_enlarged):
    held = [pixels for pixels in moving(3) for _ in range(4)]
    result = enlarge(write(tmp_path / "a.mkv", held, codec="ffv1"))
    assert len(frames_enlarged.seen) == 3
    assert [bar(frame) for frame in decoded(result)] == [0] * 4 + [1] * 4 + [2] * 4


def test_levels_creep_within_a_shot_and_jump_at_a_cut():
    random = np.random.default_rng(0)
    steady = shots.Steady(lambda pixels: (pixels.mean() / 255 + random.uniform(-0.1, 0.1), 0.3))
    film = [*moving(60, 80), *(255 - pixels for pixels in moving(60, 80))]
    noise = [steady(pixels)[0] for pixels in film]
    steps = abs(np.diff(noise))
    assert steps[59] > 0.2
    assert np.delete(steps, 59).max() <= shots.STEP + 1e-9
    assert (noise[59], noise[-1]) == pytest.approx((film[0].mean() / 255, film[-1].mean() / 255), abs=0.05)


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.h264", "a.avi"])
def test_a_stopped_run_goes_on(srup, enlarge, tmp_path, monkeypatch, frames_enlarged, name):
    source = write(tmp_path / name, moving(20), gop_size=5)
    monkeypatch.setattr(videos, "MARK_EVERY", 0)
    frames_enlarged.stop_at = 12
    assert srup("upscale", source, "-o", tmp_path / "result.mp4", *PLAIN).code == 1
    frames_enlarged.stop_at = None
    [spool] = tmp_path.glob(".srup-*")
    spool.write_bytes(spool.read_bytes()[:-9])  # as if killed within the last mark
    result = enlarge(source, ".mp4")
    assert "after frame 11" in enlarge.notes
    assert len(frames_enlarged.seen) == 12 + 9
    assert [bar(frame) for frame in decoded(result)] == list(range(20))
    assert set(np.diff(times(result))) == {40}
    assert not spool.exists()


@given(st.lists(st.none() | st.integers(-(10**6), 10**6), max_size=30), st.none() | st.just(1000))
def test_times_always_rise(stamps, jump):
    clock = Clock(jump=jump)
    assert all(a < b for a, b in pairwise([clock.time(stamp, 4) for stamp in stamps]))


def test_recordings_joined_end_to_end_play_on(enlarge, tmp_path):
    part = write(tmp_path / "part.ts", moving(10), more=lambda file, _: clips.sound(file, "mp2", "eng"))
    (source := tmp_path / "a.ts").write_bytes(part.read_bytes() * 2)
    result = enlarge(source, ".mkv")
    assert set(np.diff(times(result))) == {40}
    assert len(times(result)) == 20
    assert clips.packets(result, audio=0) == clips.packets(source, audio=0)


def test_a_gif_becomes_a_video(enlarge, tmp_path):
    first, *rest = map(Image.fromarray, moving(3))
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=[50, 200, 50], loop=0)
    assert times(enlarge(tmp_path / "a.gif", ".mp4")) == [0, 50, 250]
    assert not enlarge.notes


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_a_file_cut_short_is_refused(srup, tmp_path, suffix):
    noise = np.random.default_rng(0).integers(0, 255, (20, 32, 48, 3), np.uint8)
    source = write(tmp_path / f"a{suffix}", noise)
    source.write_bytes(source.read_bytes()[: source.stat().st_size * 2 // 3])
    outcome = srup("upscale", source, *PLAIN)
    assert (outcome.code, outcome.err.count("\n")) == (1, 1)
    assert f"{source}: " in outcome.err
    assert "cut short" in outcome.err
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--format", "webm", "--codec", "h264"), "WebM does not hold h264"),
        (("--codec", "divx"), "not one of the codecs"),
        (("--format", "png"), "cannot be written as PNG"),
        (("-s", 0.125, "--codec", "av1"), "needs 16 pixels"),
        (("-s", 200), "more than video codecs hold"),
        (("--max-input", 0.001), "--max-input"),
    ],
)
def test_refusals(srup, tmp_path, flags, cause):
    outcome = srup("upscale", write(tmp_path / "a.mp4", [patches()]), "-m", "nearest", *flags)
    assert outcome.code
    assert cause in outcome.err
    assert len(list(tmp_path.iterdir())) == 1


def test_a_playlist_reaches_no_other_file_and_no_server(srup, tmp_path, server):
    write(tmp_path / "private.ts", moving(3))
    lists = [
        "ffconcat version 1.0\nfile private.ts\n",
        f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{server.url}a.ts\n#EXT-X-ENDLIST\n",
    ]
    for text in lists:
        (tmp_path / "a.mp4").write_text(text)
        assert "not a video" in srup("upscale", tmp_path / "a.mp4", *PLAIN).err
    assert not server.requests


def test_a_batch_takes_videos_when_asked(srup, tmp_path):
    (folder := tmp_path / "in").mkdir()
    Image.fromarray(patches()).save(folder / "a.png")
    write(folder / "b [1] 100%d.mkv", moving(3))
    write(folder / "c.ts", moving(30))
    (folder / "d.ts").write_text("let typed: number")
    command = ["batch", folder, "-o", tmp_path / "out", *PLAIN]
    assert "--videos" in srup(*command, "--dry-run").out
    assert srup(*command).out.startswith("1 written, 0 already done, 3 skipped")
    assert srup(*command, "--videos").out.startswith("2 written, 1 already done, 1 skipped")
    assert srup(*command, "--videos").out.startswith("0 written, 3 already done")
    assert len(decoded(tmp_path / "out/c.mp4")) == 30


def test_a_video_that_is_large_enough_is_copied(enlarge, tmp_path):
    source = write(tmp_path / "a.mp4", moving(3), sample_aspect_ratio=Fraction(4, 3))
    assert enlarge(source, None, "--height", 20, "--only-enlarge").read_bytes() == source.read_bytes()


def test_content_decides_where_the_name_misleads(srup, tmp_path):
    write(tmp_path / "a.mkv", moving(3)).rename(video := tmp_path / "download")
    Image.fromarray(patches()).save(picture := tmp_path / "b.mp4", "PNG")
    formats = [json.loads(srup("upscale", each, *PLAIN, "--json").out)["format"] for each in (video, picture)]
    assert formats == ["MP4", "PNG"]


def test_without_pyav_the_extra_is_named(srup, tmp_path, monkeypatch):
    source = write(tmp_path / "a.mp4", moving(1))
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.delitem(sys.modules, videos.__name__)
    assert "needs srup's 'video' extra" in srup("upscale", source, *PLAIN).err


def test_a_level_given_holds_and_the_other_follows_the_estimates(
    enlarge, tmp_path, monkeypatch, frames_enlarged
):
    find, estimates = catalog.find, iter([(0.9, 0.5), (0.1, 0.9)])
    monkeypatch.setattr(catalog, "find", lambda name: replace(find(name), levels=True))
    monkeypatch.setattr(footage.Lane, "estimate", lambda *_: next(estimates))
    enlarge(write(tmp_path / "a.mp4", moving(shots.EVERY + 2)), None, "-m", "bicubic", "--denoise", 0.25)
    assert {treatment.denoise for treatment in frames_enlarged.seen} == {0.25}
    creeping = [0.5] * shots.EVERY + [0.5 + shots.STEP, 0.5 + 2 * shots.STEP]
    assert [treatment.sharpen for treatment in frames_enlarged.seen] == pytest.approx(creeping)
