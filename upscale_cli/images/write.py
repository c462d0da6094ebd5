"""From enlarged bands to a file."""

import importlib
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import IO, BinaryIO

import numpy as np

from upscale_cli.errors import SrupError, UsageError
from upscale_cli.images.fit import fit
from upscale_cli.images.formats import AVIF, BMP, DDS, JPEG, TIFF, WRITTEN, Format
from upscale_cli.images.limits import Limits, Size, TooLarge
from upscale_cli.images.metadata import exif
from upscale_cli.images.metadata.edits import marked, resized, stripped
from upscale_cli.images.picture import Encoding, Frame, Metadata, Page, Picture, Unreadable

Piece = bytes | bytearray | memoryview


@dataclass(frozen=True)
class WriteOptions:
    quality: int | None = None  # 1-100, for JPEG, WebP and AVIF; giving it makes the last two lossy
    strip: bool = False
    dpi: float | None = None

    def __post_init__(self) -> None:
        if self.quality is not None and not 1 <= self.quality <= 100:
            raise UsageError(f"--quality must be from 1 to 100, not {self.quality}")
        if self.dpi is not None and not (math.isfinite(self.dpi) and 1 <= self.dpi <= 65535):
            raise UsageError(f"--dpi must be from 1 to 65535, not {self.dpi:g}")


DEFAULT_OPTIONS, DEFAULT_LIMITS = WriteOptions(), Limits()


class Output:
    """A result that is known to fit its format. `sizes` has the size of each frame's result.

    `mark` says what was done to the picture, for its metadata.
    """

    def __init__(
        self,
        picture: Picture,
        format: Format,
        sizes: Sequence[Size],
        options: WriteOptions = DEFAULT_OPTIONS,
        limits: Limits = DEFAULT_LIMITS,
        mark: Callable[[], str | None] | None = None,
    ) -> None:
        self.picture, self.format, self.sizes, self.options = picture, format, sizes, options
        self._mark = None if options.strip else mark
        self._notes: dict[str, None] = {}
        if problem := self._problem(format):
            others = " or ".join([other.name for other in WRITTEN if not self._problem(other)][:2])
            raise SrupError(f"{picture.name}: {problem}" + (f"; {others} would hold it" if others else ""))
        try:
            limits.check_output(sizes)
        except TooLarge as error:
            raise TooLarge(f"{picture.name}: {error}") from error
        if picture.format == "JPEG" and format == JPEG and not picture.lossy:
            self._note("it is a lossless JPEG, and the result is an ordinary one; PNG would stay lossless")
        if picture.animated and format == TIFF:
            self._note("TIFF holds no timing; the frames become pages")
        if picture.animated and format == AVIF:
            self.format = replace(format, name="animated AVIF", holds=format.holds - {"uint16"})
        if picture.format == "BMP" and format == BMP:  # few programs look for one there, so it is never added
            self.format = replace(format, holds=format.holds | {"icc"})

    @property
    def notes(self) -> list[str]:
        """What could not be kept. Complete once `write` has returned."""
        return list(dict.fromkeys([*self.picture.notes, *self._notes]))

    def frames(self) -> Iterator[Frame]:
        """The picture's frames, decoded one at a time and changed into what the format holds."""
        return map(self._fit, self.picture.frames())

    def write(
        self,
        file: BinaryIO,
        results: Iterable[tuple[Frame, Iterable[np.ndarray]]],
        squeezed_to: int | None = None,
    ) -> None:
        """Encode each of `frames()`, given with the bands of its result, as the bands arrive.

        `squeezed_to` is a quality to use instead, with all that makes a file smaller.
        """
        quality, tight = squeezed_to or self.options.quality, bool(squeezed_to)
        encoding = Encoding(
            count=len(self.sizes),
            loop=self.picture.loop if self.picture.animated else None,
            quality=quality,
            lossless=quality is None and not self.picture.lossy,
            note=self._note,
            tight=tight,
        )
        pages = (
            Page(frame, size, self._metadata(frame, size), _checked(bands, frame, size))
            for (frame, bands), size in zip(results, self.sizes, strict=True)
        )
        pieces = importlib.import_module(f"upscale_cli.images.codecs.{self.format.writer}").encode(
            pages, encoding
        )
        with self._named():
            if self.format == TIFF:
                _put_header_last(file, pieces)
            else:
                _put(file, pieces)
        file.flush()

    def _note(self, text: str) -> None:
        self._notes[text] = None

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except Unreadable as error:
            raise SrupError(f"{self.picture.name}: {error}") from error
        except Exception as error:
            if type(error).__module__ != "pyvips.error":
                raise
            from upscale_cli.images.codecs.vips import cause

            raise SrupError(
                f"{self.picture.name}: encoding {self.format.name} failed: {cause(error)}"
            ) from error

    def _problem(self, format: Format) -> str | None:
        count, animated = len(self.sizes), self.picture.animated
        if count > 1 and "pages" not in format.holds and not (animated and "animation" in format.holds):
            return f"{format.name} cannot hold its {count} {'frames' if animated else 'pages'}"
        for width, height in self.sizes:
            if max(width, height) > format.longest_side:
                return (
                    f"{width}×{height} is too large for {format.name}, at most {format.longest_side} a side"
                )
            if format == BMP and 4 * width * height >= 2**32 - 2**24:
                return f"{width}×{height} is too large for BMP, at most 4 GB"
        return None

    def _fit(self, frame: Frame) -> Frame:
        if self.options.strip:
            frame = replace(frame, metadata=stripped(frame.metadata))
        with self._named():
            fitted = fit(frame, self.format, self._note)
        if frame.texture and frame.texture.mipmaps and self.format != DDS:
            self._note("its smaller mipmap levels were left out")
        return fitted if fitted.pixels is frame.pixels else replace(fitted, palette=None, key=None)

    def _metadata(self, frame: Frame, size: Size) -> Metadata:
        metadata = resized(frame.metadata, frame.size, size, self.options.dpi)
        if mark := self._mark and self._mark():
            metadata = marked(metadata, mark, self.format.holds)
        if metadata.density and "density" not in self.format.holds and not exif.has_density(metadata.exif):
            if "exif" in self.format.holds and (self.options.dpi or not self.options.strip):
                return replace(metadata, exif=exif.with_density(metadata.exif, metadata.density))
            self._note(f"{self.format.name} has no place for its DPI")
        return metadata


def _checked(bands: Iterable[np.ndarray], frame: Frame, size: Size) -> Iterator[np.ndarray]:
    """Encoders trust their headers, so a stream of any other shape must never pass for a picture."""
    rows, shape = 0, (size[0], frame.pixels.shape[2])
    for band in bands:
        rows += len(band)
        if band.shape[1:] != shape or band.dtype != frame.pixels.dtype or rows > size[1]:
            raise ValueError(f"a {band.dtype} band of {band.shape} does not fit a result of {size}")
        if len(band):
            yield band
    if rows != size[1]:
        raise ValueError(f"the bands ended after {rows} of {size[1]} rows")


def _put(file: IO[bytes], pieces: Iterable[Piece]) -> None:
    for piece in pieces:
        rest = memoryview(piece)
        while rest:  # an unbuffered file may take only a part
            rest = rest[file.write(rest) :]


def _put_header_last(file: IO[bytes], pieces: Iterator[Piece]) -> None:
    """Write all but the last piece, and that one over the start. A pipe's share waits in a temporary file."""
    # Standard output may be a file opened to append, which ignores seeking.
    if not file.seekable() or file.tell() or file is getattr(sys.stdout, "buffer", None):
        import tempfile

        with tempfile.TemporaryFile() as spool:
            _put_header_last(spool, pieces)
            spool.seek(0)
            _put(file, iter(lambda: spool.read(1 << 20), b""))
        return
    held = next(pieces)
    for piece in pieces:
        _put(file, [held])
        held = piece
    end = file.tell()
    file.seek(0)
    _put(file, [held])
    file.seek(end)
