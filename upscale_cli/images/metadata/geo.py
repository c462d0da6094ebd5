"""GeoTIFF: the same ground under more pixels."""

import numpy as np

from upscale_cli.images.codecs.tiff_tags import Tag

Tags = tuple[tuple[int, tuple[float, ...] | bytes], ...]
PIXEL_IS_POINT = (1025, 0, 1, 2)  # a key: coordinates count from the first pixel's centre, not its corner


def resized(tags: Tags, scale: tuple[float, float]) -> Tags:
    found = dict(tags)
    keys = found.get(Tag.GEO_KEYS, ())
    centre = 0.5 if any(keys[at : at + 4] == PIXEL_IS_POINT for at in range(4, len(keys), 4)) else 0
    factor = np.array(scale)
    for tag, width in ((Tag.PIXEL_SCALE, 3), (Tag.TIE_POINTS, 6), (Tag.TRANSFORMATION, 16)):
        if tag not in found or len(found[tag]) % width:
            continue
        values = np.array(found[tag]).reshape(-1, 4 if width == 16 else width)
        if tag == Tag.PIXEL_SCALE:
            values[:, :2] /= factor
        elif tag == Tag.TIE_POINTS:
            values[:, :2] = (values[:, :2] + centre) * factor - centre
        else:
            values[:, 3] += values[:, :2] @ (centre / factor - centre)
            values[:, :2] /= factor
        found[tag] = tuple(values.ravel().tolist())
    return tuple(found.items())
