"""Changing a frame, as little as possible, into one that the target format holds.

This happens before enlarging, when there are fewest pixels.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from upscale_cli.images.formats import GIF, Format
from upscale_cli.images.picture import Colour, Frame, Unreadable, to_depth
from upscale_cli.images.pixels.alpha import flatten, is_opaque

Note = Callable[[str], None]
UINT8, UINT16 = np.dtype(np.uint8), np.dtype(np.uint16)
LABELS = {
    "exif": "EXIF",
    "xmp": "XMP",
    "iptc": "IPTC",
    "text": "text",
    "geo": "GeoTIFF tags",
    "aspect": "pixel shape",
}


def fit(frame: Frame, format: Format, note: Note) -> Frame:
    if frame.pixels.dtype.kind == "f" and "float32" not in format.holds:
        clipped = ", clipping values outside 0–1" if ((frame.pixels < 0) | (frame.pixels > 1)).any() else ""
        note(f"{format.name} holds no floats; they are rounded{clipped}. TIFF would keep them")
        frame = replace(
            frame,
            pixels=to_depth(frame.pixels, UINT16 if "uint16" in format.holds else UINT8),
            bits=None,
            no_data=None,
        )
    frame = _fit_colour(frame, format, note)
    if frame.alpha and "alpha" not in format.holds:
        if not is_opaque(frame.pixels[..., -1]):
            note(f"{format.name} holds no transparency; the picture is flattened on white")
        frame = replace(frame, pixels=flatten(frame.pixels, paper=frame.colour is not Colour.CMYK))
    if frame.pixels.dtype == UINT16 and "uint16" not in format.holds:
        note(f"{format.name} holds 8 bits; {frame.bits or 16} are rounded to them")
        frame = replace(frame, pixels=to_depth(frame.pixels, UINT8), bits=None, no_data=None)
    if format == GIF and frame.alpha and (frame.pixels[..., -1] % 255).any():
        note("GIF holds no partial transparency; each pixel becomes opaque or clear")
    lost = [
        label for name, label in LABELS.items() if getattr(frame.metadata, name) and name not in format.holds
    ]
    if lost:
        note(f"{format.name} has no place for its {', '.join(lost)}")
    return frame


def _fit_colour(frame: Frame, format: Format, note: Note) -> Frame:
    metadata, colour = frame.metadata, frame.colour
    if not (metadata.icc or metadata.cicp or metadata.png_colour or colour is Colour.CMYK):
        return frame
    from upscale_cli.images.codecs import vips
    from upscale_cli.images.metadata import profiles

    lost = {name for name in ("cicp", "png_colour") if getattr(metadata, name) and name not in format.holds}
    if "cicp" in lost and profiles.is_hdr(metadata.cicp):
        note(f"{format.name} cannot be marked as HDR, so it shows in standard range; PNG and AVIF can")
    if lost and not metadata.icc and ("cicp" in lost or not metadata.cicp):
        metadata = replace(metadata, icc=profiles.equivalent(metadata, colour))
    if "cicp" in lost:
        metadata = replace(metadata, cicp=None)
    frame = replace(frame, metadata=metadata)
    profile = metadata.icc if profiles.describes(metadata.icc, colour) else None
    needs = {Colour.GREY: "grey-icc", Colour.RGB: "icc", Colour.CMYK: "cmyk"}[colour]
    if needs in format.holds or (not metadata.icc and colour is not Colour.CMYK):
        return frame
    pixels = frame.pixels
    if colour is Colour.CMYK:
        note(f"CMYK was converted to sRGB through {'its own' if profile else 'a general press'} profile")
    elif profile:
        note(f"{format.name} cannot hold its colour profile; the colours were converted to sRGB")
    else:
        note("its colour profile, which is for another kind of pixels, was left out")
    if profile or colour is Colour.CMYK:
        try:
            pixels = profiles.to_srgb(pixels, colour, profile)
        except vips.Error as error:
            raise Unreadable(f"its colour profile cannot be used: {vips.cause(error)}") from error
    colour = Colour.RGB if colour is Colour.CMYK else colour
    return replace(frame, pixels=pixels, colour=colour, metadata=replace(metadata, icc=None))
