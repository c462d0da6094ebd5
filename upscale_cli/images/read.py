"""From a file to a picture: the header at once, the pixels when they are asked for."""

import importlib
import mmap
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from upscale_cli.errors import SrupError
from upscale_cli.images.formats import PICTURE_SUFFIXES, RAW, Format
from upscale_cli.images.limits import Limits, Size, TooLarge
from upscale_cli.images.metadata.edits import turned
from upscale_cli.images.picture import Data, Frame, NotAPicture, Picture, Unreadable
from upscale_cli.images.sniff import HEAD, RAW_CAUSE, sniff

MAPPED_FROM = 32 << 20  # bytes; a larger file is not read until its header has passed the limits
DEFAULT_LIMITS = Limits()


def read(source: Path | bytes, limits: Limits = DEFAULT_LIMITS, *, name: str | None = None) -> Picture:
    """Look at the header and check it against `limits`. Every failure is an SrupError naming the file."""
    name = name or (str(source) if isinstance(source, Path) else "stdin")
    data, format = _load(source, name)
    module, function = format.reader.split(".")
    reader = getattr(importlib.import_module(f"upscale_cli.images.codecs.{module}"), function)
    with _explained(name, format.name):
        picture: Picture = reader(data, limits)
        if not picture.sizes or min(map(min, picture.sizes)) < 1:
            raise Unreadable(f"damaged {format.name}: it has no pixels")
        limits.check_input(picture.sizes)

    # Decoders stop at the end of the first picture. Only pipes are looked at: files of several are rare.
    if name == "stdin" or (isinstance(source, Path) and not source.is_file()):
        from upscale_cli.images.endings import is_followed

        if is_followed(data, format):
            raise SrupError(
                f"{name}: holds several pictures, one after another; send one, or give `srup batch` the files"
            )

    def frames() -> Iterator[Frame]:
        with _explained(name, format.name):
            yield from map(_upright, picture.frames(), picture.sizes)

    return replace(picture, frames=frames, name=name, data=data)


def _load(source: Path | bytes, name: str) -> tuple[Data, Format]:
    if isinstance(source, bytes):
        return source, _identify(source[:HEAD], name, "")
    try:
        with source.open("rb") as file:
            head = file.read(HEAD)
            format = _identify(head, name, source.suffix)
            status = os.fstat(file.fileno())
            if stat.S_ISREG(status.st_mode) and status.st_size >= MAPPED_FROM:
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), format
            return head + file.read(), format
    except OSError as error:
        raise SrupError(f"{name}: {error.strerror}") from error


def _identify(head: bytes, name: str, suffix: str) -> Format:
    format = sniff(head, suffix)
    if format == RAW and head:
        raise SrupError(f"{name}: {RAW_CAUSE}")
    if format is None or not head:
        kind = SrupError if suffix.lower() in PICTURE_SUFFIXES else NotAPicture
        raise kind(f"{name}: " + ("not a picture in a format that srup reads" if head else "it is empty"))
    return format


@contextmanager
def _explained(name: str, format: str) -> Iterator[None]:
    try:
        yield
    except TooLarge as error:
        raise TooLarge(f"{name}: {error}") from error
    except (Unreadable, SrupError) as error:
        raise SrupError(f"{name}: {error}") from error
    except MemoryError as error:
        raise SrupError(f"{name}: there is not enough memory to decode it") from error
    except (struct.error, LookupError, EOFError) as error:
        raise SrupError(f"{name}: truncated or damaged {format}") from error
    except Exception as error:  # five decoders, none of which lists what it raises on a damaged file
        raise SrupError(f"{name}: truncated or damaged {format}: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    from upscale_cli.images.codecs import vips

    return vips.cause(error) if isinstance(error, vips.Error) else " ".join(str(error).split())


def _upright(frame: Frame, size: Size) -> Frame:
    pixels, orientation = frame.pixels, frame.metadata.orientation
    if orientation != 1:
        palette = frame.palette
        if palette and (stored := palette.indices):
            palette = replace(palette, indices=lambda: _turned(stored()[..., None], orientation)[..., 0])
        frame = replace(
            frame, pixels=_turned(pixels, orientation), metadata=turned(frame.metadata), palette=palette
        )
    if frame.size != size:
        raise Unreadable("it is damaged: its pixels are not the size that its header states")
    return frame if frame.pixels.flags.c_contiguous else replace(frame, pixels=frame.pixels.copy())


def _turned(pixels: np.ndarray, orientation: int) -> np.ndarray:
    # Whole pixels move several times faster than their samples would.
    whole = np.ascontiguousarray(pixels).view(f"V{pixels[0, 0].nbytes}")
    whole = whole[:: -1 if orientation in (3, 4, 6, 7) else 1, :: -1 if orientation in (2, 3, 7, 8) else 1]
    return (whole.swapaxes(0, 1) if orientation > 4 else whole).copy().view(pixels.dtype)
