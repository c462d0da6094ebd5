"""What a batch remembers of each result, so that a later run can tell finished from stale from foreign.

Every result has a small file of its own under `.srup/` in the output folder, so runs share no lock and no
index. A line is added to it just before the result takes its name. Whenever a run dies, then, the file
under that name, old or new, is described by some line.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any, BinaryIO

from upscale_cli.atomic import Occupied, as_private_as

FOLDER = ".srup"
VERSION = 2

Stamp = dict[str, Any]


class Found(Enum):
    MISSING = auto()
    FINISHED = auto()
    STALE = auto()  # srup's, from an older state of this source or with other settings
    ANOTHERS = auto()  # srup's, from a different source
    FOREIGN = auto()  # not srup's, or edited since


def stamp(file: BinaryIO, *, renamed_next: bool = False) -> Stamp:
    """A file's digest, with the times that spare a later run from reading it again.

    The change time catches an edit whose modification time was put back, but a rename moves it too.
    """
    file.seek(0)
    status = os.fstat(file.fileno())
    digest = hashlib.sha256()
    while block := file.read(min(status.st_size + 1, 1 << 20)):
        digest.update(block)
    times = [status.st_mtime_ns] if renamed_next else [status.st_mtime_ns, status.st_ctime_ns]
    return {"size": status.st_size, "times": times, "sha256": digest.hexdigest()}


def _unchanged(path: Path, known: Stamp) -> bool:
    status = path.stat()
    if status.st_size != known["size"]:
        return False
    if known["times"] in ([status.st_mtime_ns], [status.st_mtime_ns, status.st_ctime_ns]):
        return True
    with path.open("rb") as file:  # copied, moved or touched
        return bool(stamp(file)["sha256"] == known["sha256"])


@dataclass(frozen=True)
class Records:
    """The records of one output folder. A `name` is a result's path within it, with forward slashes."""

    output: Path

    def add(
        self, name: str, source: Path, source_stamp: Stamp, result_stamp: Stamp, how: dict[str, Any]
    ) -> None:
        record = {
            "version": VERSION,
            "name": name,
            "path": os.path.realpath(source),
            "source": source_stamp,
            "result": result_stamp,
            **how,
        }
        with open(self._file(name), "ab", opener=as_private_as(source.stat())) as file:
            file.write(b"\n" + json.dumps(record).encode())  # the break first: it ends a line left torn

    def find(self, name: str, source: Path, would_make: Callable[[dict[str, Any]], bool]) -> Found:
        if not os.path.lexists(self.output / name):
            return Found.MISSING
        found = Found.FOREIGN
        for record in self._describing(name):
            same_content = _unchanged(source, record["source"])
            if same_content and would_make(record):
                return Found.FINISHED
            if same_content or record["path"] == os.path.realpath(source):
                found = Found.STALE
            elif found is Found.FOREIGN:
                found = Found.ANOTHERS
        return found

    def made(self, name: str) -> bool:
        """Whether srup ever wrote a result of this name."""
        return self._file(name).exists()

    def is_of(self, name: str, source: Path, *, by_content: bool) -> bool:
        """Whether the last result of this name was of this source; `by_content`, or of one since moved."""
        for record in self._read(name):
            with suppress(KeyError, TypeError, OSError):
                moved = by_content and not os.path.lexists(record["path"])
                return record["path"] == os.path.realpath(source) or (
                    moved and _unchanged(source, record["source"])
                )
        return False

    def _describing(self, name: str) -> Iterator[dict[str, Any]]:
        """The records of the file that now has this name, newest first."""
        for record in self._read(name):
            if record["version"] > VERSION:
                raise Occupied(
                    self.output / name, f"was recorded by a newer srup (format {record['version']})"
                )
            with suppress(KeyError, TypeError):
                if _unchanged(self.output / name, record["result"]):
                    yield record

    def _read(self, name: str) -> Iterator[dict[str, Any]]:
        for line in reversed(self._file(name).read_bytes().splitlines() if self.made(name) else []):
            with suppress(ValueError, KeyError, TypeError):  # torn by a kill or a full disk
                if (record := json.loads(line))["version"] >= 1:
                    yield record

    def _file(self, name: str) -> Path:
        return self.output / FOLDER / f".{hashlib.sha256(os.fsencode(name)).hexdigest()[:32]}"
