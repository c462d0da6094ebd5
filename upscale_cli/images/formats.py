"""The one table of picture formats: how each is known and coded, and what it holds. Light, for `--help`."""

from collections.abc import Iterable
from dataclasses import dataclass

from upscale_cli.errors import UsageError


@dataclass(frozen=True)
class Format:
    """Codecs are named rather than imported, so that a run loads only the libraries its files need."""

    name: str
    suffixes: tuple[str, ...]  # the usual one first
    signature: bytes = b""  # a pattern for the first bytes
    reader: str = ""  # a module of `codecs`, and its function
    writer: str = ""  # a module of `codecs` that has `encode`
    longest_side: int = 2**31 - 1
    holds: frozenset[str] = frozenset()

    @property
    def suffix(self) -> str:
        return self.suffixes[0]


def _holds(names: str) -> frozenset[str]:
    return frozenset(names.split())


PNG = Format(
    "PNG",
    (".png", ".apng"),
    rb"\x89PNG\r\n\x1a\n",
    "png.read",
    "png",
    holds=_holds(
        "alpha palette clear-palette uint16 animation icc grey-icc cicp png_colour "
        "exif xmp iptc text density aspect"
    ),
)
JPEG = Format(
    "JPEG",
    (".jpg", ".jpeg", ".jpe", ".jfif"),
    rb"\xff\xd8\xff",
    "jpeg.read",
    "jpeg",
    65500,
    _holds("quality cmyk icc grey-icc exif xmp iptc text density aspect"),
)
TIFF = Format(
    "TIFF",
    (".tif", ".tiff"),
    rb"II[*+]\0|MM\0[*+]",
    "tiff_read.read",
    "tiff_write",
    2**32 - 1,
    _holds("alpha palette uint16 float32 cmyk pages icc grey-icc exif xmp iptc geo density aspect"),
)
WEBP = Format(
    "WebP",
    (".webp",),
    rb"RIFF....WEBP",
    "webp.read",
    "webp",
    16383,
    _holds("quality alpha animation icc exif xmp"),
)
# AVIF and HEIC share a container, and are told apart by its list of brands.
AVIF = Format(
    "AVIF",
    (".avif", ".avifs"),
    rb"....ftyp(?:....)*?avi[fs]",
    "avif.read",
    "avif",
    16384,
    _holds("quality alpha uint16 animation icc cicp exif xmp"),
)
GIF = Format(
    "GIF", (".gif",), rb"GIF8[79]a", "gif.read", "gif", 65535, _holds("alpha palette animation text")
)
BMP = Format(
    "BMP",
    (".bmp",),
    rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "bmp.read",
    "bmp",
    holds=_holds("alpha palette density"),
)
# TGA has no signature: a known kind of image, with or without a palette, and a known depth.
TGA = Format(
    "TGA",
    (".tga",),
    rb".(?:\0[\x02\x03\x0a\x0b]\0{4}|\x01[\x01\x09].{4}).{5}(?!\0\0)..(?!\0\0)..[\x01\x08\x0f\x10\x18\x20]",
    "tga.read",
    "tga",
    65535,
    _holds("alpha palette clear-palette"),
)
DDS = Format("DDS", (".dds",), rb"DDS \x7c\0\0\0", "dds.read", "dds", 32768, _holds("alpha"))
RAW = Format(
    "camera RAW",
    tuple(
        ".3fr .arw .cr2 .cr3 .crw .dcr .dng .erf .fff .iiq .k25 .kdc .mef .mos .mrw .nef .nrw .orf .pef "  # noqa: SIM905
        ".raf .rw2 .rwl .sr2 .srf .srw .x3f".split()
    ),
    rb"II\*\0\x10\0\0\0CR|IIR[OS]\x08\0|MMOR\0\0|IIU\0|FUJIFILMCCD|....ftypcrx |II....HEAPCCDR|\0MRM|FOVb",
)

# In the order in which signatures are tried: RAW files look like TIFF, and much looks like TGA.
FORMATS = (
    *(RAW, PNG, JPEG, TIFF, WEBP, AVIF, GIF, BMP),
    Format("HEIC", (".heic", ".heif", ".hif"), rb"....ftyp(?:....)*?(?:he[iv][cx]|m[is]f1)", "extras.heic"),
    Format("JPEG XL", (".jxl",), rb"\0\0\0\x0cJXL \r\n\x87\n|\xff\x0a", "extras.jxl"),
    DDS,
    Format("JP2", (".jp2", ".j2k"), rb"\0\0\0\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51", "read_only.jp2"),
    Format("PSD", (".psd",), rb"8BPS\0[\x01\x02]", "psd.read"),
    Format("QOI", (".qoi",), rb"qoif.{8}[\x03\x04][\0\x01]", "read_only.qoi"),
    Format("ICO", (".ico",), rb"\0\0\x01\0[^\0]\0.{4}[\0\x01]\0", "read_only.ico"),
    Format("PNM", (".pnm", ".pbm", ".pgm", ".ppm"), rb"P[1-6](?:\s|#[^\n]*\n)+\d", "read_only.pnm"),
    Format("PFM", (".pfm",), rb"P[Ff]\s+\d+\s+\d", "read_only.pnm"),
    TGA,
)
WRITTEN = tuple(format for format in FORMATS if format.writer)
# A file so named that cannot be read is a failure; any other is merely not a picture.
PICTURE_SUFFIXES = frozenset({".mpo"}.union(*(format.suffixes for format in FORMATS)))


def format_named(extension: str, among: Iterable[Format] = WRITTEN) -> Format:
    """The format for "png", ".JPG" and the like."""
    suffix, known = "." + extension.lower().removeprefix("."), []
    for format in among:
        if suffix in format.suffixes:
            return format
        known.append(format.suffix[1:])
    raise UsageError(f"cannot write '{extension}' files; choose one of {', '.join(known)}")


def default_format(source_format: str) -> Format:
    """The input's own format, or for one that srup only reads, a lossless one that holds it."""
    if source_format == "PFM":
        return TIFF
    return next((format for format in WRITTEN if format.name == source_format), PNG)
