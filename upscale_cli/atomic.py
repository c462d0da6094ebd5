"""Files in the making: hidden until whole, and cleared by a later run if their writer dies.

A writer keeps its file locked, and the system drops the lock with the process. That tells a leftover from
the work of another run in the same folder. Windows needs no lock, since it will not delete an open file.
"""

import errno
import os
import secrets
import sys
from collections.abc import Iterator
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
def staged(target: Path, *, overwrite: bool) -> Iterator[BinaryIO]:
    """Yield a hidden file beside `target`, which takes that name if the block ends well."""
    if not overwrite and os.path.lexists(target):
        raise Occupied(target)
    if target.exists() and not target.is_file():
        raise SrupError(f"{target} is not a regular file")
    part = target.with_name(f".srup-{secrets.token_hex(8)}.part")
    try:
        with _create(part) as file:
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


def _create(part: Path) -> BinaryIO:
    while True:
        file = part.open("xb+")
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
