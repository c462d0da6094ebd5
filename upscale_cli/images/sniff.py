"""A file's format from its first bytes. Imports nothing heavy."""

import re
from pathlib import Path

from upscale_cli.images.formats import FORMATS, RAW, TGA, TIFF, Format

HEAD = 256  # bytes that `sniff` needs
RAW_CAUSE = "camera RAW is not supported; develop it to TIFF or JPEG first"
PATTERN = re.compile(b"|".join(b"(%s)" % format.signature for format in FORMATS), re.DOTALL)


def sniff(head: bytes, suffix: str = "") -> Format | None:
    """The suffix decides only where the content cannot."""
    suffix, format = suffix.lower(), None
    if head[4:8] == b"ftyp":  # the brands end with their box
        head = head[: int.from_bytes(head[:4])]
    if match := PATTERN.match(head):
        format = FORMATS[(match.lastindex or 0) - 1]
    elif suffix == ".tga" and head[1:3] in (b"\0\x02", b"\0\x0a", b"\x01\x02"):
        format = TGA
    return RAW if suffix in RAW.suffixes and format in (None, TIFF) else format


def format_of(path: Path) -> Format | None:
    with path.open("rb", buffering=0) as file:
        return sniff(file.read(HEAD), path.suffix)
