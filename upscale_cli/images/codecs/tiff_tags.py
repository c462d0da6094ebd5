"""The TIFF tags that reading and writing share."""

from enum import IntEnum

from upscale_cli.images.metadata import ifd


class Tag(IntEnum):
    SUBFILE_TYPE = 254
    BITS = 258
    COMPRESSION = 259
    PHOTOMETRIC = 262
    FILL_ORDER = 266
    STRIP_OFFSETS = 273
    SAMPLES = 277
    STRIP_ROWS = 278
    STRIP_LENGTHS = 279
    PLANAR = 284
    PREDICTOR = 317
    COLOUR_MAP = 320
    TILE_WIDTH = 322
    TILE_OFFSETS = 324
    TILE_LENGTHS = 325
    SUB_DIRECTORIES = 330
    INK_SET = 332
    EXTRA_SAMPLES = 338
    SAMPLE_FORMAT = 339
    XMP = 700
    PIXEL_SCALE = 33550
    IPTC = 33723
    TIE_POINTS = 33922
    TRANSFORMATION = 34264
    PHOTOSHOP = 34377
    ICC = 34675
    GEO_KEYS = 34735
    LAYERS = 37724
    NO_DATA = 42113
    DNG_VERSION = 50706


# All that a decoder needs: size, samples and strips; fax options; predictor, palette and tiles;
# inks and kinds of sample; JPEG's tables, new and old; YCbCr.
STORAGE = frozenset(range(256, 260)).union(
    (262, 266, 273, 277, 278, 279, 284),
    (292, 293, 317, 320, 322, 323, 324, 325, 332, 338, 339),
    (347, *range(512, 522), *range(529, 533)),
)
# Tags about the picture rather than its storage, which move between a TIFF and an EXIF block:
# names, description, camera, software, date, artist, computer, rating, copyright, Windows' five.
DESCRIPTIVE = frozenset(
    (
        269,
        270,
        271,
        272,
        285,
        305,
        306,
        315,
        316,
        18246,
        18249,
        33432,
        *range(40091, 40096),
        ifd.EXIF,
        ifd.GPS,
    )
)
# GeoTIFF's tags, then GDAL's metadata and its value for "no data", with their types.
GEO = {
    Tag.PIXEL_SCALE: ifd.DOUBLE,
    Tag.TIE_POINTS: ifd.DOUBLE,
    Tag.TRANSFORMATION: ifd.DOUBLE,
    Tag.GEO_KEYS: ifd.SHORT,
    34736: ifd.DOUBLE,
    34737: ifd.ASCII,
    42112: ifd.ASCII,
    Tag.NO_DATA: ifd.ASCII,
}
