"""EXIF, edited where it lies: makers' notes hold offsets, and break when they are moved."""

import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from upscale_cli.images.limits import Size
from upscale_cli.images.metadata import ifd
from upscale_cli.images.metadata.ifd import Field, Structure
from upscale_cli.images.picture import Metadata

PREFIX = b"Exif\0\0"
HEADER = b"II*\0\x08\0\0\0"
THUMBNAIL, THUMBNAIL_LENGTH = 513, 514
PIXEL_WIDTH, PIXEL_HEIGHT = 40962, 40963
RESOLUTION = (ifd.X_RESOLUTION, ifd.Y_RESOLUTION)
FOCAL_PLANE_RESOLUTION = (41486, 41487)
DAMAGE = (struct.error, ValueError, OverflowError)


def orientation(fields: Mapping[int, Field]) -> int:
    value = ifd.number(fields, ifd.ORIENTATION, 1)
    return int(value) if value in range(1, 9) else 1


def resolution(fields: Mapping[int, Field]) -> tuple[float, float] | None:
    """In the directory's own unit."""
    across, down = (ifd.number(fields, tag, 0) for tag in RESOLUTION)
    return (across, down) if 0 < across < 2**32 and 0 < down < 2**32 else None


def density(fields: Mapping[int, Field]) -> tuple[float, float] | None:
    unit, found = ifd.number(fields, ifd.RESOLUTION_UNIT, 2), resolution(fields)
    if not found or unit not in (2, 3):
        return None
    return found if unit == 2 else (found[0] * 2.54, found[1] * 2.54)


def density_fields(dpi: tuple[float, float], order: str = "<", unit: int = 2) -> dict[int, Field]:
    fields = {tag: Field.ratio(value, order) for tag, value in zip(RESOLUTION, dpi, strict=True)}
    return fields | {ifd.RESOLUTION_UNIT: Field.of(ifd.SHORT, [unit], order)}


def attach(metadata: Metadata, block: bytes | None, notes: list[str]) -> Metadata:
    """`metadata` with an EXIF block, its orientation, and its density if the file states no other."""
    if not block:
        return metadata
    block = block.removeprefix(PREFIX)
    if block[:4] in (b"II*\0", b"MM\0*"):
        with suppress(*DAMAGE):
            structure = Structure(block)
            fields = structure.directory(structure.first)[0]
            dpi = metadata.density or density(fields)
            return replace(metadata, exif=block, orientation=orientation(fields), density=dpi)
    notes.append("its EXIF data is damaged and was left out")
    return metadata


def from_tree(tree: ifd.Tree) -> bytes:
    return HEADER + ifd.pack(tree, len(HEADER))[0]


def to_tree(block: bytes) -> ifd.Tree:
    structure = Structure(block)
    fields = structure.directory(structure.first)[0]
    try:
        return structure.tree(fields)
    except DAMAGE:
        return structure.tree(fields, ())


class _Editor:
    def __init__(self, block: bytes) -> None:
        self.structure, self.block = Structure(block), bytearray(block)
        self.order = self.structure.order
        self.main, self.link = self.structure.directory(self.structure.first)
        self.camera: dict[int, Field] = {}
        with suppress(*DAMAGE):
            if at := int(ifd.number(self.main, ifd.EXIF, 0)):
                self.camera = self.structure.directory(at)[0]

    def set_integer(self, fields: Mapping[int, Field], tag: int, value: int) -> None:
        if tag in fields:
            kind, code = (ifd.SHORT, "H2x") if value < 2**16 else (ifd.LONG, "I")
            struct.pack_into(f"{self.order}HI{code}", self.block, fields[tag].entry + 2, kind, 1, value)

    def set_ratio(self, field: Field, value: float) -> None:
        if field.kind == ifd.RATIONAL:
            self.block[field.place : field.place + 8] = Field.ratio(value, self.order).data

    def scale(self, fields: Mapping[int, Field], tags: tuple[int, int], by: tuple[float, float]) -> None:
        for tag, factor in zip(tags, by, strict=True):
            if tag in fields:
                self.set_ratio(fields[tag], ifd.number(fields, tag, 0) * factor)

    def drop_thumbnail(self) -> None:
        with suppress(*DAMAGE):
            if at := self.structure.follow(self.link):
                self.block[self.link : self.link + 4] = bytes(4)
                fields, link = self.structure.directory(at)
                for tags in ((THUMBNAIL, THUMBNAIL_LENGTH), (273, 279)):  # as a JPEG, or as a bare strip
                    start, length = (int(ifd.number(fields, tag, 0)) for tag in tags)
                    if start > link and start + length >= len(self.block):
                        del self.block[start:]
                    elif start > link or (start and self.block[start : start + 2] == b"\xff\xd8"):
                        self.block[start : start + length] = bytes(len(self.block[start : start + length]))


def turned(block: bytes, transposed: bool) -> bytes:
    """For pixels that are now upright."""
    editor = _Editor(block)
    editor.set_integer(editor.main, ifd.ORIENTATION, 1)
    if transposed and (found := resolution(editor.main)):
        for tag, value in zip(RESOLUTION, found[::-1], strict=True):
            editor.set_ratio(editor.main[tag], value)
    return bytes(editor.block)


def resized(block: bytes, size: Size, scale: tuple[float, float]) -> bytes:
    editor = _Editor(block)
    for fields, tags in (
        (editor.main, (ifd.WIDTH, ifd.HEIGHT)),
        (editor.camera, (PIXEL_WIDTH, PIXEL_HEIGHT)),
    ):
        for tag, length in zip(tags, size, strict=True):
            editor.set_integer(fields, tag, length)
    if density(editor.main):
        editor.scale(editor.main, RESOLUTION, scale)
    editor.scale(editor.camera, FOCAL_PLANE_RESOLUTION, scale)
    editor.drop_thumbnail()
    return bytes(editor.block)


def has_density(block: bytes | None) -> bool:
    return bool(block and density(_Editor(block).main))


def with_density(block: bytes | None, dpi: tuple[float, float]) -> bytes:
    if not block:
        return from_tree(density_fields(dpi))
    editor = _Editor(block)
    if all(tag in editor.main and editor.main[tag].kind == ifd.RATIONAL for tag in RESOLUTION):
        for tag, value in zip(RESOLUTION, dpi, strict=True):
            editor.set_ratio(editor.main[tag], value)
        editor.set_integer(editor.main, ifd.RESOLUTION_UNIT, 2)
        return bytes(editor.block)
    # There is no room for more tags, so a new main directory goes at the end.
    at = len(block) + len(block) % 2
    main = ifd.pack({**editor.main, **density_fields(dpi, editor.order)}, at, editor.order)[0]
    return block[:4] + struct.pack(editor.order + "I", at) + block[8:].ljust(at - 8, b"\0") + main
