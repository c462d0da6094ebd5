"""Directories of tags: the structure of TIFF files and of EXIF."""

import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction

from upscale_cli.images.picture import Data

BYTE, ASCII, SHORT, LONG, RATIONAL, UNDEFINED, DOUBLE, LONG8 = 1, 2, 3, 4, 5, 7, 12, 16
# For each field type: struct's code, and how many of those make one value.
TYPES = {
    **{kind: (code, 1) for kind, code in zip((1, 2, 3, 4, 6, 7, 8, 9), "BBHIbBhi", strict=True)},
    **{kind: (code, 1) for kind, code in zip((11, 12, 13, 16, 17, 18), "fdIQqQ", strict=True)},
    5: ("I", 2),
    10: ("i", 2),
}

WIDTH, HEIGHT, ORIENTATION = 256, 257, 274
X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT = 282, 283, 296
EXIF, GPS, INTEROPERABILITY = 34665, 34853, 40965


@dataclass(frozen=True)
class Field:
    kind: int
    data: bytes | memoryview  # in the byte order below
    order: str = "<"
    entry: int = 0  # where the field's entry and its value lie, if it was read from somewhere
    place: int = 0

    @classmethod
    def of(cls, kind: int, values: Iterable[float], order: str = "<") -> "Field":
        values = list(values)
        return cls(kind, struct.pack(f"{order}{len(values)}{TYPES[kind][0]}", *values), order)

    @classmethod
    def ratio(cls, value: float, order: str = "<") -> "Field":
        value = min(value, 2**32 - 1)
        fraction = Fraction(value).limit_denominator(max(1, min(10_000, int(2**31 / max(value, 1)))))
        return cls.of(RATIONAL, fraction.as_integer_ratio(), order)

    @property
    def values(self) -> tuple:
        code = TYPES[self.kind][0]
        return struct.unpack(f"{self.order}{len(self.data) // struct.calcsize(code)}{code}", self.data)


Tree = Mapping[int, "Field | Tree"]


class Structure:
    """Reads directories where they lie. Raises struct.error past the end of the data."""

    def __init__(self, data: Data) -> None:
        self.data = memoryview(data)
        self.cut_short = False  # whether any value so far lay past the end
        self.order = "<" if data[:2] == b"II" else ">"
        self.big = self._number("H", 2) == 43
        self.pointer = "Q" if self.big else "I"
        self.first_link = struct.calcsize(self.pointer)
        self.first = self.follow(self.first_link)

    def _number(self, code: str, at: int) -> int:
        return struct.unpack_from(self.order + code, self.data, at)[0]

    def follow(self, link: int) -> int:
        return self._number(self.pointer, link)

    def directory(self, at: int) -> tuple[dict[int, Field], int]:
        """The fields that lie within the data, and where the link to the next directory is."""
        counter, room = "Q" if self.big else "H", struct.calcsize(self.pointer)
        start, step = at + struct.calcsize(counter), 4 + 2 * room
        link = start + step * min(self._number(counter, at), 0xFFFF)
        fields = {}
        for entry in range(start, link, step):
            tag, kind, count, place = struct.unpack_from(f"{self.order}HH2{self.pointer}", self.data, entry)
            if kind not in TYPES or not count:
                continue
            size = count * struct.calcsize(TYPES[kind][0]) * TYPES[kind][1]
            place = place if size > room else entry + 4 + room
            if place + size <= len(self.data):
                fields[tag] = Field(kind, self.data[place : place + size], self.order, entry, place)
            else:
                self.cut_short = True
        return fields, link

    def tree(self, fields: Mapping[int, Field], branches: Iterable[int] = (EXIF, GPS)) -> Tree:
        """`fields`, with EXIF's subdirectories in place of the pointers to them."""
        tree: dict[int, Field | Tree] = {
            tag: field for tag, field in fields.items() if tag not in (EXIF, GPS, INTEROPERABILITY)
        }
        for tag in branches:
            if 0 < (at := int(number(fields, tag, 0))) < len(self.data) - 8:
                tree[tag] = self.tree(self.directory(at)[0], [INTEROPERABILITY] if tag == EXIF else [])
        return tree


def number(fields: Mapping[int, Field], tag: int, default: float) -> float:
    """A field's first value."""
    if tag not in fields:
        return default
    values = fields[tag].values
    if TYPES[fields[tag].kind][1] == 2:
        return values[0] / values[1] if values[1] else default
    return values[0]


def pack(tree: Tree, at: int, order: str = "<", big: bool = False) -> tuple[bytearray, int]:
    """A directory and its values, to lie at the even offset `at`; and where in them its link is."""
    pointer, room = ("Q", 8) if big else ("I", 4)
    table = bytearray(struct.pack(order + ("Q" if big else "H"), len(tree)))
    link = len(table) + len(tree) * (4 + 2 * room)
    values = bytearray()
    for tag, field in sorted(tree.items()):
        place = at + link + room + len(values)
        if not isinstance(field, Field):
            values += pack(field, place, order, big)[0]
            field = Field.of(LONG8 if big else LONG, [place], order)
        code, parts = TYPES[field.kind]
        data = bytes(field.data if field.order == order else Field.of(field.kind, field.values, order).data)
        table += struct.pack(
            f"{order}HH{pointer}", tag, field.kind, len(data) // struct.calcsize(code) // parts
        )
        if len(data) > room:
            values += data + bytes(len(data) % 2)
            data = struct.pack(order + pointer, place)
        table += data.ljust(room, b"\0")
    return table + bytes(room) + values, link
