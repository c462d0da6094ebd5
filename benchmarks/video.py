"""A video's time and memory: against its own network and encoder, and against frames on disk with ncnn."""

import os
import subprocess
import sys
import tempfile
from contextlib import chdir, closing
from fractions import Fraction
from pathlib import Path
from typing import Annotated

import av
import cv2
import numpy as np
from typer import Option

from benchmarks.clock import SAMPLE, SRUP, medians, photograph, process, table
from upscale_cli.engine.loader import Engine
from upscale_cli.jobs.kinds import open_job
from upscale_cli.jobs.lane import Lane
from upscale_cli.jobs.request import Request
from upscale_cli.video.clip import Clip
from upscale_cli.video.colour import Converter
from upscale_cli.video.encoding import Encoding
from upscale_cli.video.formats import CODECS, DEFAULT_QUALITY

FFMPEG = ("ffmpeg", "-v", "error", "-y")


def make_clip(path: str, picture: Path, width: int, height: int, frames: int) -> None:
    """A pan over the picture, with grain so that no frame repeats, in H.264 with sound."""
    scene, random = photograph(picture, width + 512, height + 256), np.random.default_rng(0)
    grain = random.integers(0, 8, (height + 64, width + 64, 3), np.uint8)
    with av.open(path, "w") as file:
        video, sound = file.add_stream("libx264", 25, {"preset": "veryfast"}), file.add_stream("aac", 48000)
        video.codec_context.width, video.codec_context.height = width, height
        for index in range(frames):
            top, left, (down, across) = index % 256, 2 * index % 512, random.integers(0, 64, 2)
            view = scene[top : top + height, left : left + width]
            pixels = cv2.add(view, grain[down : down + height, across : across + width])
            file.mux(video.encode(av.VideoFrame.from_ndarray(np.asarray(pixels, np.uint8))))
            noise = av.AudioFrame.from_ndarray(random.random((2, 1920), np.float32) / 99, "fltp", "stereo")
            noise.rate = 48000
            file.mux(sound.encode(noise))
        file.mux([*video.encode(), *sound.encode()])


def _frame_times(model: str, scale: int, runs: int) -> dict[str, float]:
    """Milliseconds a frame, all in this process, with the model loaded."""
    request = Request().given(model=model, scale=scale)
    clip, tiler = Clip(Path("clip.mp4"), request.limits), Engine(request.engine).at(scale)
    frames = [pixels for _, pixels in clip.frames()]
    levels = tiler.estimate(frames[0]) or (None, None)
    treatment = request.given(denoise=levels[0], sharpen=levels[1]).treatment
    size = clip.size[0] * scale, clip.size[1] * scale
    tags = clip.tags.at(size)
    encoding = Encoding(
        CODECS["h264"],
        DEFAULT_QUALITY,
        size,
        "yuv420p",
        tags,
        clip.mastering,
        Fraction(1),
        1 / clip.rate,
        clip.rate,
    )
    large = [
        Converter().to_frame(tiler.upscale(pixels, treatment), size, "yuv420p", tags) for pixels in frames
    ]

    def network() -> None:
        for pixels in frames:
            tiler.upscale(pixels, treatment)

    def encoder() -> None:
        coder = encoding.start()
        for index, frame in enumerate(large):
            frame.pts = index
            coder.encode(frame)
        coder.encode(None)

    with closing(Lane(request.engine)) as lane:

        def whole() -> None:
            with open("result.mp4", "wb+") as file:
                open_job(clip.path, request, lane).write(file)

        seconds = medians({"network": network, "encoder": encoder, "whole": whole}, runs)
    return {key: 1000 * value / len(frames) for key, value in seconds.items()}


def _peak_megabytes(*arguments: object) -> float:
    """Asked of a small parent, since a child's peak starts at its parent's size."""
    ask = "import os,sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
    told = subprocess.check_output([sys.executable, "-c", ask, *SRUP, *map(str, arguments)])
    return int(told) / (1e6 if sys.platform == "darwin" else 1e3)


def command(
    picture: Path = SAMPLE,
    model: str = "photo",
    frames: int = 100,
    runs: int = 3,
    long: Annotated[int, Option(help="Frames of the long clip whose memory is measured; 0 for none.")] = 5000,
    ncnn: Annotated[Path | None, Option(help="A ×4 model's .param file. Needs ffmpeg on the PATH.")] = None,
) -> None:
    """A video's time for each frame, its memory, and the usual route through ncnn."""
    picture, ncnn = picture.resolve(), ncnn and ncnn.resolve()
    model = str(Path(model).resolve()) if os.path.exists(model) else model
    upscale = ["upscale", "clip.mp4", "-m", model, "--overwrite", "--quiet", "-s"]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        rows = []
        for width, height, scale in ((320, 180, 2), (640, 360, 2), (640, 360, 4), (1280, 720, 2)):
            make_clip("clip.mp4", picture, width, height, frames)
            took = _frame_times(model, scale, runs)
            ratio = took["whole"] / (took["network"] + took["encoder"])
            rows.append((f"{width}×{height} at ×{scale}", *took.values(), ratio))
        table(
            "Milliseconds a frame", ["", "Network", "Encoder", "Whole", "Whole ÷ (network + encoder)"], rows
        )

        if long:
            peaks = []
            for count in (long // 10, long):
                make_clip("clip.mp4", picture, 160, 90, count)
                peaks.append((count, _peak_megabytes(*upscale, 2)))
            table("Peak memory, 160×90 at ×2", ["Frames", "MB"], peaks)

        if ncnn:
            make_clip("clip.mp4", picture, 640, 360, frames // 4)

            def by_ncnn() -> None:
                for name in ("small", "large"):
                    os.makedirs(name, exist_ok=True)
                process(*FFMPEG, "-i", "clip.mp4", "small/%04d.png")()
                process(
                    sys.executable,
                    Path(__file__).with_name("ncnn_peer.py"),
                    ncnn,
                    "large",
                    *Path("small").iterdir(),
                )()
                coding = ("-pix_fmt", "yuv420p", "-preset", "faster", "-crf", 18, "-c:a", "copy")
                process(
                    *FFMPEG,
                    "-i",
                    "large/%04d.png",
                    "-i",
                    "clip.mp4",
                    "-map",
                    0,
                    "-map",
                    "1:a",
                    *coding,
                    "peer.mp4",
                )()

            seconds = medians(
                {"srup": process(*SRUP, *upscale, 4), "FFmpeg and ncnn": by_ncnn}, 1, warm=False
            )
            table(f"{frames // 4} frames of 640×360 at ×4, whole processes", ["", "Seconds"], seconds.items())
