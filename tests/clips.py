"""Small videos, made and read with PyAV alone."""

from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import Interpolation

EXACT = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
PATCHES = np.array([[(200, 40, 40), (40, 200, 40)], [(40, 40, 200), (128, 128, 128)]], np.uint8)
MS = Fraction(1, 1000)
STYLES = b"""[Script Info]
ScriptType: v4.00+

[V4+ Styles]
Format: Name, Fontname, Fontsize
Style: Default,Arial,16

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
"""


def patches(width=48, height=32):
    return PATCHES[np.arange(height) * 2 // height][:, np.arange(width) * 2 // width]


def moving(count, width=48, height=32):
    """A white bar whose place tells the frame's number."""
    for index in range(count):
        pixels = np.full((height, width, 3), 60, np.uint8)
        pixels[:, index % (width - 4) :][:, :4] = 230
        yield pixels


def write(
    path,
    frames,
    times=None,
    *,
    codec="libx264",
    layout="yuv420p",
    tags=None,
    options=None,
    more=None,
    **facts,
):
    """`times` are milliseconds. `more` adds streams, and returns what makes their packets."""
    frames, tags = list(frames), tags or {}
    with av.open(path, "w") as file:
        stream = file.add_stream(codec, 25, options or ({"crf": "4"} if codec == "libx264" else {}))
        coder = stream.codec_context
        coder.height, coder.width = frames[0].shape[:2]
        coder.pix_fmt = layout
        if times:
            stream.time_base = coder.time_base = MS
        for name, value in (tags | facts).items():
            setattr(coder, name, value)
        later = more(file, stream) if more else None
        for index, pixels in enumerate(frames):
            name = {3: "rgb24", 4: "rgba", 6: "rgb48le"}[pixels[0, 0].nbytes]
            frame = av.VideoFrame.from_ndarray(pixels, name).reformat(
                format=layout,
                dst_colorspace={1: 1, 9: 9}.get(tags.get("colorspace"), 5),
                dst_color_range=tags.get("color_range", 1),
                interpolation=EXACT,
            )
            frame.pts, frame.time_base = (times[index], MS) if times else (index, Fraction(1, 25))
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
        for packet in later or []:
            file.mux(packet)
    return path


def sound(file, codec, language, rate=48000):
    stream = file.add_stream(codec, rate, layout="mono")
    stream.metadata["language"] = language

    def packets():
        tone = (8000 * np.sin(np.arange(rate * 2 // 5) * 2 * np.pi * 440 / rate)).astype(np.int16)
        frame = av.AudioFrame.from_ndarray(tone[None], "s16", "mono")
        frame.rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
        yield from stream.encode(frame) + stream.encode()

    return packets()


def subtitles(file, codec="ass"):
    stream = file.add_stream(codec)
    stream.codec_context.subtitle_header, stream.codec_context.time_base = STYLES, MS

    def packets():
        for start, text in ((40, "Grüße"), (200, "two")):
            line = av.subtitles.subtitle.SubtitleSet.create(f"0,0,Default,,0,0,0,,{text}".encode(), 0, 100)
            packet = stream.codec_context.encode_subtitle(line)
            packet.stream, packet.time_base, packet.pts, packet.dts, packet.duration = (
                stream,
                MS,
                start,
                start,
                100,
            )
            yield packet

    return packets()


def decoded(path):
    with av.open(path) as file:
        return list(file.decode(video=0))


def rgb(frame, layout="rgb24"):
    return frame.to_ndarray(format=layout, interpolation=EXACT).astype(int)


def times(path):
    return [round(frame.time * 1000) for frame in decoded(path)]


def packets(path, **which):
    with av.open(path) as file:
        return [bytes(packet) for packet in file.demux(**which) if packet.size]
