"""Looking at a result as it streams by: a sheet of crops beside bicubic, or all of it for scoring."""

from dataclasses import replace
from typing import BinaryIO

import numpy as np

from upscale_cli.images.formats import Format
from upscale_cli.images.limits import Size
from upscale_cli.images.picture import Colour, Frame, Metadata, Picture
from upscale_cli.images.pixels.alpha import visible
from upscale_cli.images.pixels.bands import Bands
from upscale_cli.images.write import Output

CROP = 384  # a crop's side in the result's pixels
CROPS = 3
GAP, LABEL = 8, 28


class Crops:
    """A tap that keeps squares of the first frame's result: `side` wide, or else the whole."""

    def __init__(self, target: Size, side: int | None = None) -> None:
        self._target = target
        self.size = (min(side, target[0]), min(side, target[1])) if side else target
        self.frame: Frame | None = None
        self.rows: dict[tuple[int, int], list[np.ndarray]] = {}  # by the crop's left and top

    def __call__(self, frame: Frame, bands: Bands) -> Bands:
        if self.frame is not None:
            yield from bands
            return
        self.frame = frame
        self.rows = {corner: [] for corner in self._most_detailed(frame)}
        (width, height), row = self.size, 0
        for band in bands:
            for (left, top), kept in self.rows.items():
                piece = band[max(0, top - row) : max(0, top + height - row), left : left + width]
                kept.append(visible(replace(frame, pixels=piece.copy())))
            row += len(band)
            yield band

    def pictures(self) -> list[np.ndarray]:
        return [np.concatenate(kept) for kept in self.rows.values()]

    def source_box(self, frame: Frame, left: int, top: int) -> tuple[float, float, float, float]:
        across, down = (side / target for side, target in zip(frame.size, self._target, strict=True))
        return left * across, top * down, (left + self.size[0]) * across, (top + self.size[1]) * down

    def _most_detailed(self, frame: Frame) -> list[tuple[int, int]]:
        def detail(corner: tuple[int, int]) -> float:
            left, top, right, bottom = map(int, self.source_box(frame, *corner))
            grey = visible(replace(frame, pixels=frame.pixels[top : bottom + 1, left : right + 1]))[..., 1]
            steps = (np.abs(np.diff(grey.astype(np.int16), axis=axis)).sum() for axis in (0, 1))
            return float(sum(steps) / grey.size)

        width, height = self.size
        lefts, tops = (
            [*range(0, target - side, max(1, side // 2)), target - side]
            for target, side in zip(self._target, self.size, strict=True)
        )
        chosen: list[tuple[int, int]] = []
        for left, top in sorted(((left, top) for top in tops for left in lefts), key=detail, reverse=True):
            if len(chosen) < CROPS and all(
                abs(left - x) >= width or abs(top - y) >= height for x, y in chosen
            ):
                chosen.append((left, top))
        return chosen


def write_sheet(file: BinaryIO, format: Format, crops: Crops, model: str) -> None:
    """A row for each crop: bicubic on the left, the result on the right."""
    from PIL import Image, ImageDraw, ImageFont

    frame = crops.frame
    assert frame is not None
    width, height = crops.size
    column, row = max(width, 200) + GAP, height + LABEL + GAP
    sheet = Image.new("RGB", (2 * column + GAP, len(crops.rows) * row), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for index, (corner, result) in enumerate(zip(crops.rows, crops.pictures(), strict=True)):
        box = np.array(crops.source_box(frame, *corner))
        left, top = np.maximum(box[:2].astype(int) - 3, 0)  # with the pixels that the filter reaches
        near = frame.pixels[top : int(box[3]) + 4, left : int(box[2]) + 4]
        within = np.minimum(box - (left, top, left, top), near.shape[1::-1] * 2)
        source = Image.fromarray(visible(replace(frame, pixels=near)))
        bicubic = source.resize(crops.size, Image.Resampling.BICUBIC, tuple(within))
        panels = (("bicubic, at {}, {}".format(*corner), bicubic), (model, Image.fromarray(result)))
        for place, (label, panel) in enumerate(panels):
            draw.text((GAP + place * column, index * row + 5), ascii(label)[1:-1], "black", font)
            sheet.paste(panel, (GAP + place * column, index * row + LABEL))

    profile = frame.metadata.icc if frame.colour is Colour.RGB else None
    drawn = Frame(np.asarray(sheet), Colour.RGB, Metadata(icc=profile))
    output = Output(Picture("PNG", [sheet.size], lambda: iter([drawn])), format, [sheet.size])
    output.write(file, ((each, [each.pixels]) for each in output.frames()))
