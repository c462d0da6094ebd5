"""From enlarged bands to a file."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import pyvips

from upscale_cli.images.formats import Format
from upscale_cli.images.limits import Limits, Size
from upscale_cli.images.picture import Frame, Picture


@dataclass(frozen=True)
class WriteOptions:
    quality: int | None = None
    strip: bool = False
    dpi: float | None = None


class Output:
    def __init__(
        self,
        picture: Picture,
        format: Format,
        sizes: Sequence[Size],
        options: WriteOptions = WriteOptions(),
        limits: Limits = Limits(),
    ) -> None:
        limits.check_output(sizes)
        self.picture, self.format, self.sizes = picture, format, sizes
        self.notes: list[str] = []

    def frames(self) -> Iterator[Frame]:
        return self.picture.frames()

    def write(self, file: BinaryIO, results: Iterable[tuple[Frame, Iterable[np.ndarray]]]) -> None:
        for _, bands in results:
            image = pyvips.Image.new_from_array(np.concatenate(list(bands)))
            file.write(image.write_to_buffer(self.format.suffix))
