"""One comic: a ZIP archive whose pages are enlarged a few at a time, in memory, and whose rest is copied."""

import io
import posixpath
import shutil
import time
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO
from zipfile import ZipFile, ZipInfo

from upscale_cli.errors import SrupError
from upscale_cli.images.formats import PICTURE_SUFFIXES, Format
from upscale_cli.images.limits import Limits, TooLarge
from upscale_cli.images.read import read
from upscale_cli.images.sniff import HEAD, sniff
from upscale_cli.jobs.job import Job, Progress, Report
from upscale_cli.jobs.kinds import CBZ
from upscale_cli.jobs.lane import Lane
from upscale_cli.jobs.pictures import PictureJob
from upscale_cli.jobs.request import Request
from upscale_cli.overlap import overlapped

_AT_ONCE = 2  # pages in work
_SWELLING = 100  # how many times its size an archive may unpack to, beyond a byte for each pixel of the limit
_ENCRYPTED, _UTF8 = 0x1, 0x800
_OTHER_ARCHIVES = {b"Rar!": "a RAR archive (CBR)", b"7z\xbc\xaf": "a 7-Zip archive (CB7)"}


def result_format(source: Path, request: Request) -> Format | None:
    return CBZ if source.suffix.lower() in CBZ.suffixes or zipfile.is_zipfile(source) else None


def open_job(source: Path | bytes, request: Request, lane: Lane) -> "ComicJob":
    return ComicJob(source, request, lane)


class _Member(ZipInfo):
    """Writes a name as the bytes that were read. zipfile would re-spell Shift JIS and the like as garbage."""

    def __init__(self, old: ZipInfo, name: str) -> None:
        super().__init__(name, old.date_time)
        self._spelling = old.flag_bits & _UTF8
        self.comment, self.create_system = old.comment, old.create_system
        self.external_attr, self.compress_type = old.external_attr, old.compress_type
        self.file_size = old.file_size

    def _encodeFilenameFlags(self) -> tuple[bytes, int]:
        return self.orig_filename.encode(
            "utf-8" if self._spelling else "cp437"
        ), self.flag_bits | self._spelling


class ComicJob(Job):
    format = CBZ

    def __init__(self, source: Path | bytes, request: Request, lane: Lane) -> None:
        self._source, self._request, self._lane = source, request.given(format=None), lane
        self._name = str(source) if isinstance(source, Path) else "stdin"
        self._began = time.perf_counter()
        self._memory, self._copies = 0, True
        with self._archive() as archive:
            members = archive.infolist()
            _check_members(
                members, len(source) if isinstance(source, bytes) else source.stat().st_size, request.limits
            )
            self._pages = {index for index, member in enumerate(members) if _is_page(archive, member)}
            request.limits.check_frames(len(self._pages))
            routes = []
            for index in sorted(self._pages):
                job = self._page(archive, members[index])
                routes += job.routes
                self._copies &= job.copies
                self._memory = max(self._memory, job.memory)
            if not routes:
                raise SrupError("holds no pictures")
            request.limits.check_output([route.target for route in routes])
        self.route, self.used = routes[0], set()

    @property
    def memory(self) -> int:
        return (_AT_ONCE + 1) * self._memory

    def write(self, file: BinaryIO, progress: Progress | None = None) -> Report:
        reports: list[Report] = []
        notes: dict[str, list[str]] = defaultdict(list)
        if self._copies:
            return self._copy(file)
        with self._archive() as archive, ZipFile(file, "w") as result:
            members = archive.infolist()

            def enlarged(index: int) -> tuple[PictureJob, Report, bytes]:
                job, page = self._page(archive, members[index]), io.BytesIO()
                return job, job.write(page), page.getvalue()

            result.comment = archive.comment
            with closing(overlapped(enlarged, sorted(self._pages), _AT_ONCE)) as pages:
                for index, member in enumerate(members):
                    name = member.orig_filename
                    result.NameToInfo.clear()  # or zipfile warns of a name that the source has twice
                    if index not in self._pages:
                        with archive.open(member) as old, result.open(_Member(member, name), "w") as new:
                            shutil.copyfileobj(old, new)
                        continue
                    job, report, page = next(pages)
                    reports.append(report)
                    self.used |= job.used
                    for note in report.notes:
                        notes[note].append(name)
                    if job.format.name != job.picture.format:
                        notes[
                            f"srup cannot write {job.picture.format}, so it became {job.format.name}"
                        ].append(name)
                        name += job.format.suffix
                    entry = _Member(member, name)
                    if job.format.name not in ("BMP", "TGA"):  # the others are compressed already
                        entry.compress_type = zipfile.ZIP_STORED
                    result.writestr(entry, page)
                    if progress:
                        progress(len(reports) / len(self._pages))
        return replace(
            reports[0],
            frames=len(reports),
            format=CBZ.name,
            copied=False,
            seconds=round(time.perf_counter() - self._began, 4),
            notes=tuple(
                f"{names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {note}"
                for note, names in notes.items()
            ),
        )

    def _copy(self, file: BinaryIO) -> Report:
        """Each page is decoded all the same, so that a damaged comic does not pass for a result."""
        with self._archive() as archive:
            members = archive.infolist()
            reports = [
                self._page(archive, members[index]).write(io.BytesIO()) for index in sorted(self._pages)
            ]
        with self._open() as source:
            shutil.copyfileobj(source, file)
        return replace(reports[0], frames=len(reports), format=CBZ.name)

    def _open(self) -> BinaryIO:
        return io.BytesIO(self._source) if isinstance(self._source, bytes) else self._source.open("rb")

    def _page(self, archive: ZipFile, member: ZipInfo) -> PictureJob:
        picture = read(archive.read(member), self._request.limits, name=member.filename)
        return PictureJob(picture, self._request, self._lane)

    @contextmanager
    def _archive(self) -> Iterator[ZipFile]:
        with self._open() as file:
            try:
                if kind := _OTHER_ARCHIVES.get(file.read(4)):
                    raise SrupError(
                        f"is {kind}, which srup does not read: unpack it, and give `srup batch` the folder,"
                        " or zip that as a .cbz"
                    )
                with ZipFile(file) as archive:
                    yield archive
            except (
                zipfile.BadZipFile,
                zlib.error,
                EOFError,
                UnicodeDecodeError,
                NotImplementedError,
            ) as error:
                raise SrupError(f"{self._name}: truncated or damaged CBZ: {error}") from error
            except SrupError as error:
                error.args = (f"{self._name}: {error}",)
                raise


def _check_members(members: list[ZipInfo], size: int, limits: Limits) -> None:
    """zipfile stops at the size that a stored or deflated member declares, so these figures bind."""
    if len(members) > 3 * limits.frames + 100:
        raise TooLarge(
            f"has {len(members)} members, too many for {limits.frames} pages; --max-frames raises the limit"
        )
    pixels, sizes = limits.input_megapixels * 1e6, [member.file_size for member in members]
    if sum(sizes) > pixels + _SWELLING * size or max(sizes, default=0) > max(4 * pixels, size):
        raise TooLarge(
            f"would unpack to {sum(sizes) / 1e6:.0f} MB, too much for its size; --max-input raises the limit"
        )
    for member in members:
        if member.flag_bits & _ENCRYPTED:
            raise SrupError("needs a password; unpack it, and zip it again without one")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise SrupError(
                f"{member.filename} is packed by a method other than deflate; zip the comic again"
            )


def _is_page(archive: ZipFile, member: ZipInfo) -> bool:
    """A member that is named as a picture counts even if it is none, so that a damaged page is told."""
    name = posixpath.basename(member.filename)
    if member.is_dir() or name.startswith("._"):  # macOS keeps each file's attributes under such a name
        return False
    if suffix := posixpath.splitext(name)[1]:
        return suffix.lower() in PICTURE_SUFFIXES
    with archive.open(member) as file:
        return sniff(file.read(HEAD)) is not None
