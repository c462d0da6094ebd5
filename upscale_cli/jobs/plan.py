"""Which files a batch takes, and the name of every result, settled before any work."""

import itertools
import os
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from upscale_cli.errors import SrupError, UsageError
from upscale_cli.jobs.job import Report, cause
from upscale_cli.jobs.kinds import PICTURE, kind_of, result_name
from upscale_cli.jobs.records import FOLDER, Records
from upscale_cli.jobs.request import Request

RIVALS = 8  # how many of its other names are searched for a source's earlier result
# What somebody may have meant to have enlarged, and what to do about it.
LIKELY_WORK = {
    **dict.fromkeys((".pdf",), "a PDF; take its pictures out, as `pdfimages -all` does"),
    **dict.fromkeys((".zip", ".rar", ".7z", ".tar", ".tgz", ".epub"), "an archive; unpack it first"),
    **dict.fromkeys((".svg", ".svgz", ".eps", ".ai"), "a vector drawing; export it at the size you want"),
    **dict.fromkeys(
        (".exr", ".hdr", ".xcf", ".kra", ".psb", ".pcx", ".jxr", ".djvu", ".dcm", ".fits", ".ktx", ".ktx2"),
        "in a format that srup does not read; save it as TIFF or PNG",
    ),
}


@dataclass(frozen=True, slots=True)
class Task:
    source: str
    name: str  # the result's path within the output folder, with forward slashes
    size: int  # the source's bytes


class Status(StrEnum):
    PLANNED = "planned"
    WRITTEN = "written"
    CURRENT = "current"  # finished by an earlier run
    SKIPPED = "skipped"
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class Outcome:
    source: str
    status: Status
    name: str | None = None
    why: str | None = None
    report: Report | None = None
    notable: bool = False  # skipped, though it looks like work


@dataclass(frozen=True)
class Shard:
    """One of `count` parts. Part 0 is also part `count`, so schedulers may count from 0 or from 1."""

    index: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
        if not match or not int(match[1]) <= int(match[2]) > 0:
            raise UsageError(f"--shard takes K/N with K from 0 to N, such as 2/8, not '{text}'")
        return cls(int(match[1]), int(match[2]))

    def holds(self, name: str) -> bool:
        # By name, not by position: shards that start hours apart may not see the same list of files.
        return zlib.crc32(os.fsencode(name)) % self.count == self.index % self.count


@dataclass
class Worklist:
    tasks: list[Task] = field(default_factory=list)
    left_out: list[Outcome] = field(default_factory=list)
    pictures: int = 0  # in all shards together


def plan(sources: Sequence[Path], output: Path, request: Request, tag: str, shard: Shard) -> Worklist:
    """Every shard names all results, so that no two of them can choose the same name."""
    result = Worklist()
    wishes: list[tuple[str, Task]] = []
    failed: list[str] = []
    for place, found in _Walk(output).over(sources):
        entry = _wish(found, place, request, tag) if isinstance(found, str) else found
        if isinstance(entry, Task):
            wishes.append((place, entry))
            continue
        if entry.status is Status.FAILED:
            failed.append(entry.source)
        if shard.holds(place):
            result.left_out.append(entry)
    tasks = list(_without_clashes(wishes, Records(output)))
    _protect_inputs(tasks, failed, output)
    result.pictures = len(tasks)
    result.tasks = sorted((task for task in tasks if shard.holds(task.name)), key=lambda task: task.name)
    return result


class _Walk:
    """Yields each file's place in the output folder, with its path or the reason to leave it out."""

    def __init__(self, output: Path) -> None:
        self._output = os.path.realpath(output)

    def over(self, sources: Sequence[Path]) -> Iterator[tuple[str, str | Outcome]]:
        distinct = {os.path.abspath(source): source for source in sources}
        for absolute, source in sorted(distinct.items()):
            name = os.path.basename(absolute)
            if not os.path.lexists(source):
                raise UsageError(f"{source}: no such file or folder")
            real = os.path.realpath(source)
            if not source.is_dir():
                ours = os.path.realpath(source.parent) == self._output and Records(source.parent).made(name)
                yield name, _skip(str(source), "a result of srup's") if ours else str(source)
            elif len(distinct) == 1:
                # Another batch's results are taken when their folder is named: that is a second pass.
                yield from self._folder(
                    str(source), "", (real,), self._ours(real) if real == self._output else []
                )
            elif real != self._output:
                yield from self._folder(str(source), f"{name}/" if name else "", (real,), [])
            else:  # `srup batch * -o out`, the second time
                yield name, _skip(str(source), "the output folder")

    @staticmethod
    def _ours(folder: str) -> list[tuple[Records, str]]:
        return [(Records(Path(folder)), "")] if os.path.isdir(os.path.join(folder, FOLDER)) else []

    def _folder(
        self, folder: str, prefix: str, above: tuple[str, ...], results: list[tuple[Records, str]]
    ) -> Iterator[tuple[str, str | Outcome]]:
        """`results` holds the output folders around this one, each with the way from there to here."""
        try:
            names = sorted(os.listdir(folder))
        except OSError as error:
            yield prefix, Outcome(folder, Status.FAILED, why=cause(error, folder))
            return
        for name in names:
            path, place = os.path.join(folder, name), prefix + name
            if name.startswith(FOLDER):
                continue
            if name.startswith("."):
                yield place, _skip(path, "hidden")
            elif not os.path.isdir(path):
                ours = any(records.made(way + name) for records, way in results)
                yield place, _skip(path, "a result of srup's") if ours else path
            elif (real := os.path.realpath(path)) in above:
                yield place, _skip(path, "a link to a folder around it")
            elif real != self._output:
                around = [(records, f"{way}{name}/") for records, way in results] + self._ours(path)
                yield from self._folder(path, place + "/", (*above, real), around)


def _skip(path: str, why: str) -> Outcome:
    return Outcome(path, Status.SKIPPED, why=why)


def _wish(source: str, place: str, request: Request, tag: str) -> Task | Outcome:
    """A task under the name that it would like."""
    path = Path(source)
    kind = kind_of(path)
    try:
        if not os.path.isfile(source) and (path.exists() or path.suffix.lower() not in kind.reads):
            return _skip(source, "not a regular file")  # reading a pipe could block for ever
        size = os.path.getsize(source)
        if not (format := kind.result_format(path, request)):
            why = LIKELY_WORK.get(path.suffix.lower(), kind.passed_over)
            return Outcome(source, Status.SKIPPED, why=why, notable=why != PICTURE.passed_over)
    except (SrupError, OSError) as error:
        return Outcome(source, Status.FAILED, why=cause(error, str(path)))
    return Task(source, place.removesuffix(path.name) + result_name(path, format, tag), size)


def _folded(name: str) -> str:
    """One spelling for all the names that some disk takes for the same."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).casefold())


def _other_names(place: str, name: str) -> Iterator[str]:
    """For a result whose own name is taken: with the source's extension added, then a number."""
    stem, suffix = os.path.splitext(name)
    if (old := os.path.splitext(place)[1]).lower() not in (suffix.lower(), ""):
        stem += "_" + old[1:]
        yield stem + suffix
    yield from (f"{stem}_{number}{suffix}" for number in itertools.count(2))


def _without_clashes(wishes: list[tuple[str, Task]], records: Records) -> Iterator[Task]:
    """A name goes to the source that had it before, else to one of that name, else to the first."""
    taken = {_folded(place[:end]) for place, _ in wishes for end, c in enumerate(place) if c == "/"}
    wanted, resumed = Counter(_folded(task.name) for _, task in wishes), (records.output / FOLDER).is_dir()

    def earlier(place: str, task: Task) -> str | None:
        contested = wanted[_folded(task.name)] > 1
        others = itertools.islice(_other_names(place, task.name), RIVALS if contested else 1)
        for name in [task.name, *others] if contested else others:
            if records.is_of(name, Path(task.source), by_content=contested):
                return name
        return None

    def free(name: str) -> bool:
        """If it was, it is taken now."""
        before = len(taken)
        taken.add(_folded(name))
        return len(taken) > before

    unnamed = []
    for place, task in wishes:
        if resumed and (name := earlier(place, task)) and free(name):
            yield replace(task, name=name)
        else:
            unnamed.append((place, task))
    losers = []
    for place, task in sorted(unnamed, key=lambda wish: wish[0] != wish[1].name):
        if free(task.name):
            yield task
        else:
            losers.append((place, task))
    untried: dict[str, Iterator[str]] = {}  # shared, so that many rivals take no more than linear time
    for place, task in losers:
        names = _other_names(place, task.name)
        names = untried.setdefault(_folded(first := next(names)), itertools.chain([first], names))
        yield replace(task, name=next(filter(free, names)))


def _protect_inputs(tasks: list[Task], failed: list[str], output: Path) -> None:
    """Not even --overwrite lets a batch replace an input: a second run would enlarge it again."""

    def identity(path: str) -> tuple[int, int] | str | None:
        try:
            status = os.stat(path)
        except OSError:
            return None
        # Some network drives give every file the number 0.
        return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(os.path.realpath(path))

    inputs = set(map(identity, failed + [task.source for task in tasks])) - {None}
    for task in tasks:
        if identity(target := os.path.join(output, task.name)) in inputs:
            raise UsageError(f"a result would replace the input {target}; use another folder, or --suffix")
