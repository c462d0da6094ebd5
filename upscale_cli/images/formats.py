"""The formats srup writes, and what each can hold. Light enough for `--help` to import."""

from dataclasses import dataclass

from upscale_cli.errors import UsageError


@dataclass(frozen=True)
class Format:
    name: str
    suffixes: tuple[str, ...]  # the usual one first
    longest_side: int
    holds: frozenset[str]

    @property
    def suffix(self) -> str:
        return self.suffixes[0]


def _format(name: str, suffixes: str, longest_side: int, holds: str) -> Format:
    return Format(name, tuple(suffixes.split()), longest_side, frozenset(holds.split()))


PNG = _format(
    "PNG",
    ".png .apng",
    2**31 - 1,
    "alpha uint16 animation icc grey-icc cicp png_colour exif xmp iptc text density aspect",
)
JPEG = _format(
    "JPEG", ".jpg .jpeg .jpe .jfif", 65500, "quality cmyk icc grey-icc exif xmp iptc text density aspect"
)
TIFF = _format(
    "TIFF",
    ".tif .tiff",
    2**32 - 1,
    "alpha uint16 float32 cmyk pages icc grey-icc exif xmp iptc geo density aspect",
)
WEBP = _format("WebP", ".webp", 16383, "quality alpha animation icc exif xmp")
AVIF = _format("AVIF", ".avif .avifs", 16384, "quality alpha uint16 animation icc cicp exif xmp")
GIF = _format("GIF", ".gif", 65535, "alpha animation text")
BMP = _format("BMP", ".bmp", 2**31 - 1, "alpha density")
TGA = _format("TGA", ".tga", 65535, "alpha")

WRITTEN = (PNG, JPEG, TIFF, WEBP, AVIF, GIF, BMP, TGA)

RAW_SUFFIXES = frozenset(
    ".3fr .arw .cr2 .cr3 .crw .dcr .dng .erf .fff .iiq .k25 .kdc .mef .mos .mrw .nef .nrw .orf .pef "  # noqa: SIM905
    ".raf .rw2 .rwl .sr2 .srf .srw .x3f".split()
)
# A file so named that cannot be read is a failure; any other is merely not a picture.
PICTURE_SUFFIXES = frozenset(
    {suffix for format in WRITTEN for suffix in format.suffixes}
    | {".dds", ".ico", ".jp2", ".j2k", ".psd", ".qoi", ".heic", ".heif", ".hif", ".jxl", ".mpo"}
    | {".pbm", ".pgm", ".ppm", ".pnm", ".pfm"}
    | RAW_SUFFIXES
)


def format_named(extension: str) -> Format:
    """The format for "png", ".JPG" and the like."""
    suffix = "." + extension.lower().removeprefix(".")
    for format in WRITTEN:
        if suffix in format.suffixes:
            return format
    known = ", ".join(format.suffix[1:] for format in WRITTEN)
    raise UsageError(f"cannot write '{extension}' files; choose one of {known}")


def default_format(source_format: str) -> Format:
    """The input's own format, or for one that srup only reads, a lossless one that holds it."""
    if source_format == "PFM":
        return TIFF
    return next((format for format in WRITTEN if format.name == source_format), PNG)
