"""A file's format from its first bytes. Imports nothing heavy."""

import re
import struct
from pathlib import Path

from upscale_cli.images.formats import RAW_SUFFIXES

HEAD = 256  # bytes that `sniff` needs
RAW = "camera RAW"
RAW_CAUSE = "camera RAW is not supported; develop it to TIFF or JPEG first"

SIGNATURES = {
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "JPEG": rb"\xff\xd8\xff",
    RAW: rb"II\*\0\x10\0\0\0CR|IIR[OS]\x08\0|MMOR\0\0|IIU\0|FUJIFILMCCD"
    rb"|....ftypcrx |II....HEAPCCDR|\0MRM|FOVb",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "WebP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "DDS": rb"DDS \x7c\0\0\0",
    "JP2": rb"\0\0\0\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51",
    "JPEG XL": rb"\0\0\0\x0cJXL \r\n\x87\n|\xff\x0a",
    "PSD": rb"8BPS\0[\x01\x02]",
    "QOI": rb"qoif.{8}[\x03\x04][\0\x01]",
    "ICO": rb"\0\0\x01\0[^\0]\0.{4}[\0\x01]\0",
    "PNM": rb"P[1-6](?:\s|#[^\n]*\n)+\d",
    "PFM": rb"P[Ff]\s+\d+\s+\d",
}
PATTERN = re.compile(b"|".join(b"(%s)" % signature for signature in SIGNATURES.values()), re.DOTALL)
# TGA has no signature: a known kind of image, with or without a palette, and a known depth.
TGA = re.compile(
    rb".(?:\0[\x02\x03\x0a\x0b]\0{4}|\x01[\x01\x09].{4}).{5}(?!\0\0)..(?!\0\0)..[\x01\x08\x0f\x10\x18\x20]",
    re.DOTALL,
)


def sniff(head: bytes, suffix: str = "") -> str | None:
    """The format's name. The suffix decides only where the content cannot."""
    suffix = suffix.lower()
    format = None
    if head[4:8] == b"ftyp" and head[8:12] != b"crx ":
        brands = {head[at : at + 4] for at in range(8, min(struct.unpack_from(">I", head)[0], HEAD), 4)}
        if brands & {b"avif", b"avis"}:
            format = "AVIF"
        elif brands & {b"heic", b"heix", b"hevc", b"hevx", b"mif1", b"msf1"}:
            format = "HEIC"
    elif match := PATTERN.match(head):
        format = list(SIGNATURES)[(match.lastindex or 0) - 1]
    elif TGA.match(head) or (suffix == ".tga" and head[1:3] in (b"\0\x02", b"\0\x0a", b"\x01\x02")):
        format = "TGA"
    return RAW if suffix in RAW_SUFFIXES and format in (None, "TIFF") else format


def format_of(path: Path) -> str | None:
    with path.open("rb", buffering=0) as file:
        return sniff(file.read(HEAD), path.suffix)
