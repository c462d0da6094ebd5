"""A video's other tracks: copied where the new container holds them, else converted, else named."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

import av
from av.container import InputContainer, OutputContainer
from av.stream import Disposition, Stream
from av.subtitles.codeccontext import SubtitleCodecContext

from upscale_cli.video.clip import Clip
from upscale_cli.video.clock import Clock
from upscale_cli.video.formats import MKV, MP4, Container

_BIT_RATE = 96_000  # a second, for each channel of converted sound
_LAYOUTS = {1: "mono", 2: "stereo", 3: "3.0", 4: "quad", 5: "5.0", 6: "5.1", 7: "6.1", 8: "7.1"}


class Fate(Enum):
    COPIED = auto()
    CONVERTED = auto()
    LOST = auto()


@dataclass(frozen=True)
class Track:
    index: int
    kind: str
    fate: Fate
    note: str | None


def survey(source: InputContainer, video: int, container: Container) -> list[Track]:
    """What becomes of each stream but the one that is enlarged."""
    tracks = []
    for stream in source.streams:
        if stream.index == video or _is_remade(source, stream):
            continue
        fate, note = _fate(stream, container), None
        cover = Disposition.attached_pic in stream.disposition
        kind = "cover" if cover else {"audio": "sound"}.get(stream.type, stream.type)
        what = f"{kind} track {stream.index}" + (f" ({_codec(stream)})" if stream.codec_context else "")
        if fate is Fate.CONVERTED:
            encoder = container.sound if kind == "sound" else container.subtitles
            note = f"{what} was converted to {encoder.removeprefix('lib')} to fit {container.name}"
        elif fate is Fate.LOST:
            note = f"{what} was left out" + ("" if _fate(stream, MKV) is Fate.LOST else "; MKV would hold it")
        tracks.append(Track(stream.index, kind, fate, note))
    return tracks


def _codec(stream: Stream) -> str:
    return stream.codec_context.codec.canonical_name if stream.codec_context else ""


def _is_remade(source: InputContainer, stream: Stream) -> bool:
    """Chapters, the time code and a DVD's index come as tracks, and the muxer makes its own."""
    chapters = stream.name == "bin_data" and bool(source.chapters())
    return stream.type == "data" and (
        chapters or "timecode" in stream.metadata or stream.name == "dvd_nav_packet"
    )


def _fate(stream: Stream, container: Container) -> Fate:
    if stream.type == "attachment":
        return Fate.COPIED if container is MKV else Fate.LOST
    if stream.codec_context is None:
        return Fate.LOST
    if stream.type == "video":
        cover = Disposition.attached_pic in stream.disposition
        return Fate.COPIED if cover and container.muxer in ("mp4", "matroska") else Fate.LOST
    if isinstance(stream, av.AudioStream) and not stream.codec_context.sample_rate:
        return Fate.LOST  # announced by a broadcast, and never sent
    if _holds(container, stream):
        return Fate.COPIED
    return Fate.CONVERTED if stream.type == "audio" or stream.codec_context.codec.text_sub else Fate.LOST


def _holds(container: Container, stream: Stream) -> bool:
    """Only the muxer knows, and only once it is asked to begin."""
    if container is MP4 and _codec(stream).startswith(("pcm_", "vorbis")):  # FFmpeg would, but players do not
        return False
    try:
        with av.open(io.BytesIO(), "w", container.muxer) as trial:
            if _codec(stream) not in trial.supported_codecs:
                return False
            trial.add_stream_from_template(stream, opaque=True)
            trial.start_encoding()
    except (av.FFmpegError, ValueError):
        return False
    return True


class Copy:
    """One track on its way into the result."""

    def __init__(self, source: Stream, result: OutputContainer, container: Container) -> None:
        self._clock = Clock.of(source)
        self.stream = self._add(source, result, container)
        self.stream.disposition = source.disposition

    def _add(self, source: Stream, result: OutputContainer, container: Container) -> Stream:
        return result.add_stream_from_template(source, opaque=True)

    def packets(self, packet: av.Packet) -> Iterator[av.Packet]:
        if not packet.size:
            return
        if packet.stream and packet.stream.type == "audio":
            packet.pts = packet.dts = self._clock.time(packet.pts, packet.duration or 0)
        else:  # subtitles may share a time, and be minutes apart
            self._clock.next = packet.pts = packet.dts = max(
                self._clock.next, (packet.pts or 0) + self._clock.shift
            )
        packet.stream = self.stream
        yield packet


class Sound(Copy):
    stream: av.AudioStream

    def _add(self, source: Stream, result: OutputContainer, container: Container) -> Stream:
        assert isinstance(source, av.AudioStream)
        self._decoder = decoder = source.codec_context
        rates = av.Codec(container.sound, "w").audio_rates
        rate = decoder.sample_rate if not rates or decoder.sample_rate in rates else 48_000
        channels = min(decoder.channels, max(_LAYOUTS))
        stream = result.add_stream(container.sound, rate)
        assert isinstance(stream, av.AudioStream)
        stream.codec_context.layout = _LAYOUTS[channels]
        if container.sound != "flac":
            stream.codec_context.bit_rate = min(_BIT_RATE, 4 * rate) * channels
        elif decoder.format and decoder.format.bits > 16:
            stream.codec_context.format = "s32"
        self._shape: tuple | None = None
        return stream

    def packets(self, packet: av.Packet) -> Iterator[av.Packet]:
        try:
            frames = self._decoder.decode(packet)
        except av.InvalidDataError:
            return
        encoder = self.stream.codec_context
        for frame in frames:
            # A broadcast goes from stereo to 5.1 and back, and a resampler takes one shape only.
            if self._shape != (shape := (frame.format.name, frame.layout.name, frame.rate)):
                self._shape, self._resampler = (
                    shape,
                    av.AudioResampler(encoder.format, encoder.layout, encoder.rate),
                )
            frame.time_base = packet.time_base
            frame.pts = self._clock.time(frame.pts, round(frame.samples / frame.rate / packet.time_base))
            for resampled in self._resampler.resample(frame):
                yield from self.stream.encode(resampled)
        if not packet.size:
            for resampled in self._resampler.resample(None) if self._shape else []:
                yield from self.stream.encode(resampled)
            yield from self.stream.encode(None)


class Subtitles(Copy):
    def _add(self, source: Stream, result: OutputContainer, container: Container) -> Stream:
        stream = result.add_stream(container.subtitles)
        decoder, encoder = source.codec_context, stream.codec_context
        assert isinstance(decoder, SubtitleCodecContext) and isinstance(encoder, SubtitleCodecContext)
        decoder.open(strict=False)
        encoder.subtitle_header, encoder.time_base = decoder.subtitle_header, source.time_base
        self._decoder, self._encoder = decoder, encoder
        return stream

    def packets(self, packet: av.Packet) -> Iterator[av.Packet]:
        if packet.size and (subtitle := self._decoder.decode2(packet)):
            text = self._encoder.encode_subtitle(subtitle)
            text.pts, text.duration, text.time_base = packet.pts, packet.duration, packet.time_base
            yield from super().packets(text)


def attach_cover(cover: Stream, clip: Clip, result: OutputContainer) -> None:
    """Matroska keeps a cover as an attached file. As a track, it would be a second video."""
    with clip.open() as source:
        picture = bytes(next(source.demux(source.streams[cover.index])))
    kind = "jpeg" if _codec(cover) == "mjpeg" else _codec(cover)
    name = cover.metadata.get("filename", f"cover.{kind.replace('jpeg', 'jpg')}")
    result.add_attachment(name, f"image/{kind}", picture)


def carrier(track: Track) -> type[Copy]:
    return Copy if track.fate is Fate.COPIED else Sound if track.kind == "sound" else Subtitles
