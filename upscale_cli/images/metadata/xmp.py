"""XMP, edited as text so that all else in it stays byte for byte."""

import html
import re
from collections.abc import Callable
from fractions import Fraction

from upscale_cli.images.limits import Size

# These describe pictures stored beside the main one, which the result does not have.
STALE_ELEMENTS = (b"xmp:Thumbnails", b"xap:Thumbnails", b"Container:Directory", b"GContainer:Directory")
STALE_ATTRIBUTES = re.compile(
    rb"""\s(?:hdrgm:\w+|GCamera:(?:MotionPhoto|MicroVideo)\w*|xmpNote:HasExtendedXMP)=(["'])[^"']*\1"""
)
EMPTY = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    b'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"></rdf:RDF></x:xmpmeta>'
)
HISTORY = (
    b'<rdf:Description rdf:about=%s xmlns:srup="urn:srup:1/">'
    b"<srup:History>%s</srup:History></rdf:Description>"
)
PANORAMA = {
    0: (b"FullPanoWidthPixels", b"CroppedAreaImageWidthPixels", b"CroppedAreaLeftPixels"),
    1: (b"FullPanoHeightPixels", b"CroppedAreaImageHeightPixels", b"CroppedAreaTopPixels"),
}


def _change(packet: bytes, name: bytes, change: Callable[[Fraction], Fraction | float]) -> bytes:
    """Change a number, whether it is written as an attribute or as an element."""

    def substitute(match: re.Match[bytes]) -> bytes:
        value = Fraction(change(Fraction(match[2].decode()))).limit_denominator(10_000)
        return match[1] + (b"%d/%d" % value.as_integer_ratio() if b"/" in match[2] else b"%d" % round(value))

    opening = rb"""(%s(?:\s*=\s*["']|(?:\s+xmlns:\w+=["'][^"'<]*["'])?>))""" % name
    return re.sub(opening + rb"""(\d{1,12}(?:/[1-9]\d{0,11}|\.\d{1,12})?)(?=["'<])""", substitute, packet)


def _set(packet: bytes, name: bytes, value: float) -> bytes:
    return _change(packet, name, lambda _: value)


def _scale(packet: bytes, name: bytes, factor: float) -> bytes:
    return _change(packet, name, lambda value: value * factor)


def turned(packet: bytes) -> bytes:
    return _set(packet, b"tiff:Orientation", 1)


def marked(packet: bytes | None, mark: str) -> bytes:
    text, packet = html.escape(mark).encode(), packet or EMPTY
    if b"</srup:History>" in packet:
        return packet.replace(b"</srup:History>", b"; %s</srup:History>" % text, 1)
    if found := re.search(rb'srup:History="[^"]*', packet):  # as another program may have rewritten it
        return packet[: found.end()] + b"; " + text + packet[found.end() :]
    about = re.search(rb"""rdf:about=("[^"]*"|'[^']*')""", packet)  # all descriptions must have the same
    return packet.replace(b"</rdf:RDF>", HISTORY % (about[1] if about else b'""', text) + b"</rdf:RDF>", 1)


def resized(packet: bytes, size: Size, scale: tuple[float, float], dpi: float | None) -> bytes:
    for axis, (letter, side) in enumerate(((b"X", b"Width"), (b"Y", b"(?:Length|Height)"))):
        packet = _set(packet, b"exif:Pixel%sDimension" % letter, size[axis])
        packet = _set(packet, b"tiff:Image" + side, size[axis])
        resolution = b"tiff:%sResolution" % letter
        packet = _set(packet, resolution, dpi) if dpi else _scale(packet, resolution, scale[axis])
        if b"GPano:" in packet:
            for name in PANORAMA[axis]:
                packet = _scale(packet, b"GPano:" + name, scale[axis])
    if dpi:
        packet = _set(packet, b"tiff:ResolutionUnit", 2)
    for name in STALE_ELEMENTS:
        before, _, rest = packet.partition(b"<%s>" % name)
        _, closing, after = rest.partition(b"</%s>" % name)
        packet = before + after if closing else packet
    return STALE_ATTRIBUTES.sub(b"", packet)
