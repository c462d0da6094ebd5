"""The kinds of file that srup enlarges: which job takes a file, and what its result is called."""

import os
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from upscale_cli.errors import UsageError
from upscale_cli.images import formats
from upscale_cli.images.formats import Format
from upscale_cli.jobs.job import Job
from upscale_cli.jobs.lane import Lane
from upscale_cli.jobs.request import Request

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

    def result_format(self, source: Path, request: Request) -> Format | None:
        """For a batch's plan, so it must be quick. None skips the file, and an SrupError fails it."""
        own = request if request.format in (None, *self.writes) else request.given(format=None)
        return import_module(f"upscale_cli.jobs.{self.module}").result_format(source, own)

    def open_job(self, source: Source, request: Request, lane: Lane) -> Job:
        if request.format and request.format not in self.writes:
            known = ", ".join(format.suffix[1:] for format in self.writes)
            raise UsageError(
                f"a {self.name} cannot be written as {request.format.name}; choose one of {known}"
            )
        return import_module(f"upscale_cli.jobs.{self.module}").open_job(source, request, lane)


PICTURE = Kind("picture", "pictures", formats.PICTURE_SUFFIXES, formats.WRITTEN)
KINDS = (PICTURE,)


def kind_of(source: Source) -> Kind:
    """By its name. What no other kind claims may be a picture, by its content."""
    suffix = source.suffix.lower() if isinstance(source, Path) else ""
    return next((kind for kind in KINDS if suffix in kind.reads), PICTURE)


def format_named(extension: str) -> Format:
    return formats.format_named(extension, (format for kind in KINDS for format in kind.writes))


def open_job(source: Source, request: Request, lane: Lane) -> Job:
    return kind_of(source).open_job(source, request, lane)


def result_name(source: Path, format: Format, tag: str) -> str:
    """The source's file name with `tag` before its extension, which stays if it is right for `format`."""
    stem = source.stem if source.suffix.lower() in kind_of(source).reads else source.name
    return stem + tag + (source.suffix if source.suffix.lower() in format.suffixes else format.suffix)


def prepare(
    source: Source, output: str | os.PathLike[str] | None, request: Request, lane: Lane
) -> tuple[Job, Path]:
    """A job for one file, and where it goes: `output`, or a made-up name in that folder or the source's."""
    target = Path(output) if output else None
    if target is not None and not target.is_dir():
        if str(output).endswith(("/", os.sep)):
            raise UsageError(f"{output}: no such folder")
        named = format_named(target.suffix) if target.suffix else None
        if named and request.format and named != request.format:
            raise UsageError(f"{target} is no name for a {request.format.name} file")
        return open_job(source, request.given(format=named or request.format), lane), target
    job, path = open_job(source, request, lane), source if isinstance(source, Path) else Path("stdin")
    tag = "_{}x{}".format(*job.route.target) if request.sizing.in_pixels else f"_x{float(job.route.factor):g}"
    return job, (target or path.parent) / result_name(path, job.format, tag)
