"""The kinds of file that srup enlarges: which job takes a file, and what its result is called."""

import os
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

from upscale_cli.errors import SrupError, UsageError, import_extra
from upscale_cli.images import formats
from upscale_cli.images.formats import Format
from upscale_cli.images.sniff import sniff
from upscale_cli.jobs.job import Job
from upscale_cli.jobs.lane import Lane
from upscale_cli.jobs.request import Request
from upscale_cli.video.formats import CONTAINERS, HEAD, VIDEO_SUFFIXES, looks_like_video

Source = Path | bytes


@dataclass(frozen=True)
class Kind:
    """Its module is imported at first use, and has `result_format` and `open_job`, as `pictures` does.

    Both are given a request whose format is None or one that the kind writes.
    """

    name: str
    module: str  # within `jobs`
    reads: frozenset[str]  # suffixes
    writes: tuple[Format, ...]
    passed_over: str = "not a picture"  # why a batch skips one
    extra: str | None = None  # that which the module needs

    def result_format(self, source: Path, request: Request) -> Format | None:
        """For a batch's plan, so it must be quick. None skips the file, and an SrupError fails it."""
        if self is VIDEO and not request.videos:
            return None
        own = request if request.format in (None, *self.writes) else request.given(format=None)
        return self._module().result_format(source, own)

    def open_job(self, source: Source, request: Request, lane: Lane) -> Job:
        if request.format and request.format not in self.writes:
            known = ", ".join(format.suffix[1:] for format in self.writes)
            raise UsageError(
                f"a {self.name} cannot be written as {request.format.name}; choose one of {known}"
            )
        if request.max_size and self is not PICTURE:
            raise UsageError(f"--max-size is for pictures; a {self.name} takes --quality")
        return self._module().open_job(source, request, lane)

    def _module(self) -> ModuleType:
        name = f"upscale_cli.jobs.{self.module}"
        return import_extra(name, self.extra, f"a {self.name}") if self.extra else import_module(name)


PICTURE = Kind("picture", "pictures", formats.PICTURE_SUFFIXES, formats.WRITTEN)
VIDEO = Kind("video", "videos", VIDEO_SUFFIXES, CONTAINERS, "a video, which --videos takes", "video")
CBZ = Format("CBZ", (".cbz",))
COMIC = Kind("comic", "comics", frozenset({".cbz", ".cbr", ".cb7"}), (CBZ,), "a comic, but not a ZIP archive")
KINDS = (PICTURE, VIDEO, COMIC)


def kind_of(source: Source) -> Kind:
    """By its name. The first bytes decide where no kind claims that, and find a picture named as a video."""
    named = None
    if isinstance(source, bytes):
        head = source[:HEAD]
        if head.startswith(b"PK\3\4"):
            return COMIC
    else:
        named = next((kind for kind in KINDS if source.suffix.lower() in kind.reads), None)
        # Reading would empty a pipe.
        if named in (PICTURE, COMIC) or not (os.path.isfile(source) and os.access(source, os.R_OK)):
            return named or PICTURE
        with source.open("rb") as file:
            head = file.read(HEAD)
    # Raw Motion JPEG begins as a picture does, and so does much that has no signature as TGA.
    picture = sniff(head) not in (None, formats.TGA) and not (
        isinstance(source, Path) and source.suffix.lower() == ".mjpeg"
    )
    return VIDEO if (named or looks_like_video(head)) and not picture else PICTURE


def format_named(extension: str) -> Format:
    return formats.format_named(extension, (format for kind in KINDS for format in kind.writes))


def open_job(source: Source, request: Request, lane: Lane) -> Job:
    suffix = source.suffix.lower() if isinstance(source, Path) else ""
    if isinstance(source, Path) and suffix == ".pdf":
        raise SrupError(
            f"{source}: srup does not read PDF: take its pictures out, as `pdfimages -all` does,"
            " and give `srup batch` their folder"
        )
    kind = VIDEO if suffix == ".gif" and request.format in CONTAINERS else kind_of(source)
    return kind.open_job(source, request, lane)


def result_name(source: Path, format: Format, tag: str) -> str:
    """The source's file name with `tag` before its extension, which stays if it is right for `format`."""
    known = format in CONTAINERS or source.suffix.lower() in kind_of(source).reads
    stem = source.stem if known else source.name
    return stem + tag + (source.suffix if source.suffix.lower() in format.suffixes else format.suffix)


def prepare(
    source: Source, output: str | os.PathLike[str] | None, request: Request, lane: Lane
) -> tuple[Job, Path]:
    """A job for one file, and where it goes: `output`, or a made-up name in that folder or the source's."""
    target = Path(output) if output else None
    if target is not None and not target.is_dir() and not os.fspath(output or "").endswith(("/", os.sep)):
        named = format_named(target.suffix) if target.suffix else None
        if named and request.format and named != request.format:
            raise UsageError(f"{target} is no name for a {request.format.name} file")
        return open_job(source, request.given(format=named or request.format), lane), target
    job, path = open_job(source, request, lane), source if isinstance(source, Path) else Path("stdin")
    tag = "_{}x{}".format(*job.route.target) if request.sizing.in_pixels else f"_x{float(job.route.factor):g}"
    if target:
        target.mkdir(parents=True, exist_ok=True)
    return job, (target or path.parent) / result_name(path, job.format, tag)
