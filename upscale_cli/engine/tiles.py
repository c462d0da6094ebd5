"""Tile geometry: integers only."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Span:
    """One tile along one axis, in input pixels."""

    start: int  # what the tile contributes
    stop: int
    read_start: int  # what it is shown; beyond the picture only when that wraps around
    read_stop: int

    @property
    def kept(self) -> slice:
        return slice(self.start - self.read_start, self.stop - self.read_start)


@dataclass(frozen=True)
class Reach:
    """What a model needs of its tiles."""

    halo: int
    align: int = 1
    feather: int = 0  # for a model that cannot tile exactly: how far neighbours overlap, to be blended

    def span(self, start: int, length: int, longest: int, wrap: bool) -> Span:
        """The tile at `start`, when the rest of `length` is cut into even pieces of at most `longest`."""
        left = length - start
        stop = start + math.ceil(left / math.ceil(left / max(longest, 2 * self.feather, 1)))
        stop = min(length, stop + self.feather)
        # Aligned to both of the picture's ends, since a flipped tile starts at the other one.
        read_start = (start - self.halo) // self.align * self.align
        read_stop = length - (length - stop - self.halo) // self.align * self.align
        if wrap:
            return Span(start, stop, read_start, read_stop)
        return Span(start, stop, max(0, read_start), min(length, read_stop))

    def following(self, span: Span, length: int) -> int:
        """Where the next tile starts."""
        return length if span.stop == length else span.stop - self.feather


def tile_shape(height: int, width: int, area: int, tallest: int) -> tuple[int, int]:
    """The most rows and columns of a tile of about `area` pixels, shaped to need little halo."""
    rows = min(height, tallest, max(math.isqrt(area), area // width))
    rows = math.ceil(height / math.ceil(height / max(rows, 1)))
    return rows, max(1, area // rows)


def survey_corners(height: int, width: int, side: int, least: int) -> list[tuple[int, int]]:
    """Patches spread evenly over a picture: `least` to 48 of them, about a sixtieth of its area."""
    count = min(48, max(least, height * width // (60 * side**2)))
    down = max(1, min(count, height // side, round(math.sqrt(count * height / width))))
    across = max(1, min(width // side, round(count / down)))

    def starts(length: int, pieces: int) -> list[int]:
        return [max(0, (2 * i + 1) * length // (2 * pieces) - side // 2) for i in range(pieces)]

    return [(top, left) for top in starts(height, down) for left in starts(width, across)]
