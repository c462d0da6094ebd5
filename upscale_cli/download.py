"""Fetch one file whose size and SHA-256 are known, going on from where an earlier try stopped."""

import hashlib
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from upscale_cli.errors import SrupError

_PATIENCE = 20  # seconds of silence from the server
_CHUNK = 1 << 16


class Unreachable(SrupError):
    """The server did not deliver. What arrived is kept for the next try."""


@dataclass(frozen=True)
class Pinned:
    url: str
    path: Path
    size: int
    sha256: str

    def is_at(self, path: Path) -> bool:
        if not path.is_file() or path.stat().st_size != self.size:
            return False
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256


def download(file: Pinned) -> None:
    """Leave the right bytes at `file.path`, or leave that path as it was."""
    file.path.parent.mkdir(parents=True, exist_ok=True)
    partial = file.path.with_name(f".{file.path.name}.part")
    start = partial.stat().st_size if partial.exists() else 0
    if start < file.size:
        _receive(file, partial, start)
    if file.is_at(partial):
        partial.replace(file.path)
        return
    partial.unlink(missing_ok=True)
    if file.is_at(file.path):  # another srup fetched it meanwhile
        return
    if not start:
        raise SrupError(f"{file.url} does not match its SHA-256, so it was discarded")
    download(file)  # the bytes kept from before may have been the bad ones


def _receive(file: Pinned, partial: Path, start: int) -> None:
    from http.client import HTTPException
    from urllib.request import Request, urlopen

    try:
        request = Request(file.url, headers={"Range": f"bytes={start}-"} if start else {})
        response = urlopen(request, timeout=_PATIENCE)
    except (OSError, HTTPException, ValueError) as error:
        raise Unreachable(f"{file.url}: {getattr(error, 'reason', error)}") from error
    # Written in place, not appended, so that two processes write the same bytes to the same places.
    partial.touch()
    with response, partial.open("r+b", buffering=0) as out:
        position = out.seek(start if response.status == HTTPStatus.PARTIAL_CONTENT else 0)
        promised = response.headers.get("Content-Length", "")
        end = min(file.size, position + int(promised)) if promised.isdecimal() else file.size
        while position < end:
            try:
                chunk = response.read1(min(_CHUNK, end - position))
            except (OSError, HTTPException) as error:
                raise Unreachable(f"{file.url}: {error}") from error
            if not chunk:
                raise Unreachable(f"{file.url}: the connection closed early")
            position += out.write(chunk)
