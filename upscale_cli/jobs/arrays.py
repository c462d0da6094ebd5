"""Pictures that are in memory already: NumPy arrays and PIL images."""

from dataclasses import replace

import numpy as np
from PIL import Image, ImageOps

from upscale_cli.errors import SrupError, UsageError
from upscale_cli.images.metadata import edits, exif
from upscale_cli.images.picture import Colour, Frame, Metadata, colour_of
from upscale_cli.images.pixels.bands import gather
from upscale_cli.jobs.job import Progress, counted
from upscale_cli.jobs.lane import Lane
from upscale_cli.jobs.planes import Enlarger
from upscale_cli.jobs.request import Request


def enlarge_array(
    array: np.ndarray, request: Request, lane: Lane, progress: Progress | None, colour: Colour | None = None
) -> np.ndarray:
    pixels = np.asarray(array[..., None] if array.ndim == 2 else array)
    if pixels.ndim != 3 or not pixels.size or pixels.shape[2] > 4:
        raise UsageError(f"an array must be (H, W) or (H, W, 1 to 4 channels), not {array.shape}")
    if pixels.dtype not in (np.uint8, np.uint16, np.float32):
        raise UsageError(f"an array must be uint8, uint16 or float32, not {array.dtype}")
    frame, enlarger = Frame(pixels, colour or colour_of(pixels)), Enlarger(lane, request)
    route = enlarger.route(frame.size)
    request.limits.check_input([frame.size])
    request.limits.check_output([route.target])
    result = gather(counted(enlarger(frame, route), progress, 0, route.target[1]), route.target[1])
    result = result.copy() if np.may_share_memory(result, array) else result
    return result[..., 0] if array.ndim == 2 else result


def enlarge_image(given: Image.Image, request: Request, lane: Lane, progress: Progress | None) -> Image.Image:
    if given.mode in ("I", "LAB"):
        raise UsageError(f"cannot enlarge a PIL image of mode {given.mode}; convert it, or use upscale_file")
    request.limits.check_input([given.size])
    try:
        given.load()
        metadata, image = _metadata(given), ImageOps.exif_transpose(given)
    except MemoryError:
        raise
    except Exception as error:  # Pillow does not list what its decoders raise
        raise SrupError(f"the PIL image cannot be read: {error}") from error
    if image.mode.startswith("I;16"):
        pixels = np.asarray(image).astype(np.uint16)
    else:
        if image.mode not in ("F", "CMYK"):
            base = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
            image = image.convert(base + "A" * image.has_transparency_data)
        pixels = np.asarray(image)
    if image.mode == "CMYK":
        inks = enlarge_array(pixels, request, lane, progress, Colour.CMYK)
        result = Image.frombytes("CMYK", inks.shape[1::-1], inks.tobytes())
    else:
        result = Image.fromarray(enlarge_array(pixels, request, lane, progress))
    metadata = edits.stripped(metadata) if request.writing.strip else metadata
    dpi = request.writing_for(changed=result.size != image.size).dpi
    metadata = edits.resized(metadata, image.size, result.size, dpi)
    block = metadata.exif and exif.PREFIX + metadata.exif
    found = {"icc_profile": metadata.icc, "exif": block, "xmp": metadata.xmp, "dpi": metadata.density}
    result.info = {key: value for key, value in found.items() if value}
    return result


def _metadata(image: Image.Image) -> Metadata:
    """As it is to be once the image is upright."""
    info = image.info
    across, down = map(float, info.get("dpi") or (0, 0))
    packet = info["xmp"].encode() if isinstance(info.get("xmp"), str) else info.get("xmp")
    metadata = Metadata(
        info.get("icc_profile"), xmp=packet, density=(across, down) if across > 0 < down else None
    )
    metadata = exif.attach(metadata, info.get("exif"), [])
    return edits.turned(replace(metadata, orientation=int(image.getexif().get(0x112, 1))))
