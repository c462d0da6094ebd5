"""One video: its frames enlarged and coded into a spool, and then joined with its other tracks."""

import hashlib
import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import astuple, replace
from fractions import Fraction
from pathlib import Path
from time import monotonic, perf_counter
from typing import BinaryIO

import av
import numpy as np

from upscale_cli.errors import SrupError, UsageError
from upscale_cli.jobs.footage import Footage
from upscale_cli.jobs.job import Job, Progress, Report
from upscale_cli.jobs.lane import Lane, Unloadable
from upscale_cli.jobs.planes import Enlarger
from upscale_cli.jobs.request import Request
from upscale_cli.jobs.sizes import Route, cheapest_passes
from upscale_cli.video import formats
from upscale_cli.video.clip import Clip, Place
from upscale_cli.video.colour import Converter
from upscale_cli.video.encoding import Encoding
from upscale_cli.video.formats import Container
from upscale_cli.video.mux import mux
from upscale_cli.video.shots import Levels
from upscale_cli.video.spool import Spool, spooling
from upscale_cli.video.tracks import Fate, Track, survey

MARK_EVERY = 60.0  # seconds of work; a kill loses no more
_PLAYERS_PIXELS = 4096 * 2304  # the most that the H.264 decoders of phones and televisions take


def result_format(source: Path, request: Request) -> Container:
    with _explained(source):
        return _container(Clip(source, request.limits), request)


def open_job(source: Path | bytes, request: Request, lane: Lane) -> "VideoJob":
    if not isinstance(source, Path):
        raise UsageError("a video is read from a file, since srup goes through it twice")
    with _explained(source):
        return VideoJob(Clip(source, request.limits), request, lane)


@contextmanager
def _explained(source: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, MemoryError, Unloadable):  # PyAV's own are of these kinds too
        raise
    except av.FFmpegError as error:
        raise SrupError(f"{source}: {error.strerror}") from error
    except SrupError as error:
        error.args = (f"{source}: {error}",)
        raise


def _container(clip: Clip, request: Request) -> Container:
    """The one asked for; else the source's own, or MP4, or MKV where those would lose something."""
    if isinstance(request.format, Container):
        return request.format
    own = next((each for each in formats.CONTAINERS if clip.path.suffix.lower() in each.suffixes), None)
    usual = own or formats.MP4
    if request.codec and request.codec not in usual.codecs:
        return formats.MKV

    def lost(container: Container) -> int:
        return sum(track.fate is Fate.LOST for track in _tracks(clip, container))

    return formats.MKV if not own and (clip.alpha or lost(formats.MKV) < lost(usual)) else usual


def _tracks(clip: Clip, container: Container) -> list[Track]:
    with clip.open() as source:
        return survey(source, clip.index, container)


class VideoJob(Job):
    format: Container

    def __init__(self, clip: Clip, request: Request, lane: Lane) -> None:
        self._clip, self._request, self._lane = clip, request, lane
        self._began = perf_counter()
        self.format = _container(clip, request)
        self._tracks = _tracks(clip, self.format)
        codec = self.format.codec(request.codec, deep=clip.deep, alpha=clip.alpha)
        layout = ((clip.alpha and codec.with_alpha) or codec.layouts)[clip.deep]
        if clip.tags.hdr and codec.name == "vp9":
            raise UsageError("HDR needs 10 bits, and srup writes vp9 in 8; try --codec av1")
        route, aspect = self._route()
        self._asked = route.target
        self.used = {(role, scale) for role in ("model", "data")[: 1 + clip.alpha] for scale in route.passes}
        # Colour at half resolution needs even sides.
        width, height = (side + side % 2 * layout.startswith(("yuv4", "yuva420")) for side in route.target)
        if width * height > formats.MOST_PIXELS or max(width, height) > formats.LONGEST_SIDE:
            raise UsageError(f"{width}×{height} is more than video codecs hold, 8192×4352; try a smaller -s")
        self.route = replace(route, target=(width, height))
        # FFmpeg resamples to the exact size as it converts the colours, at next to no cost.
        native = clip.size[0] * route.native, clip.size[1] * route.native
        through = route if lane.engine.card.interpolation == "nearest" else replace(route, target=native)
        self._footage = Footage(clip, through, lane, request, flattens=clip.alpha and not codec.with_alpha)
        self._encoding = Encoding(
            codec,
            request.writing.quality or formats.DEFAULT_QUALITY,
            (width, height),
            layout,
            clip.tags.for_layout(layout, (width, height)),
            clip.mastering,
            aspect,
            clip.tick,
            clip.rate,
        )

    def _route(self) -> tuple[Route, Fraction]:
        """A factor keeps the shape of the pixels. A size is meant as shown, so they come out square."""
        clip, sizing, scales = self._clip, self._request.sizing, self._lane.engine.scales
        route_for = Enlarger(self._lane, self._request).route
        if clip.aspect == 1 or not sizing.in_pixels:
            return route_for(clip.size), clip.aspect
        route = route_for((max(1, round(clip.size[0] * clip.aspect)), clip.size[1]))
        if sizing.only_enlarge and route.factor == 1:
            return replace(route, target=clip.size), clip.aspect
        factor = max(Fraction(to, of) for to, of in zip(route.target, clip.size, strict=True))
        passes = cheapest_passes(factor, scales) or route.passes
        return replace(route, passes=passes, factor=factor), Fraction(1)

    @property
    def memory(self) -> int:
        return 100 * self.route.target[0] * self.route.target[1]  # mostly the frames that an encoder holds

    def write(self, file: BinaryIO, progress: Progress | None = None) -> Report:
        if self._changes_nothing():
            with self._clip.path.open("rb") as source:
                shutil.copyfileobj(source, file)
            self.route = replace(self.route, target=self._clip.size)
            return replace(self._report(self._clip.expected, None, []), hint=None, copied=True)
        name, progress = getattr(file, "name", None), progress or (lambda _: None)
        with _explained(self._clip.path):
            if isinstance(name, str) and os.path.isfile(name):
                report = self._write(Path(name), progress)
                file.seek(0, os.SEEK_END)
                return report
            # A pipe will not do: FFmpeg finishes a container by going back to its start.
            with tempfile.TemporaryDirectory() as folder:
                report = self._write(whole := Path(folder, "result"), progress)
                with whole.open("rb") as result:
                    shutil.copyfileobj(result, file)
                return report

    def _changes_nothing(self) -> bool:
        request, clip = self._request, self._clip
        recoded = request.codec or (request.writing.quality and not request.sizing.only_enlarge)
        same = self._asked == clip.size and clip.path.suffix.lower() in self.format.suffixes
        return same and not (self._footage.runs or recoded or request.writing.strip)

    def _write(self, target: Path, progress: Progress) -> Report:
        encoding, folder = self._encoding, target.parent
        path, key = self._spool_at(folder, encoding.start().extradata)
        with spooling(path, key) as spool:
            after = Place(*spool.state) if spool.state else None
            notes = [f"went on after frame {after.count} of an earlier run"] if after else []
            self._encode(spool, after, progress)
            last = Place(*spool.state)
            credit = f"srup, {self._footage.engine.name} x{float(self.route.factor):g}"
            frames = spool.packets(encoding.codec.reorders, last.duration)
            stripped = self._request.writing.strip
            mux(target, self.format, encoding, frames, self._clip, self._tracks, None if stripped else credit)
        for other in folder.glob(path.name.rpartition("-")[0] + "-*.video"):
            notes.append(f"{other} holds a run with other settings; finish it, or delete the file")
        progress(1)
        return self._report(last.count, last.levels, [*notes, *self._notes()])

    def _spool_at(self, folder: Path, header: bytes | None) -> tuple[Path, bytes]:
        """Named for the source and the request. Its key adds whatever else could change a frame."""

        def short(*facts: object) -> str:
            return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]

        source, engine = self._clip.path, self._lane.engine
        asked = self._request.digest(engine.scales, container=self.format.name, model=engine.name)
        status = source.stat()
        key = short(
            asked, status.st_size, status.st_mtime_ns, engine.card.fingerprint(), header, self._encoding
        )
        return (
            folder / f".srup-{short(source.resolve())}-{asked[:16]}.video",
            f"srup video 1 {key}\n".encode(),
        )

    def _encode(self, spool: Spool, after: Place | None, progress: Progress) -> None:
        """A mark needs the frames that the encoder holds, so it ends one encoder and starts another."""
        clip, encoding, converter = self._clip, self._encoding, Converter()
        encoder, marked = None, monotonic()
        with closing(self._footage.after(after)) as steps:
            for place, pixels in steps:
                if pixels is not None:
                    frame = converter.to_frame(
                        self._padded(pixels), encoding.size, encoding.layout, encoding.tags
                    )
                frame.pts, frame.time_base = place.time, clip.tick
                encoder = encoder or encoding.start()
                spool.add(encoder.encode(frame))
                if monotonic() - marked > MARK_EVERY:
                    spool.mark(encoder.encode(None), astuple(place))
                    encoder, marked = None, monotonic()
                progress(min(place.count / (clip.expected or place.count + 1000), 0.999))
        if encoder:
            spool.mark(encoder.encode(None), astuple(place))

    def _padded(self, pixels: np.ndarray) -> np.ndarray:
        """Repeating the last row or column makes a side even without blurring the rest."""
        if pixels.shape[1::-1] == self._asked != self.route.target:
            across, down = (to - of for to, of in zip(self.route.target, self._asked, strict=True))
            pixels = np.pad(pixels, ((0, down), (0, across), (0, 0)), mode="edge")
        return np.ascontiguousarray(pixels)

    def _notes(self) -> Iterator[str]:
        codec = self._encoding.codec
        yield from (track.note for track in self._tracks if track.note)
        yield from self._clip.notes()
        if self._asked != self.route.target:
            yield "{} needs even sides, so the result is {}×{}".format(codec.name, *self.route.target)
        if self._footage.flattened:
            yield f"was flattened on white, since {codec.name} has no transparency; prores and vp9 do"
        if self._clip.deep and codec.name == "vp9":
            yield "vp9 was written in 8 bits; the other codecs keep 10"
        if self._encoding.loses_mastering:
            yield f"{codec.name} keeps HDR's tags, but not the mastering display's; hevc and av1 do"
        if self._request.key:
            yield "--key is for pictures, and was not applied"
        if self._request.writing.quality and not codec.crf:
            yield f"{codec.name} takes no --quality"

    def _report(self, frames: int, levels: Levels | None, notes: list[str]) -> Report:
        clip, route, engine = self._clip, self.route, self._footage.engine
        ran = self._lane.load(engine, route.passes[0]).result() if self._footage.runs else None
        dtype = np.dtype(np.uint16 if clip.deep else np.uint8)
        denoise, sharpen = (round(level, 2) for level in levels) if levels else (None, None)
        large = self._encoding.codec.name == "h264" and math.prod(route.target) > _PLAYERS_PIXELS
        return Report(
            *clip.size,
            *route.target,
            frames=frames,
            format=self.format.name,
            model=engine.name,
            scale=int(route.factor) if route.factor.denominator == 1 else float(route.factor),
            passes=route.passes if ran else (),
            device=ran.device if ran else "cpu",
            precision=ran.precision_for(dtype, math.prod(clip.size)) if ran else None,
            seconds=round(perf_counter() - self._began, 4),
            notes=tuple(notes),
            hint="many players stop at 4K in H.264; try a smaller -s, or --codec hevc" if large else None,
            denoise=denoise,
            sharpen=sharpen,
        )
