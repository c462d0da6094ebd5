"""What a video's numbers mean as colours, and the conversions to and from the networks' RGB."""

import struct
from dataclasses import dataclass, replace

import av
import numpy as np
from av.video.reformatter import ChromaLocation, ColorRange, Interpolation, VideoReformatter

from upscale_cli.errors import SrupError
from upscale_cli.images.limits import Size

# Code points of ITU-T H.273.
_RGB, _BT709, _UNSPECIFIED, _BT601, _BT2020 = 0, 1, 2, 6, 9
_LINEAR_MATRICES = (_BT709, 4, 5, _BT601, 7, _BT2020)
_OTHER_MATRICES = {8: "YCgCo", 10: "BT.2020 constant luminance", 14: "ICtCp", 15: "Dolby Vision's IPT"}
_HDR_CURVES = (16, 18)  # PQ and HLG
_LAYOUTS = {(1, 3): "rgb24", (1, 4): "rgba", (2, 3): "rgb48le", (2, 4): "rgba64le"}  # by bytes and channels
# Without these, a round trip darkens an 8-bit picture by more than a level.
_EXACT = Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT | Interpolation.FULL_CHR_H_INP


@dataclass(frozen=True)
class Tags:
    matrix: int
    range: int
    primaries: int
    curve: int

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Tags":
        """The matrix is unspecified where the frame's is, and where its samples are not luma and chroma."""
        chroma = any(each.is_chroma for each in frame.format.components) and not frame.format.is_rgb
        matrix = frame.colorspace if chroma and frame.colorspace not in (_RGB, 3) else _UNSPECIFIED
        if matrix not in (*_LINEAR_MATRICES, _UNSPECIFIED):
            name = _OTHER_MATRICES.get(matrix, f"matrix {matrix}")
            raise SrupError(f"its colours are coded in {name}, which srup cannot read")
        full = chroma and (frame.color_range == ColorRange.JPEG or frame.format.name.startswith("yuvj"))
        primaries, curve = (
            _UNSPECIFIED if tag in (0, 3) else tag for tag in (frame.color_primaries, frame.color_trc)
        )
        return cls(matrix, ColorRange.JPEG if full else ColorRange.MPEG, primaries, curve)

    @property
    def hdr(self) -> bool:
        return self.curve in _HDR_CURVES

    def at(self, size: Size) -> "Tags":
        """With the matrix that players assume at this size, if none is named: enlarging changes it."""
        if self.matrix != _UNSPECIFIED:
            return self
        if self.primaries == _BT2020:
            return replace(self, matrix=_BT2020)
        return replace(self, matrix=_BT709 if size[0] >= 1280 or size[1] > 576 else _BT601)

    def for_layout(self, layout: str, size: Size) -> "Tags":
        rgb = av.VideoFormat(layout).is_rgb
        return replace(self, matrix=_RGB, range=ColorRange.JPEG) if rgb else self.at(size)

    def mark(self, target: av.VideoFrame | av.VideoCodecContext) -> None:
        target.colorspace, target.color_range = self.matrix, self.range
        target.color_primaries, target.color_trc = self.primaries, self.curve


@dataclass(frozen=True)
class Mastering:
    """HDR10's static metadata."""

    display: tuple[float, ...] | None  # x and y of red, green, blue and white; least and most cd/m²
    light: tuple[int, int] | None  # the brightest pixel, and the brightest frame

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Mastering":
        display = light = None
        if data := frame.side_data.get("MASTERING_DISPLAY_METADATA"):
            *parts, has_primaries, has_luminance = struct.unpack_from("22i", bytes(data))
            if has_primaries and has_luminance and all(parts[1::2]):
                display = tuple(a / b for a, b in zip(parts[::2], parts[1::2], strict=True))
        if data := frame.side_data.get("CONTENT_LIGHT_LEVEL"):
            light = struct.unpack_from("2I", bytes(data))
        return cls(display, light)

    def parameters(self, display_key: str, light_key: str, *, whole: bool) -> list[str]:
        """As encoders spell it: in `whole` units of 1/50000 and 1/10000, or in decimals."""
        found = [f"{light_key}={self.light[0]},{self.light[1]}"] if self.light else []
        if self.display:
            units = [50000] * 8 + [10000] * 2
            values = [round(v * u) if whole else f"{v:.5f}" for v, u in zip(self.display, units, strict=True)]
            found.append(display_key + "=G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})".format(*values))
        return found


class Converter:
    """For one thread and one direction: it keeps FFmpeg's tables from frame to frame."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()

    def to_pixels(self, frame: av.VideoFrame, size: Size, *, deep: bool, alpha: bool) -> np.ndarray:
        tags = Tags.of(frame).at(size)
        if not frame.format.is_rgb and len(frame.format.components) > 2:
            tags.mark(frame)
        converted = self._reformatter.reformat(
            frame,
            *size,
            _LAYOUTS[1 + deep, 3 + alpha],
            interpolation=Interpolation.BICUBIC | _EXACT,
            threads=1,
        )
        return np.ascontiguousarray(converted.to_ndarray())

    def to_frame(self, pixels: np.ndarray, size: Size, layout: str, tags: Tags) -> av.VideoFrame:
        source = av.VideoFrame.from_numpy_buffer(pixels, _LAYOUTS[pixels.itemsize, pixels.shape[2]])
        source.chroma_location = ChromaLocation.LEFT
        kernel = Interpolation.BICUBIC if size == (source.width, source.height) else Interpolation.LANCZOS
        frame = self._reformatter.reformat(
            source,
            *size,
            layout,
            dst_colorspace=tags.matrix or None,
            src_color_range=ColorRange.JPEG,
            dst_color_range=tags.range,
            interpolation=kernel | _EXACT,
            threads=1,
        )
        tags.mark(frame)
        return frame
