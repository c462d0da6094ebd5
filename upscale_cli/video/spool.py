"""Coded frames waiting for their container, in a file from which a killed run goes on.

The file is a key, then records. A packet's record holds its bytes. A mark's record says that all before it
is on disk and decodes without what follows, and holds whatever its writer needs to go on from there.
"""

import errno
import json
import os
import struct
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import av
from av.packet import PacketSideData, packet_sidedata_type_from_literal

from upscale_cli.errors import SrupError

_RECORD = struct.Struct("<cqII")  # kind, time, the length of the bytes and that of the alpha after them
_KEY_FRAME, _FRAME, _MARK = b"K", b"F", b"M"
_ALPHA: Any = "matroska_block_additional"  # VP9 codes alpha beside each packet


@contextmanager
def spooling(path: Path, key: bytes) -> Iterator["Spool"]:
    """The file stays only if the block fails after a mark."""
    private = os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
    file, spool = open(os.open(path, private, 0o600), "rb+"), None  # noqa: SIM115
    try:
        with file:
            _lock(file)
            spool = Spool(file, key)
            yield spool
            spool.state = None
    finally:
        if spool and spool.state is None:
            path.unlink(missing_ok=True)


def _lock(file: BinaryIO) -> None:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):  # any other means a file system without locks
            raise SrupError("another srup is making the same result in that folder") from error


class Spool:
    def __init__(self, file: BinaryIO, key: bytes) -> None:
        """What `file` holds under another `key`, or after its last mark, is dropped."""
        self._file, self._start = file, len(key)
        self.state: Any = None
        file.seek(0)
        end = self._start
        if file.read(end) == key:
            for kind, _, length, _ in self._records():
                if kind == _MARK:
                    try:
                        self.state, end = json.loads(file.read(length)), file.tell()
                    except ValueError:
                        break
        else:
            file.seek(0)
            file.write(key)
        file.truncate(file.seek(end))

    def add(self, packets: Iterable[av.Packet]) -> None:
        for packet in packets:
            alpha = bytes(packet.get_sidedata(_ALPHA)) if packet.has_sidedata(_ALPHA) else b""
            kind = _KEY_FRAME if packet.is_keyframe else _FRAME
            self._file.write(_RECORD.pack(kind, packet.pts, packet.size, len(alpha)) + bytes(packet) + alpha)

    def mark(self, last_packets: Iterable[av.Packet], state: Any) -> None:
        self.add(last_packets)
        self._sync()
        text = json.dumps(state).encode()
        self._file.write(_RECORD.pack(_MARK, 0, len(text), 0) + text)
        self._sync()
        self.state = state

    def packets(self, reorders: int, last_duration: int) -> Iterator[av.Packet]:
        """In decoding order. Each encoder knew only its own stretch, so decoding times are made anew."""
        times = sorted(time for kind, time, _, _ in self._records() if kind != _MARK)
        durations = {
            time: after - time
            for time, after in zip(times, [*times[1:], times[-1] + last_duration], strict=True)
        }
        step = min(durations[times[0]], last_duration)
        decoding = deque([times[0] - step * ahead for ahead in range(reorders, 0, -1)] + times)
        for kind, time, length, alpha in self._records():
            if kind == _MARK:
                continue
            packet = av.Packet(length)
            self._file.readinto(packet)  # type: ignore[attr-defined]
            packet.pts, packet.dts, packet.duration = time, decoding.popleft(), durations[time]
            packet.is_keyframe = kind == _KEY_FRAME
            if alpha:
                side = PacketSideData(packet_sidedata_type_from_literal(_ALPHA), alpha)  # type: ignore[call-arg]
                side.update(self._file.read(alpha))
                packet.set_sidedata(side)
            yield packet

    def _records(self) -> Iterator[tuple[bytes, int, int, int]]:
        """Each whole record's header, with the file at its bytes."""
        size, place = self._file.seek(0, os.SEEK_END), self._start
        while place + _RECORD.size <= size:
            self._file.seek(place)
            kind, time, length, alpha = _RECORD.unpack(self._file.read(_RECORD.size))
            place += _RECORD.size + length + alpha
            if place > size or kind not in (_KEY_FRAME, _FRAME, _MARK):
                return
            yield kind, time, length, alpha

    def _sync(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())
