"""Colour: ICC profiles for what other tags describe, and conversion to sRGB."""

import struct

import numpy as np

from upscale_cli.images.codecs import vips
from upscale_cli.images.picture import Colour, Metadata, full_scale, round_to, to_depth

D50 = np.array([0.9642, 1.0, 0.8249])
D65 = (0.3127, 0.3290)
BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
# x and y of white, red, green and blue, by H.273's code.
PRIMARIES = {
    1: (*D65, 0.640, 0.330, 0.300, 0.600, 0.150, 0.060),
    5: (*D65, 0.640, 0.330, 0.290, 0.600, 0.150, 0.060),
    6: (*D65, 0.630, 0.340, 0.310, 0.595, 0.155, 0.070),
    9: (*D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, 0.680, 0.320, 0.265, 0.690, 0.150, 0.060),
    12: (*D65, 0.680, 0.320, 0.265, 0.690, 0.150, 0.060),
}
SRGB = PRIMARIES[1]
GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}  # viewers show the other standard-range curves as sRGB's
PQ, HLG = 16, 18
SPACES = {Colour.GREY: b"GRAY", Colour.RGB: b"RGB ", Colour.CMYK: b"CMYK"}


def describes(profile: bytes | None, colour: Colour) -> bool:
    return profile is not None and profile[16:20] == SPACES[colour]


def is_plain(cicp: bytes) -> bool:
    """Whether viewers show these code points as they show untagged pixels."""
    return PRIMARIES.get(cicp[0], SRGB) == SRGB and cicp[1] not in (*GAMMAS, PQ, HLG)


def is_hdr(cicp: bytes | None) -> bool:
    return cicp is not None and cicp[1] in (PQ, HLG)


def _to_xyz(chromaticities: tuple[float, ...]) -> np.ndarray:
    """The matrix from linear RGB to XYZ, adapted to D50."""
    x, y = np.array(chromaticities).reshape(4, 2).T
    points = np.stack([x, y, 1 - x - y])
    white, corners = points[:, 0] / y[0], points[:, 1:]
    adapt = np.linalg.solve(BRADFORD, ((BRADFORD @ D50) / (BRADFORD @ white))[:, None] * BRADFORD)
    return adapt @ (corners * np.linalg.solve(corners, white))


def _light(transfer: int, gamma: float | None) -> np.ndarray:
    """Linear light for evenly spaced levels."""
    level = np.linspace(0, 1, 1024)
    if gamma:
        return level**gamma
    if transfer == PQ:
        power = level ** (32 / 2523)
        light = (np.maximum(power - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * power)) ** (8192 / 1305)
        light *= 10_000 / 203  # HDR's reference white is 203 nits
    elif transfer == HLG:
        light = np.where(level < 0.5, level**2 / 3, (np.exp((level - 0.55991) / 0.17883) + 0.28467) / 12)
        light /= 0.265  # and its level is 75%
    else:
        return np.where(level < 0.04045, level / 12.92, ((level + 0.055) / 1.055) ** 2.4)
    return np.where(light < 0.5, light, 1 - 0.25 / np.maximum(light, 0.5))  # highlights roll off


def equivalent(metadata: Metadata, colour: Colour) -> bytes | None:
    """A profile that says what cICP, or PNG's gAMA and cHRM, say. None if that is plain sRGB."""
    chunks = dict(metadata.png_colour)
    if metadata.cicp:
        if is_plain(metadata.cicp):
            return None
        primaries, transfer = metadata.cicp[:2]
        return _profile(colour, PRIMARIES.get(primaries, SRGB), _light(transfer, GAMMAS.get(transfer)))
    if b"sRGB" in chunks:
        return None
    stored = int.from_bytes(chunks.get(b"gAMA", b""))
    gamma = 1e5 / stored if stored and abs(stored - 45455) > 1000 else None
    points = SRGB
    if len(chunks.get(b"cHRM", b"")) == 32:
        found = tuple(value / 1e5 for value in struct.unpack(">8I", chunks[b"cHRM"]))
        area = np.linalg.det([[found[at], found[at + 1], 1] for at in (2, 4, 6)])
        if not np.allclose(found, SRGB, atol=0.002) and max(found) <= 1 and min(found[1], abs(area)) > 0.01:
            points = found
    return _profile(colour, points, _light(13, gamma)) if gamma or points != SRGB else None


def _profile(colour: Colour, chromaticities: tuple[float, ...], light: np.ndarray) -> bytes:
    """A version 2 display profile: a curve, and for RGB a matrix."""

    def fixed(values: np.ndarray) -> bytes:
        return np.rint(values * 65536).astype(">i4").tobytes()

    curve = b"curv" + struct.pack(">4xI", len(light)) + np.rint(light * 65535).astype(">u2").tobytes()
    name = b"From the source's colour tags\0"
    tags = {
        b"desc": b"desc" + struct.pack(">4xI", len(name)) + name + bytes(78),
        b"cprt": b"text\0\0\0\0No copyright\0",
        b"wtpt": b"XYZ \0\0\0\0" + fixed(D50),
    }
    if colour is Colour.GREY:
        tags[b"kTRC"] = curve
    else:
        for letter, column in zip((b"r", b"g", b"b"), _to_xyz(chromaticities).T, strict=True):
            tags |= {letter + b"XYZ": b"XYZ \0\0\0\0" + fixed(column), letter + b"TRC": curve}
    start, table, body = 132 + 12 * len(tags), b"", b""
    for tag, data in tags.items():
        table += struct.pack(">4sII", tag, start + len(body), len(data))
        body += data + bytes(-len(data) % 4)
    kind = b"\x02\x10\0\0mntr" + SPACES[colour] + b"XYZ "
    header = struct.pack(">I4x16s3H6x4s28x12s48x", start + len(body), kind, 2026, 1, 1, b"acsp", fixed(D50))
    return header + struct.pack(">I", len(tags)) + table + body


def to_srgb(pixels: np.ndarray, colour: Colour, profile: bytes | None) -> np.ndarray:
    """Integer pixels through `profile`, or CMYK without one through libvips' own. Grey stays grey."""
    image = vips.from_array(pixels[..., : colour.value], colour)
    if profile:
        image.set_type(vips.pyvips.GValue.blob_type, "icc-profile-data", profile)
    image = image.icc_transform(
        "srgb",
        embedded=True,
        intent="relative",
        black_point_compensation=True,
        depth=8 * pixels.itemsize,
        **({"input_profile": "cmyk"} if colour is Colour.CMYK else {}),
    )
    converted = to_depth(vips.to_array(image), pixels.dtype)
    converted = converted[..., 1:2] if colour is Colour.GREY else converted
    return np.concatenate([converted, pixels[..., colour.value :]], axis=2)


def lab_to_srgb(pixels: np.ndarray, signed: bool) -> np.ndarray:
    """Integer CIELAB under D50, whose a and b are two's complement or centred. Alpha passes through."""
    result = pixels.copy()
    top, half = full_scale(pixels.dtype), 1 << (8 * pixels.itemsize - 1)
    matrix = np.linalg.inv(_to_xyz(SRGB)) * D50
    for source, row in zip(pixels, result, strict=True):
        chroma = ((source[:, 1:3] ^ half if signed else source[:, 1:3]) / half - 1) * 128
        y = (source[:, 0] / top * 100 + 16) / 116
        root = np.stack([y + chroma[:, 0] / 500, y, y - chroma[:, 1] / 200], axis=1)
        light = (np.where(root > 6 / 29, root**3, (root - 4 / 29) * 108 / 841) @ matrix.T).clip(0, 1)
        level = np.where(light < 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)
        row[:, :3] = round_to(level * top, pixels.dtype)
    return result
