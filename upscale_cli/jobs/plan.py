"""Which files a batch takes, and the name of every result, settled before any work."""

import itertools
import os
import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from upscale_cli.errors import SrupError, UsageError
from upscale_cli.jobs.job import Report, cause
from upscale_cli.jobs.kinds import kind_of, result_name
from upscale_cli.jobs.records import FOLDER, Records
from upscale_cli.jobs.request import Request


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
    tasks = list(_without_clashes(wishes))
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
            return _skip(source, kind.passed_over)
    except (SrupError, OSError) as error:
        return Outcome(source, Status.FAILED, why=cause(error, str(path)))
    return Task(source, place.removesuffix(path.name) + result_name(path, format, tag), size)


def _folded(name: str) -> str:
    """One spelling for all the names that some disk takes for the same."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).casefold())


def _without_clashes(wishes: list[tuple[str, Task]]) -> Iterator[Task]:
    """A name goes to the source that has it already, else to the first. The rest add their extension."""
    taken = {_folded(place[:end]) for place, _ in wishes for end, c in enumerate(place) if c == "/"}
    losers = []
    for place, task in sorted(wishes, key=lambda wish: wish[0] != wish[1].name):
        if (name := _folded(task.name)) in taken:
            losers.append((place, task))
        else:
            taken.add(name)
            yield task
    numbers: dict[str, Iterator[int]] = {}
    for place, task in losers:
        stem, suffix = os.path.splitext(task.name)
        if (old := os.path.splitext(place)[1]).lower() not in (suffix.lower(), ""):
            stem += "_" + old[1:]
        for number in numbers.setdefault(_folded(stem + suffix), itertools.count(1)):
            name = f"{stem}_{number}{suffix}" if number > 1 else stem + suffix
            if _folded(name) not in taken:
                break
        taken.add(_folded(name))
        yield Task(task.source, name, task.size)


def _protect_inputs(tasks: list[Task], failed: list[str], output: Path) -> None:
    """Not even --overwrite lets a batch replace an input: a second run would enlarge it again."""

    def identity(path: str) -> tuple[int, int] | None:
        try:
            status = os.stat(path)
        except OSError:
            return None
        return status.st_dev, status.st_ino

    inputs = set(map(identity, failed + [task.source for task in tasks])) - {None}
    for task in tasks:
        if identity(target := os.path.join(output, task.name)) in inputs:
            raise UsageError(f"a result would replace the input {target}; use another folder, or --suffix")
