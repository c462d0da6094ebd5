"""Files in the making: hidden until whole, and cleared by a later run if their writer dies.

A writer keeps its file locked, and the system drops the lock with the process. That tells a leftover from
the work of another run in the same folder. Windows needs no lock, since it will not delete an open file.
"""

import errno
import os
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from upscale_cli.errors import SrupError

if sys.platform != "win32":
    import fcntl


class Occupied(SrupError):
    """A name is held by a file that may not be replaced."""

    def __init__(self, target: Path, why: str = "already exists") -> None:
        super().__init__(f"{target} {why}; --overwrite replaces it")


@contextmanager
def staged(target: Path, *, overwrite: bool, source: os.stat_result | None = None) -> Iterator[BinaryIO]:
    """Yield a hidden file beside `target`, which takes that name if the block ends well.

    Nobody may read it who could not read `source`, or the file that it replaces.
    """
    if not overwrite and os.path.lexists(target):
        raise Occupied(target)
    if target.exists() and not target.is_file():
        raise SrupError(f"{target} is not a regular file")
    part = target.with_name(f".srup-{secrets.token_hex(8)}.part")
    try:
        with _create(part, [source, target.stat() if target.exists() else None]) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":
                file.close()
            if overwrite:
                part.replace(target)
            else:
                _name_if_free(part, target)
    except OSError as error:
        if error.filename in (None, str(part)):
            error.filename = str(target)
        raise
    finally:
        with suppress(OSError):
            part.unlink()


def clear_leftovers(folder: Path) -> None:
    for part in folder.glob(".srup-*.part"):
        with suppress(OSError):  # in use, gone already, or another user's
            if sys.platform == "win32":
                part.unlink()
            else:
                with part.open("rb+") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    part.unlink()


def as_private_as(*others: os.stat_result | None) -> Callable[[str, int], int]:
    """An opener for `open`. A file that it makes lets in no more people than any of `others` does."""

    def mode(group: int | None) -> int:
        allowed = 0o666
        for other in filter(None, others):
            readers = other.st_mode & 0o044
            if readers != 0o044 and group not in (None, other.st_gid):  # its group is other people
                readers = 0
            allowed &= 0o600 | readers | readers >> 1
        return allowed

    def opener(path: str, flags: int) -> int:
        descriptor = os.open(path, flags, mode(None))
        made = os.fstat(descriptor)
        if mode(made.st_gid) != mode(None):
            with suppress(PermissionError):  # FAT and the like have one mode for all files
                os.chmod(path, made.st_mode & mode(made.st_gid))
        return descriptor

    return opener


def _create(part: Path, others: list[os.stat_result | None]) -> BinaryIO:
    while True:
        file = open(str(part), "xb+", opener=as_private_as(*others))  # noqa: SIM115
        if sys.platform != "win32":
            with suppress(OSError):  # where a file system has no locks, nothing is ever cleared either
                fcntl.flock(file, fcntl.LOCK_EX)
        if part.exists():
            return file
        file.close()  # another run took it for a leftover in the instant before the lock


def _name_if_free(part: Path, target: Path) -> None:
    """A rename would replace a file that appeared during the work; a hard link never does."""
    try:
        os.link(part, target)
    except OSError as error:
        if error.errno == errno.EEXIST or os.path.lexists(target):
            raise Occupied(target) from None
        part.replace(target)  # FAT and many network shares have no hard links
