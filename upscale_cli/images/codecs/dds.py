"""DDS textures. Pillow decodes; Intel's ISPC compressor codes the blocks, a strip at a time."""

import struct
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from upscale_cli.images.codecs import pillow
from upscale_cli.images.limits import Limits, Size
from upscale_cli.images.picture import Data, Encoding, Page, Picture, Texture, Unreadable, grey_as_rgb
from upscale_cli.images.pixels.bands import regroup
from upscale_cli.overlap import overlapped

CUBE_OR_VOLUME = 0x200200
PIXEL_FORMAT, DX10 = slice(76, 108), slice(128, 148)  # parts of the header
ALPHA, FOURCC, INDEXED, RGB, LUMINANCE = 0x1, 0x4, 0x20, 0x40, 0x20000
BY_FOURCC = {b"DXT1": "BC1", b"DXT3": "BC2", b"DXT5": "BC3", b"BC5S": "BC5S"} | {
    code: name for name, codes in (("BC4", b"ATI1 BC4U"), ("BC5", b"ATI2 BC5U")) for code in codes.split()
}
BY_DXGI = {
    first + step: name
    for name, first in (("RGBA", 27), ("BC1", 70), ("BC2", 73), ("BC3", 76), ("BC6H", 94), ("BC7", 97))
    for step in range(3)
}
BY_DXGI |= {79: "BC4", 80: "BC4", 82: "BC5", 83: "BC5", 84: "BC5S"}
STRIP = 1 << 18  # pixels


def read(data: Data, limits: Limits) -> Picture:
    mipmaps, flags, code, shape = struct.unpack_from("<I48xI4s24xI", data, 28)
    extended = bool(flags & FOURCC) and code == b"DX10"
    kind, more, layers = struct.unpack_from("<I4xII", data, 128) if extended else (0, 0, 1)
    if shape & CUBE_OR_VOLUME or more & 4 or layers > 1:
        raise Unreadable("DDS cube maps, volumes and arrays are not supported")
    compression = BY_DXGI.get(kind) if extended else BY_FOURCC.get(code) if flags & FOURCC else None
    if compression == "BC6H":
        raise Unreadable("high dynamic range DDS (BC6H) is not supported")
    picture = pillow.still("DDS", pillow.open_as("DDS", data))
    described = b"" if flags & INDEXED else data[PIXEL_FORMAT] + data[DX10] * extended
    texture = Texture(compression, described, mipmaps > 1)
    return replace(
        picture,
        frames=lambda: (replace(frame, texture=texture) for frame in picture.frames()),
        is_data=compression in ("BC5", "BC5S"),
    )


def encode(pages: Iterator[Page], encoding: Encoding) -> Iterator[bytes]:
    for page in pages:
        texture = page.frame.texture or Texture(None, b"", False)
        if not texture.described:
            masks = (0xFF0000, 0xFF00, 0xFF, 0xFF000000 * page.frame.alpha)
            texture = replace(
                texture, described=struct.pack("<II4x5I", 32, RGB | page.frame.alpha, 32, *masks)
            )
        if texture.compression not in (None, "RGBA") and any(side % 4 for side in page.size):
            encoding.note("Direct3D loads a compressed texture only if its sides are multiples of 4")
        yield _header(texture, page.size)
        bands, size = page.bands, page.size
        while True:
            smaller = max(1, size[0] // 2), max(1, size[1] // 2)
            halves = []
            strips = regroup(bands, 4 * max(1, STRIP // (4 * size[0])))
            for strip, coded in overlapped(partial(_with_code, texture), strips):
                yield coded
                if texture.mipmaps and (len(strip) > 1 or size[1] == 1):
                    halves.append(_halved(strip, smaller[0]))
            if not texture.mipmaps or size == (1, 1):
                break
            bands, size = iter(halves), smaller


def _with_code(texture: Texture, strip: np.ndarray) -> tuple[np.ndarray, bytes]:
    return strip, _coded(strip, texture)


def _header(texture: Texture, size: Size) -> bytes:
    width, height = size
    if blocks := texture.compression not in (None, "RGBA"):
        pitch = -(-width // 4) * -(-height // 4) * (8 if texture.compression in ("BC1", "BC4") else 16)
    else:
        pitch = width * (4 if texture.compression else texture.described[12] // 8)
    flags = 0x1007 | (0x80000 if blocks else 0x8) | 0x20000 * texture.mipmaps
    levels = max(size).bit_length() * texture.mipmaps
    start = struct.pack("<4s5I4xI44x", b"DDS ", 124, flags, height, width, pitch, levels)
    capabilities = struct.pack("<I16x", 0x1000 | 0x400008 * texture.mipmaps)
    return start + texture.described[:32] + capabilities + texture.described[32:]


def _halved(strip: np.ndarray, width: int) -> np.ndarray:
    """Channels are averaged alone, as a GPU would: a texture's alpha is as often data as transparency."""
    import cv2

    even = strip[: max(1, len(strip) // 2 * 2)]
    return np.atleast_3d(cv2.resize(even, (width, max(1, len(strip) // 2)), interpolation=cv2.INTER_AREA))


def _coded(strip: np.ndarray, texture: Texture) -> bytes:
    rgba = np.full((*strip.shape[:2], 4), 255, np.uint8)
    rgba[..., : strip.shape[2] + 2 * (strip.shape[2] < 3)] = grey_as_rgb(strip)
    if texture.compression == "RGBA":
        return rgba.tobytes()
    if texture.compression is None:
        return _masked(rgba, texture.described)
    whole = np.pad(rgba, ((0, -len(rgba) % 4), (0, -rgba.shape[1] % 4), (0, 0)), mode="edge")
    blocks = whole.reshape(len(whole) // 4, 4, -1, 16).swapaxes(1, 2).reshape(-1, 16, 4)
    return _compressed(blocks, texture.compression).tobytes()


def _masked(rgba: np.ndarray, described: bytes) -> bytes:
    flags, bits, *masks = struct.unpack_from("<4xI4x5I", described)
    if flags & LUMINANCE:  # writers disagree on its masks
        masks = [0xFF, 0, 0, 0xFF00]
    words = np.zeros(rgba.shape[:2], "<u4")
    for channel, mask in enumerate(masks):
        lowest = mask & -mask or 1
        words |= ((np.arange(256) * (mask // lowest) + 127) // 255 * lowest).astype("<u4")[rgba[..., channel]]
    return words.view(np.uint8).reshape(-1, 4)[:, : bits // 8].tobytes()


def _compressed(blocks: np.ndarray, compression: str) -> np.ndarray:
    """(N, 16, 4) pixels as (N, 8 or 16) bytes."""
    alpha = blocks[..., 3]
    if compression == "BC1":
        coded = _ispc(blocks, "bc1")
        if (holed := (alpha < 128).any(axis=1)).any():
            coded[holed] = _with_holes(blocks[holed])
    elif compression == "BC2":
        nibbles = (alpha + np.uint16(8)) // 17
        coded = np.hstack(
            [(nibbles[:, ::2] | nibbles[:, 1::2] << 4).astype(np.uint8), _ispc(blocks, "bc3")[:, 8:]]
        )
    elif compression == "BC3":
        coded = _ispc(blocks, "bc3")
    elif compression == "BC7":
        import ispc_texcomp

        # Modes 0 to 3 have no alpha. The others would make opaque into 254.
        solid = ispc_texcomp.BC7EncSettings(
            [False, True, False, False], [2, 2, 2, 1, 2, 2, 2, 2], True, 3, 1, 0, 0, 0, 3
        )
        coded, opaque = np.empty((len(blocks), 16), np.uint8), alpha.min(axis=1) == 255
        for chosen, settings in (
            (opaque, solid),
            (~opaque, ispc_texcomp.BC7EncSettings.from_profile("alpha_fast")),
        ):
            if chosen.any():
                coded[chosen] = _ispc(blocks[chosen], "bc7", settings)
    else:  # each channel of BC4 and BC5 is coded as BC3's alpha is
        channels = range(1 if compression == "BC4" else 2)
        coded = np.hstack([_ispc(blocks[..., [channel] * 4], "bc3")[:, :8] for channel in channels])
        if compression == "BC5S":
            coded[:, [0, 1, 8, 9]] ^= 0x80
    return coded


def _ispc(blocks: np.ndarray, kind: str, *settings: object) -> np.ndarray:
    import ispc_texcomp

    row = (
        blocks.reshape(-1, 4, 16).swapaxes(0, 1).tobytes()
    )  # side by side, which is how it works in parallel
    coded = getattr(ispc_texcomp, f"compress_blocks_{kind}")(
        ispc_texcomp.RGBASurface(row, 4 * len(blocks), 4), *settings
    )
    return (
        np.frombuffer(coded, np.uint8)[: len(blocks) * (8 if kind == "bc1" else 16)]
        .reshape(len(blocks), -1)
        .copy()
    )


def _with_holes(blocks: np.ndarray) -> np.ndarray:
    """BC1's other mode, which ISPC lacks: two colours, their mean, and transparent."""
    ends = np.sort(_ispc(blocks, "bc1")[:, :4].view("<u2"), axis=1)
    colours = (ends[..., None] >> np.array([11, 5, 0]) & [31, 63, 31]) * (255 / np.array([31, 63, 31]))
    colours = np.concatenate([colours, colours.mean(axis=1, keepdims=True)], axis=1)
    nearest = ((blocks[:, :, None, :3] - colours[:, None]) ** 2).sum(axis=3).argmin(axis=2)
    choices = (np.where(blocks[..., 3] < 128, 3, nearest) << 2 * np.arange(16)).sum(axis=1)
    return np.hstack([ends.view(np.uint8), choices.astype("<u4")[:, None].view(np.uint8)])
