"""Fixtures for the tests of picture files."""

import io
import struct
import zlib

import numpy as np
import tifffile
from PIL import Image

from upscale_cli.images.formats import default_format, format_named
from upscale_cli.images.read import read
from upscale_cli.images.write import Output, WriteOptions


def noise(height, width, channels, dtype=np.uint8, seed=0):
    values = np.random.default_rng(seed).random((height, width, channels))
    if np.dtype(dtype).kind == "f":
        return (values * 3 - 1).astype(dtype)
    return (values * np.iinfo(dtype).max).astype(dtype)


def ramp(height, width):
    """RGB that is smooth enough for lossy formats."""
    down, across = np.mgrid[:height, :width]
    return np.dstack([down * 255 / height, across * 255 / width, down * 0 + 90]).astype(np.uint8)


def doubled(pixels):
    return pixels.repeat(2, axis=0).repeat(2, axis=1)


def saved(pixels, format, mode=None, **options):
    """A file made by Pillow, of one array or of a list of frames."""
    frames = pixels if isinstance(pixels, list) else [pixels]
    first, *rest = (Image.fromarray(frame[..., 0] if frame.shape[2] == 1 else frame) for frame in frames)
    if rest:
        options |= {"save_all": True, "append_images": rest}
    buffer = io.BytesIO()
    (first.convert(mode) if mode else first).save(buffer, format, **options)
    return buffer.getvalue()


def tiff(pixels, **options):
    options.setdefault("photometric", "rgb" if pixels.shape[2] > 2 else "minisblack")
    if pixels.shape[2] == 2:
        options.setdefault("extrasamples", ["unassalpha"])
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, pixels[..., 0] if pixels.shape[2] == 1 else pixels, metadata=None, **options)
    return buffer.getvalue()


def with_chunk(png, name, body):
    """The PNG with one more chunk after its header."""
    return (
        png[:33] + struct.pack(">I", len(body)) + name + body + zlib.crc32(name + body).to_bytes(4) + png[33:]
    )


def opened(data):
    return Image.open(io.BytesIO(data))


def first_frame(data):
    return next(read(data).frames())


def enlarged(source, extension=None, **options):
    """The file at twice the size by repeating pixels, in uneven bands; and the notes."""
    picture = read(source)
    format = format_named(extension) if extension else default_format(picture.format)
    output = Output(picture, format, [(2 * w, 2 * h) for w, h in picture.sizes], WriteOptions(**options))
    buffer = io.BytesIO()
    output.write(buffer, ((frame, np.array_split(doubled(frame.pixels), 3)) for frame in output.frames()))
    return buffer.getvalue(), " / ".join(output.notes)
