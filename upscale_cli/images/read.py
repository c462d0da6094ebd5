"""From a file to a picture."""

from collections.abc import Iterator
from pathlib import Path

import pyvips

from upscale_cli.errors import SrupError
from upscale_cli.images.limits import Limits
from upscale_cli.images.picture import Colour, Frame, NotAPicture, Picture


def read(source: Path | bytes, limits: Limits = Limits(), *, name: str | None = None) -> Picture:
    name = name or (str(source) if isinstance(source, Path) else "stdin")
    try:
        data = source.read_bytes() if isinstance(source, Path) else source
        image = pyvips.Image.new_from_buffer(data, "", fail_on="error")
    except OSError as error:
        raise SrupError(f"{name}: {error.strerror}") from error
    except pyvips.Error as error:
        raise NotAPicture(f"{name}: not a picture") from error

    def frames() -> Iterator[Frame]:
        pixels = image.numpy().reshape(image.height, image.width, image.bands)
        yield Frame(pixels, Colour.GREY if image.bands < 3 else Colour.RGB)

    lossy = data[:2] == b"\xff\xd8"
    limits.check_input([(image.width, image.height)])
    return Picture("JPEG" if lossy else "PNG", [(image.width, image.height)], frames, lossy, name=name)
