"""Keeping metadata true when the pixels are turned or enlarged."""

from dataclasses import replace

from upscale_cli.images.codecs.tiff_tags import Tag
from upscale_cli.images.limits import Size
from upscale_cli.images.metadata import exif, xmp
from upscale_cli.images.picture import Metadata


def turned(metadata: Metadata) -> Metadata:
    """For pixels that have been made upright."""
    transposed = metadata.orientation > 4
    if transposed:
        density, aspect = metadata.density, metadata.aspect
        metadata = replace(metadata, density=density and density[::-1], aspect=aspect and aspect[::-1])
    return replace(
        metadata,
        exif=metadata.exif and exif.turned(metadata.exif, transposed),
        xmp=metadata.xmp and xmp.turned(metadata.xmp),
        orientation=1,
    )


def stripped(metadata: Metadata) -> Metadata:
    """Only what decides how the picture looks and prints."""
    no_data = tuple(
        entry for entry in metadata.geo if entry[0] == Tag.NO_DATA
    )  # or gaps would pass for heights
    return replace(metadata, exif=None, xmp=None, iptc=None, text=(), geo=no_data)


def marked(metadata: Metadata, mark: str, holds: frozenset[str]) -> Metadata:
    """With a line of ASCII on what srup did, in the plainest place that the format has."""
    if "text" in holds:  # first, since many programs show only the last comment
        earlier = [text for key, text in metadata.text if key == "srup"]
        others = (entry for entry in metadata.text if entry[0] != "srup")
        return replace(metadata, text=(("srup", "; ".join([*earlier, mark])), *others))
    return replace(metadata, xmp=xmp.marked(metadata.xmp, mark)) if "xmp" in holds else metadata


def resized(metadata: Metadata, before: Size, after: Size, dpi: float | None) -> Metadata:
    scale = after[0] / before[0], after[1] / before[1]
    # A side rounded to a whole pixel must not make square pixels oblong.
    even = (
        (max(after) / max(before),) * 2
        if abs(after[0] - before[0] * scale[1]) <= 1 + before[0] / before[1]
        else scale
    )
    density = metadata.density and (metadata.density[0] * even[0], metadata.density[1] * even[1])
    block = metadata.exif and exif.resized(metadata.exif, after, even)
    if dpi:
        across, down = metadata.density or metadata.aspect or (1, 1)
        density = dpi, dpi * down / across
        block = exif.with_density(block, density) if exif.has_density(block) else block
    if metadata.geo:
        from upscale_cli.images.metadata import geo

        metadata = replace(metadata, geo=geo.resized(metadata.geo, scale))
    packet = metadata.xmp and xmp.resized(metadata.xmp, after, even, dpi)
    return replace(metadata, density=density, exif=block, xmp=packet)
