"""A video file: what its first frame says of it, and its frames as upright RGB."""

import os
import struct
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import InputContainer
from av.filter import Graph
from av.stream import Disposition

from upscale_cli.errors import SrupError
from upscale_cli.images.limits import Limits
from upscale_cli.video.clock import Clock
from upscale_cli.video.colour import Converter, Mastering, Tags

# The time stamps that PyAV would have FFmpeg invent are out of order where AVI holds H.264.
_OPENING = {"protocol_whitelist": "none", "fflags": "-genpts"}
_RUN_UP = 10  # seconds before its place that a resumed run begins to decode
_DYNAMIC_HDR = {"DOVI_RPU_BUFFER": "Dolby Vision", "DYNAMIC_HDR_PLUS": "HDR10+"}
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own pass over WebM's alpha


@dataclass(frozen=True)
class Place:
    """Where a frame stands in its clip: enough to go on after it."""

    count: int  # frames so far, with this one
    stamp: int | None  # as the file has it
    time: int  # as the result has it
    duration: int
    shift: int
    levels: tuple[float, float] | None = None  # of denoising and sharpening


class Clip:
    def __init__(self, path: Path, limits: Limits) -> None:
        self.path, self._limits = path, limits
        self.interlaced = self.resized = self.captioned = False  # these four are found as frames are read
        self.damaged = 0
        with self.open() as container:
            streams = [
                each for each in container.streams.video if Disposition.attached_pic not in each.disposition
            ]
            if not streams:
                raise SrupError("holds no video")
            stream = max(streams, key=lambda each: (Disposition.default in each.disposition, _area(each)))
            if stream.codec_context is None:
                raise SrupError("its video is in a codec that FFmpeg cannot decode")
            limits.check_input([(stream.codec_context.width, stream.codec_context.height)])
            if _cut_short(path, stream):
                raise SrupError("is cut short; `ffmpeg -i IN -c copy OUT` saves the part that is there")
            self.index, self.tick = stream.index, _exact(stream.time_base)
            self.rate = _exact(stream.guessed_rate or stream.average_rate or 25)
            if self.rate > 120 and stream.average_rate:  # at a variable rate, the guess is the clock's own
                self.rate = _exact(stream.average_rate)
            self.seconds = (container.duration or 0) / av.time_base
            self.expected = stream.frames or round(self.seconds * self.rate)  # frames, for progress
            self.side_data = stream.codec_context.coded_side_data
            if (dolby := self.side_data.get("dovi_conf")) and dolby[2] == 5:
                raise SrupError("is Dolby Vision of profile 5, whose colours only Dolby's decoders know")
            if (first := next(self._decoded(container), None)) is None:
                raise SrupError("has no frame that can be decoded")
            self.tags, self.mastering = Tags.of(first), Mastering.of(first)
            self.dynamic_hdr = next(
                (name for key, name in _DYNAMIC_HDR.items() if first.side_data.get(key)), None
            )
            self.deep = first.format.components[0].bits > 8
            self.alpha = any(each.is_alpha for each in first.format.components)
            self._stored = first.width, first.height
            self._crop = struct.unpack("<4I", self.side_data.get("frame_cropping", bytes(16)))
            self._turn = _turn(first)
            top, bottom, left, right = self._crop
            size = first.width - left - right, first.height - top - bottom
            aspect = _exact(stream.sample_aspect_ratio or 1)
            self.size, self.aspect = (size[::-1], 1 / aspect) if self._turn[0] else (size, aspect)

    @contextmanager
    def open(self) -> Iterator[InputContainer]:
        """FFmpeg gets this one file and no protocol, so a playlist reaches neither others nor the network."""
        with self.path.open("rb") as file:
            try:
                container = av.open(file, "r", container_options=_OPENING)
            except (av.FFmpegError, OSError) as error:
                raise SrupError("is damaged, cut short or not a video") from error
            with container:
                yield container

    def frames(self, after: Place | None = None) -> Iterator[tuple[Place, np.ndarray]]:
        converter, count = Converter(), after.count if after else 0
        top, bottom, left, right = self._crop
        for clock, stamp, duration, frame in self._timed(after):
            self._limits.check_input([(frame.width, frame.height)])
            self.resized |= (frame.width, frame.height) != self._stored
            self.captioned |= bool(frame.side_data.get("A53_CC"))
            pixels = converter.to_pixels(frame, self._stored, deep=self.deep, alpha=self.alpha)
            pixels = pixels[top : len(pixels) - bottom, left : pixels.shape[1] - right]
            transposed, down, across = self._turn
            pixels = (pixels.swapaxes(0, 1) if transposed else pixels)[::down, ::across]
            count += 1
            time = clock.time(stamp, duration)
            yield Place(count, stamp, time, duration, clock.shift), np.ascontiguousarray(pixels)

    def notes(self) -> Iterator[str]:
        """What a result cannot keep. Complete once the frames have been read."""
        if self.interlaced:
            yield "was interlaced; each frame's two fields became one whole frame"
        if self.resized:
            yield "its frames change size, and all were brought to the first one's"
        if self.damaged:
            yield f"{self.damaged} of its frames are damaged, and came out as a player would show them"
        if self.dynamic_hdr:
            yield f"{self.dynamic_hdr} was left out, and the HDR beneath it kept"
        if self.side_data.keys() & {"spherical", "stereo_3d"}:
            yield "its mark as 360° or 3D video was left out"
        if "icc_profile" in self.side_data:
            yield "its ICC profile was left out"
        if self.captioned:
            yield "the closed captions within its frames were left out"

    def _timed(self, after: Place | None) -> Iterator[tuple[Clock, int | None, int, av.VideoFrame]]:
        """The frames that follow `after`: found by seeking where stamps can be trusted, else by counting."""
        usual = max(1, round(1 / (self.rate * self.tick)))
        for seeking in (True, False):
            with self.open() as container:
                stream = container.streams[self.index]
                clock = Clock.of(stream)
                if seeking and not (after and _seek(container, stream, clock, after)):
                    continue
                frames = self._progressive(self._decoded(container))
                if after:
                    if not (_find(frames, after) if seeking else _skip(frames, after)):
                        continue
                    clock = replace(
                        clock, shift=after.shift, last=after.time, next=after.time + after.duration
                    )
                for stamp, duration, frame in frames:
                    yield clock, stamp, duration or usual, frame
                return
        raise SrupError("has fewer frames than when its result was begun")

    def _decoded(self, container: InputContainer) -> Iterator[av.VideoFrame]:
        stream = container.streams[self.index]
        assert isinstance(stream, av.VideoStream)
        decoder: Any = stream.codec_context
        if decoder.name in _ALPHA_DECODERS and "alpha_mode" in map(str.lower, stream.metadata):
            decoder = av.VideoCodecContext.create(_ALPHA_DECODERS[decoder.name], "r")
        # Threads within a frame, not across frames: those swallow errors, and the network is the slow part.
        for packet in container.demux(stream):
            try:
                frames = decoder.decode(packet)
            except av.InvalidDataError:
                self.damaged += 1
                continue
            self.damaged += sum(frame.is_corrupt for frame in frames)
            yield from frames

    def _progressive(self, frames: Iterable[av.VideoFrame]) -> "Stamped":
        """One whole picture for each frame. The filter joins at the first frame that is marked interlaced."""
        waiting: deque[tuple[int | None, int]] = deque()
        graph, shape = None, None

        def filtered(frame: av.VideoFrame | None) -> Stamped:
            if graph:
                graph.vpush(frame)
                with suppress(av.BlockingIOError, av.EOFError):
                    while whole := graph.vpull():
                        yield *waiting.popleft(), whole

        for index, frame in enumerate(frames):
            if shape != (shape := (frame.width, frame.height, frame.format.name)):
                yield from filtered(None)
                graph = None
            if frame.interlaced_frame and not graph and min(frame.width, frame.height) > 8:
                self.interlaced, graph = True, _deinterlacer(frame)
            timing = frame.best_effort_timestamp, frame.duration
            if graph:
                waiting.append(timing)
                frame.pts = index
                yield from filtered(frame)
            else:
                yield *timing, frame
        yield from filtered(None)


Stamped = Iterator[tuple[int | None, int, av.VideoFrame]]  # a stamp, a duration and their frame


def _exact(ratio: av.AVRational | int) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator)


def _area(stream: av.VideoStream) -> int:
    return stream.codec_context.width * stream.codec_context.height if stream.codec_context else 0


def _seek(container: InputContainer, stream: av.stream.Stream, clock: Clock, after: Place) -> bool:
    if after.stamp is None or after.time != after.stamp + clock.shift:
        return False
    try:
        container.seek(
            max(stream.start_time or 0, after.stamp - round(_RUN_UP / stream.time_base)), stream=stream
        )
    except av.FFmpegError:
        return False
    return True


def _find(frames: Stamped, after: Place) -> bool:
    keyed = False
    for stamp, _, frame in frames:
        keyed |= frame.key_frame
        if stamp is None or after.stamp is None or stamp >= after.stamp:
            return keyed and stamp == after.stamp
    return False


def _skip(frames: Stamped, after: Place) -> bool:
    return any(count == after.count for count, _ in enumerate(frames, 1))


def _deinterlacer(frame: av.VideoFrame) -> Graph:
    graph = Graph()
    source = graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base="1/25",
        colorspace=str(frame.colorspace),
        range=str(frame.color_range),
    )
    graph.link_nodes(source, graph.add("bwdif", "mode=send_frame:deint=interlaced"), graph.add("buffersink"))
    graph.configure()
    return graph


def _turn(frame: av.VideoFrame) -> tuple[bool, int, int]:
    """How the display matrix shows a frame: whether transposed, and then the steps down and across."""
    if not (matrix := frame.side_data.get("DISPLAYMATRIX")):
        return False, 1, 1
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    transposed = abs(b) > abs(a)
    down, across = (b, c) if transposed else (d, a)
    return transposed, -1 if down < 0 else 1, -1 if across < 0 else 1


def _cut_short(path: Path, stream: av.VideoStream) -> bool:
    """Whether the file says that it is longer than it is. FFmpeg would end there without a word."""
    with path.open("rb") as file:
        size, head = os.fstat(file.fileno()).st_size, file.read(12)
        if head.startswith(b"RIFF"):
            return size < int.from_bytes(head[4:8], "little") < 0xFFFFFFFF
        if head.startswith(b"\x1aE\xdf\xa3"):
            file.seek(4)
            file.seek(_ebml_size(file) + 4, os.SEEK_CUR)  # past the header, and the segment's name
            return _ebml_size(file) + file.tell() > size
    index = stream.index_entries
    return "mp4" in stream.container.format.name and len(index) > 0 and index[-1].pos + index[-1].size > size


def _ebml_size(file: BinaryIO) -> int:
    """An element's length, or 0 where its writer did not know it."""
    first = file.read(1)
    length = 9 - int.from_bytes(first).bit_length()
    unknown = (1 << 7 * length) - 1
    return (int.from_bytes(first + file.read(length - 1)) & unknown) % unknown
