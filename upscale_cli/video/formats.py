"""The containers and codecs that srup writes, and what looks like a video. PyAV is not needed here."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from upscale_cli.errors import UsageError
from upscale_cli.images.formats import Format

HEAD = 400  # bytes that `looks_like_video` needs
DEFAULT_QUALITY = 80
MOST_PIXELS = 8192 * 4352  # the highest level of H.264, HEVC and AV1
LONGEST_SIDE = 16384


@dataclass(frozen=True)
class Codec:
    name: str
    encoder: str
    layouts: tuple[str, str]  # pixel formats: for 8 bits, and for more
    with_alpha: tuple[str, str] | None = None
    crf: tuple[int, int] | None = None  # at qualities 0 and 100
    options: Mapping[str, str] = field(default_factory=dict)
    reorders: int = 0  # how many frames a packet may be decoded ahead of its turn


_420 = ("yuv420p", "yuv420p10le")
CODECS = {
    codec.name: codec
    for codec in (
        Codec("h264", "libx264", _420, crf=(50, 10), options={"preset": "faster"}, reorders=2),
        Codec("hevc", "libx265", _420, crf=(51, 12), options={"preset": "faster"}, reorders=2),
        Codec("av1", "libsvtav1", _420, crf=(63, 14), options={"preset": "9"}),
        Codec(
            "vp9",
            "libvpx-vp9",
            ("yuv420p",) * 2,  # PyAV's build has no more than 8 bits
            ("yuva420p",) * 2,
            crf=(63, 14),
            options={"b": "0", "cpu-used": "5", "row-mt": "1"},
        ),
        Codec("prores", "prores_ks", ("yuv422p10le",) * 2, ("yuva444p10le",) * 2),
        Codec("ffv1", "ffv1", ("bgr0", "gbrp16le"), ("bgra", "gbrap16le"), options={"level": "3"}),
    )
}
_ALIASES = {"avc": "h264", "x264": "h264", "h265": "hevc", "x265": "hevc"}


@dataclass(frozen=True, kw_only=True)
class Container(Format):
    muxer: str
    codecs: tuple[str, ...]  # the best for players first
    sound: str  # the encoders for tracks that it cannot hold as they are
    subtitles: str

    def codec(self, asked: str | None, *, deep: bool, alpha: bool) -> Codec:
        """The codec asked for, or else the one that most players open and that keeps the picture whole."""
        if asked:
            if asked not in self.codecs:
                raise UsageError(
                    f"{self.name} does not hold {asked}: its codecs are {', '.join(self.codecs)}"
                )
            return CODECS[asked]
        # Players open 10 bits in HEVC and AV1, and hardly ever in H.264.
        fit = [name for name in self.codecs if alpha and CODECS[name].with_alpha]
        fit += [name for name in self.codecs if not (deep and name in ("h264", "vp9"))]
        return CODECS[fit[0]]


def _container(name: str, suffixes: str, muxer: str, codecs: str, sound: str, subtitles: str) -> Container:
    return Container(
        name,
        tuple(suffixes.split()),
        muxer=muxer,
        codecs=tuple(codecs.split()),
        sound=sound,
        subtitles=subtitles,
    )


MP4 = _container("MP4", ".mp4 .m4v", "mp4", "h264 hevc av1", "aac", "mov_text")
MKV = _container("MKV", ".mkv", "matroska", "h264 hevc av1 ffv1 vp9 prores", "flac", "ass")
MOV = _container("MOV", ".mov", "mov", "h264 hevc prores", "aac", "mov_text")
WEBM = _container("WebM", ".webm", "webm", "vp9 av1", "libopus", "webvtt")
CONTAINERS = (MP4, MKV, MOV, WEBM)

_READ_ONLY = (
    "264 265 3g2 3gp asf avi bik divx dv f4v flv h264 h265 hevc ivf m2t m2ts m2v mjpeg mpeg mpg mts mxf nut "
    "ogv qt rm rmvb smk vob wmv y4m"
)
VIDEO_SUFFIXES = frozenset(
    [suffix for container in CONTAINERS for suffix in container.suffixes]
    + [f".{each}" for each in _READ_ONLY.split()]
)


def codec_named(name: str) -> str:
    plain = name.lower().replace(".", "").removeprefix("lib")
    if (plain := _ALIASES.get(plain, plain)) not in CODECS:
        raise UsageError(f"'{name}' is not one of the codecs {', '.join(CODECS)}")
    return plain


def looks_like_video(head: bytes) -> bool:
    """HEIF and AVIF pictures begin as MP4 does, so ask of pictures first."""
    return (
        (head[4:8] in (b"ftyp", b"moov", b"mdat") and head[8:12] not in (b"M4A ", b"M4B "))
        or head.startswith((b"\x1aE\xdf\xa3", b"FLV\x01", b"\0\0\1\xba", b"0&\xb2u", b"YUV4MPEG2"))
        or head[8:12] == b"AVI "
        or head[:377:188] == b"GGG"  # MPEG-TS, whose suffix TypeScript shares
    )
