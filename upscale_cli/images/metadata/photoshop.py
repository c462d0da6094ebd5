"""Photoshop's image resources, the wrapping in which JPEG and PSD files carry IPTC records."""

import struct

IPTC, RESOLUTION, ICC, EXIF, XMP = 0x404, 0x3ED, 0x40F, 0x422, 0x424
PATHS = frozenset(range(2000, 2998))


def resources(block: bytes) -> dict[int, bytes]:
    found, at = {}, 0
    while block[at : at + 4] == b"8BIM" and at + 12 <= len(block):
        kind, name_length = struct.unpack_from(">HB", block, at + 4)
        at += 6 + (name_length + 2) // 2 * 2
        length = int.from_bytes(block[at : at + 4])
        found[kind] = block[at + 4 : at + 4 + length]
        at += 4 + length + length % 2
    return found


def wrap_iptc(records: bytes) -> bytes:
    return struct.pack(">4sHHI", b"8BIM", IPTC, 0, len(records)) + records + bytes(len(records) % 2)


def unwrap_iptc(block: bytes) -> bytes | None:
    return resources(block).get(IPTC) if block.startswith(b"8BIM") else block
