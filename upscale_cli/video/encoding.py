"""How a result's frames are coded."""

import os
from dataclasses import dataclass
from fractions import Fraction

import av
from av.video.reformatter import ChromaLocation

from upscale_cli.errors import SrupError
from upscale_cli.images.limits import Size
from upscale_cli.video.colour import Mastering, Tags
from upscale_cli.video.formats import Codec

_FASTEST = Fraction(240)  # frames a second that SVT-AV1 accepts; the rate is only a hint beside the times
_KEY_FRAMES = 10  # seconds apart at most, so that players can seek
# The encoders that hold HDR10's metadata: the option for parameters, those always given, and HDR's two.
_PARAMETERS = {
    "h264": ("x264-params", [], ("mastering-display", "cll")),
    "hevc": ("x265-params", ["log-level=none"], ("master-display", "max-cll")),
    "av1": ("svtav1-params", [], ("mastering-display", "content-light")),
}


@dataclass(frozen=True)
class Encoding:
    codec: Codec
    quality: int
    size: Size
    layout: str
    tags: Tags
    mastering: Mastering
    aspect: Fraction
    tick: Fraction
    rate: Fraction

    @property
    def loses_mastering(self) -> bool:
        return bool(self.mastering.display or self.mastering.light) and self.codec.name not in _PARAMETERS

    def start(self) -> av.VideoCodecContext:
        """A new encoder, whose first frame is a key frame."""
        if self.codec.name in ("av1", "hevc") and min(self.size) < 16:  # SVT-AV1 would crash
            raise SrupError(f"{self.codec.name} needs 16 pixels a side")
        encoder = av.VideoCodecContext.create(self.codec.encoder, "w")
        assert isinstance(encoder, av.VideoCodecContext)
        self.configure(encoder)
        try:
            encoder.open()
        except av.FFmpegError as error:
            raise SrupError("{} cannot code frames of {}×{}".format(self.codec.name, *self.size)) from error
        return encoder

    def configure(self, encoder: av.VideoCodecContext) -> None:
        encoder.width, encoder.height = self.size
        encoder.pix_fmt, encoder.sample_aspect_ratio = self.layout, self.aspect
        encoder.time_base, encoder.framerate = self.tick, min(self.rate, _FASTEST)
        encoder.bit_rate, encoder.thread_type = 0, "AUTO"
        encoder.gop_size = (
            1 if self.codec.name == "ffv1" else min(600, max(1, round(_KEY_FRAMES * self.rate)))
        )
        encoder.flags |= av.codec.context.Flags.global_header
        encoder.chroma_sample_location = ChromaLocation.LEFT
        self.tags.mark(encoder)
        options = dict(self.codec.options)
        if self.codec.crf:
            worst, best = self.codec.crf
            options["crf"] = str(round(worst + (best - worst) * self.quality / 100))
        if self.codec.name == "prores":
            options["profile"] = "4444" if "yuva" in self.layout else "hq"
        if self.codec.name == "av1":
            os.environ.setdefault("SVT_LOG", "0")  # its only switch for a page of settings on stderr
        if self.codec.name in _PARAMETERS:
            option, always, words = _PARAMETERS[self.codec.name]
            if parameters := always + self.mastering.parameters(*words, whole=self.codec.name != "av1"):
                options[option] = ":".join(parameters)
        encoder.options = dict(options)
