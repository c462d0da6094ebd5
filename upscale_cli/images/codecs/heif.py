"""The items of a HEIF file and their properties. AVIF is HEIF around AV1."""

import struct
from collections.abc import Iterator

from upscale_cli.images.codecs.boxes import Cursor, box, find, walk
from upscale_cli.images.picture import Metadata

ESSENTIAL = 0x8000


def _primary(meta: memoryview) -> int:
    return int.from_bytes(find(meta, b"pitm")[4:])


def _associations(meta: memoryview) -> dict[int, list[int]]:
    """For each item, its properties' numbers, counted from 1, with the flag above."""
    cursor = Cursor(find(meta, b"iprp", b"ipma") or memoryview(bytes(8)))
    version, wide = cursor.take(1), cursor.take(3) & 1
    found = {}
    for _ in range(cursor.take(4)):
        item = cursor.take(4 if version else 2)
        links = [cursor.take(1 + wide) for _ in range(cursor.take(1))]
        found[item] = links if wide else [link & 0x7F | (link & 0x80) << 8 for link in links]
    return found


def properties(file: memoryview, name: bytes, primary: bool = True) -> list[bytes]:
    """The properties of that name: the main picture's, or all items'."""
    meta = find(file, b"meta")
    own = {link & ~ESSENTIAL for link in _associations(meta).get(_primary(meta), [])}
    listed = enumerate(walk(find(meta, b"iprp", b"ipco")), 1)
    return [bytes(body) for number, (kind, body) in listed if kind == name and (number in own or not primary)]


def code_points(file: memoryview) -> tuple[int, int, int, int] | None:
    """H.273's primaries, transfer and matrix, and the range's flag."""
    found = [body for body in properties(file, b"colr") if body.startswith(b"nclx")]
    return struct.unpack_from(">4x3HB", found[0]) if found else None


def grey_is_full_range(file: memoryview) -> bool:
    if points := code_points(file):
        return bool(points[3] & 0x80)
    # Else AV1's sequence header says, which for grey ends: that flag, film grain's, a 1, and zeros.
    units = dict(_items(file))[_primary(find(file, b"meta"))].removeprefix(b"\x12\0")
    header = int.from_bytes(units[2 : 2 + units[1]]) if units[0] == 0x0A else 0
    return not header or bool(header & (header & -header) << 2)


def _items(file: memoryview) -> Iterator[tuple[int, bytes]]:
    cursor = Cursor(find(file, b"meta", b"iloc"))
    version, _, sizes = cursor.take(1), cursor.take(3), cursor.take(2)
    offset_size, length_size, base_size, index_size = (sizes >> shift & 15 for shift in (12, 8, 4, 0))
    for _ in range(cursor.take(4 if version == 2 else 2)):
        item, method, _ = (
            cursor.take(4 if version == 2 else 2),
            cursor.take(2 if version else 0),
            cursor.take(2),
        )
        store = (find(file, b"meta", b"idat") if method else file)[cursor.take(base_size) :]
        extents = [
            (cursor.take(index_size if version else 0), cursor.take(offset_size), cursor.take(length_size))
            for _ in range(cursor.take(2))
        ]
        yield item, b"".join(store[start : start + length] for _, start, length in extents)


def with_metadata(coded: bytes, metadata: Metadata) -> Iterator[bytes]:
    """A bare file from libheif, with the colour tags, EXIF and XMP put in exactly as they are.

    libvips would rewrite the EXIF, inventing a resolution, and has no way to set code points.
    """
    file = memoryview(coded)
    meta, items = find(file, b"meta"), dict(_items(file))
    primary, links = _primary(meta), _associations(meta)
    listed = [box(name, body) for name, body in walk(find(meta, b"iprp", b"ipco"))]
    added = [box(b"colr", b"prof", metadata.icc)] if metadata.icc else []
    if metadata.cicp:
        matrix, full_range = (code_points(file) or (1, 13, 6, 0x80))[2:]
        added.append(box(b"colr", b"nclx", struct.pack(">3HB", *metadata.cicp[:2], matrix, full_range)))
        links[primary] = [n for n in links[primary] if listed[(n & ~ESSENTIAL) - 1][4:12] != b"colrnclx"]
    links[primary] += range(len(listed) + 1, len(listed) + len(added) + 1)
    entries, references = bytes(find(meta, b"iinf")[6:]), bytes(find(meta, b"iref")[4:])
    for kind, block in (
        (b"Exif\0", metadata.exif and bytes(4) + metadata.exif),
        (b"mime\0application/rdf+xml\0", metadata.xmp),
    ):
        if block:
            items[item := max(items) + 1] = block
            entries += box(b"infe", struct.pack(">B3xH2x", 2, item), kind)
            references += box(b"cdsc", struct.pack(">3H", item, 1, primary))
    associations = [struct.pack(f">HB{len(own)}H", item, len(own), *own) for item, own in links.items()]

    def head(at: int) -> bytes:
        places = []
        for item, block in items.items():
            places.append(struct.pack(">3H2I", item, 0, 1, at, len(block)))
            at += len(block)
        return box(b"ftyp", find(file, b"ftyp")) + box(
            b"meta",
            bytes(4),
            box(b"hdlr", find(meta, b"hdlr")),
            box(b"pitm", find(meta, b"pitm")),
            box(b"iloc", struct.pack(">4xBxH", 0x44, len(items)), *places),
            box(b"iinf", struct.pack(">4xH", len(items)), entries),
            box(b"iref", bytes(4), references) if references else b"",
            box(
                b"iprp",
                box(b"ipco", *listed, *added),
                box(b"ipma", struct.pack(">II", 1, len(links)), *associations),
            ),
        )

    yield head(len(head(0)) + 8)
    yield box(b"mdat", *items.values())
