"""A picture in the colours of a palette, by an ordered dither, which holds still from frame to frame.

The work is done once for each cell of a 64×64×64 cube of colours that the picture uses: its nearest entry,
the entry on its other side, and how often to take that one. A pixel then costs one look-up.
"""

from collections.abc import Callable

import numpy as np

_BAYER = np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]], np.uint8)
_STRIP = 1 << 17
_CELLS = 1 << 18
_CELLS_AT_ONCE = 256  # few enough for BLAS to stay on this thread
_SAMPLE = (3_000, 20_000)  # the fewest and most pixels that a palette is chosen from
_STRENGTH = 0.75
_GREY = 4  # levels between channels, up to which a colour is grey
_MUCH_GREY = 0.1  # of a picture
_GREY_REACH = 24  # levels; a grey entry farther off would show more than a tint does


def dithered(words: np.ndarray, choose: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """(H, W) RGBA numbers, each opaque or 0, as places in a palette; and that palette, as such numbers.

    `choose` makes the palette for a sample. If the sample has a 0, the palette must.
    """
    height, width = words.shape
    rows = max(4, _STRIP // width // 4 * 4)
    cells, used = [], np.zeros(_CELLS, bool)
    for top in range(0, height, rows):
        cells.append(_cells(words[top : top + rows]))
        used[cells[-1]] = True
    count = int(np.clip(words.size // 200, *_SAMPLE))
    # A flat area outweighs the rest of its cell, so it stays flat, and in its own colour.
    sample = words.ravel()[np.random.default_rng(0).integers(words.size, size=4 * count)]
    sample = sample[sample > 0]
    found, places = np.flatnonzero(used), _cells(sample)
    sums = [np.bincount(places, sample >> shift & 255, _CELLS)[found] for shift in (0, 8, 16)]
    counts = np.bincount(places, minlength=_CELLS)[found, None]
    centres = (found[:, None] >> [0, 6, 12] & 63) * 4 + 1.5
    colours = np.where(counts, np.stack(sums, axis=1) / np.maximum(counts, 1), centres).astype(np.float32)

    # One cell in each 4×4×4 speaks for small things of rare colours, which a sample would miss.
    some = np.unique(found & 0o747474, return_index=True)[1]
    rare = np.insert(colours[some].round().astype(np.uint8), 3, 255, axis=1)
    clear = np.zeros(int(not words.all()), "<u4")
    palette = np.unique(choose(np.concatenate([sample[:count], rare.view("<u4")[:, 0], clear])))
    first = int(palette[0] == 0)
    entries = palette[first:].view(np.uint8).reshape(-1, 4)[:, :3].astype(np.float32)
    # A photograph that only passes through grey has too few grey entries to be held to them.
    greys = np.count_nonzero(np.ptp(sample.view(np.uint8).reshape(-1, 4)[:, :3], axis=1) <= 1)
    reach = _GREY_REACH if greys > _MUCH_GREY * len(sample) else 0
    choices = np.zeros((_CELLS, 16), np.uint8)
    for at in range(0, len(found), _CELLS_AT_ONCE):
        choices[found[at : at + _CELLS_AT_ONCE]] = first + _choices(
            colours[at : at + _CELLS_AT_ONCE], entries, reach
        )
    order = np.tile(_BAYER, (rows // 4, -(-width // 4)))[:, :width]
    indices = np.concatenate([choices.take(each << 4 | order[: len(each)]) for each in cells])
    return indices * (words > 0) if first else indices, palette


def _cells(words: np.ndarray) -> np.ndarray:
    return words >> 2 & 0x3F | words >> 4 & 0xFC0 | words >> 6 & 0x3F000


def _choices(colours: np.ndarray, entries: np.ndarray, reach: int) -> np.ndarray:
    """For each colour, the entry at each of the pattern's 16 places. Grey takes grey within `reach`."""

    tinted = np.float32(3 * reach**2) * (np.ptp(entries, axis=1) > _GREY)
    costs = (entries**2).sum(axis=1) + (np.ptp(colours, axis=1) < 2 * _GREY)[:, None] * tinted

    def nearest(points: np.ndarray) -> np.ndarray:
        return (costs - 2 * points @ entries.T).argmin(axis=1)

    first = nearest(colours)
    off = colours - entries[first]
    second = nearest(colours + 2 * off)
    way = entries[second] - entries[first]
    share = _STRENGTH * (off * way).sum(axis=1) / np.maximum((way * way).sum(axis=1), 1)
    return np.where(16 * share[:, None] > np.arange(16) + 0.5, second[:, None], first[:, None])
