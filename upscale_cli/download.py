"""Fetch files whose sizes and SHA-256 are known, going on from where an earlier try stopped."""

import hashlib
import shutil
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from upscale_cli.errors import SrupError
from upscale_cli.watch import WATCH, Arrived

if TYPE_CHECKING:
    from requests import Session

PAUSE = 0.5  # seconds before a request is repeated, doubling each time
_REPEATS = 5
_PATIENCE = 20  # seconds of silence from the server
_LONGEST_WAIT = 120  # seconds, whatever Retry-After asks for
_CONNECTIONS = 4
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


def download(files: Sequence[Pinned], title: str) -> None:
    """Leave the right bytes at each file's path, or leave that path as it was. A failure stops the rest."""
    stopped = threading.Event()

    def tell(count: int) -> None:
        if stopped.is_set():
            raise Unreachable("stopped")
        arrived(count)

    with _session() as session, WATCH.get()(title, sum(file.size for file in files)) as arrived:
        if len(files) == 1:  # on this thread, where Ctrl-C also ends a wait for the server
            return _complete(session, files[0], arrived)
        with ThreadPoolExecutor(_CONNECTIONS) as pool:
            try:
                list(pool.map(lambda file: _complete(session, file, tell), files))
            except KeyboardInterrupt:
                stopped.set()
                raise


def _session() -> "Session":
    from requests import Session
    from requests.adapters import HTTPAdapter, Retry

    retry = Retry(
        total=_REPEATS,
        connect=2,  # a machine that is offline should hear so at once
        read=2,
        other=0,
        status_forcelist=(429, 500, 502, 503, 504),
        backoff_factor=PAUSE,
        retry_after_max=_LONGEST_WAIT,
        raise_on_status=False,
    )
    session = Session()
    session.headers["Accept-Encoding"] = "identity"  # or a range would count compressed bytes
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


def _complete(session: "Session", file: Pinned, arrived: Arrived) -> None:
    file.path.parent.mkdir(parents=True, exist_ok=True)
    partial = file.path.with_name(f".{file.path.name}.part")
    position = kept = partial.stat().st_size if partial.exists() else 0
    arrived(kept)
    while position < file.size:
        position, before = _receive(session, file, partial, position, arrived), position
        if position <= before:
            raise Unreachable(f"{file.url}: the connection closed early")
    if file.is_at(partial):
        partial.replace(file.path)
        return
    partial.unlink(missing_ok=True)
    if file.is_at(file.path):  # another srup fetched it meanwhile
        return
    if not kept:
        raise SrupError(f"{file.url} does not match its SHA-256, so it was discarded")
    arrived(-position)
    _complete(session, file, arrived)  # the bytes kept from before may have been the bad ones


def _receive(session: "Session", file: Pinned, partial: Path, start: int, arrived: Arrived) -> int:
    """Ask once for the bytes from `start`. Returns how far the file then reaches, or its size at the end."""
    from urllib.request import url2pathname

    import requests
    from urllib3.exceptions import HTTPError

    address = urlsplit(file.url)
    try:
        if address.scheme == "file":
            shutil.copyfile(url2pathname(address.path), partial)
            arrived(file.size - start)
            return file.size
        headers = {"Range": f"bytes={start}-"} if start else {}
        response = session.get(file.url, headers=headers, stream=True, timeout=_PATIENCE)
    except requests.exceptions.SSLError as error:
        raise Unreachable(f"the certificate of {address.hostname} could not be verified") from error
    except (requests.ConnectionError, requests.Timeout) as error:
        raise Unreachable(f"no connection to {address.hostname}: is this machine offline?") from error
    except (OSError, ValueError) as error:
        raise Unreachable(f"{file.url}: {getattr(error, 'strerror', None) or error}") from error
    with response:
        if not response.ok:
            raise Unreachable(f"{file.url}: {response.status_code} {response.reason}")
        # Written in place, not appended, so that two processes write the same bytes to the same places.
        partial.touch()
        with partial.open("r+b", buffering=0) as out:
            position = out.seek(start if response.status_code == HTTPStatus.PARTIAL_CONTENT else 0)
            arrived(position - start)
            try:
                while position < file.size and (chunk := response.raw.read1(_CHUNK)):
                    position += out.write(chunk)
                    arrived(len(chunk))
            except HTTPError:
                return position
    return file.size  # a shorter answer that ended in good order is another file, as its hash will show
