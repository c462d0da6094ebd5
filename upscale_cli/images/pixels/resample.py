"""To an exact size: a Lanczos resample of a stream of bands, or repeated pixels."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import numpy as np

from upscale_cli.images.limits import Size
from upscale_cli.images.picture import full_scale, round_to
from upscale_cli.images.pixels.bands import slices

LOBES = 3
BLOCK = 32  # output rows or columns made by one matrix product
SPAN = 256  # and about the most input rows that they may cover
ONE_THREAD = 1 << 18  # multiplications
FAINT = 1 / 16  # dividing by less alpha than this would amplify the filter's ringing

Block = tuple[int, np.ndarray]  # the first input sample, and weights of shape (outputs, inputs)
Kernel = Callable[[np.ndarray], np.ndarray]


def resample(
    bands: Iterable[np.ndarray],
    size: Size,
    target: Size,
    *,
    alpha: bool = False,
    wrap: bool = False,
    bounded: bool = False,
) -> Iterator[np.ndarray]:
    """Bands of a picture of `size`, as bands of the same type at `target`.

    With `alpha`, the last channel weights the others, and does not ring.
    With `wrap`, opposite edges are neighbours.
    With `bounded`, no value passes those that it is made from, so that nothing rings.
    """
    if size == target:
        yield from bands
        return
    kernels = [_lanczos, _triangle] if alpha or bounded else [_lanczos]
    across = [list(_blocks(size[0], target[0], wrap, kernel)) for kernel in kernels]
    sides = _margin(size[0], target[0]) if wrap else 0
    margin = _margin(size[1], target[1]) if wrap else 0
    rows = slices(_wrapped(bands, size[1], margin) if wrap else bands, 1 << 20)
    held: list[np.ndarray] = []
    top = bottom = -margin
    for down in zip(*(_blocks(size[1], target[1], wrap, kernel) for kernel in kernels), strict=True):
        first, last = down[0][0], down[0][0] + down[0][1].shape[1]
        while bottom < last:
            band = next(rows)
            dtype = band.dtype
            held.append(_weighted(band) if alpha else band.astype(np.float32))
            bottom += len(band)
        window = (held[0] if len(held) == 1 else np.concatenate(held))[first - top :]
        held, top = [window], first
        tall = _rows(down[0][1], window, down[1][1] if bounded else None)
        done = _columns(tall, across[0], target[0], sides, across[1] if bounded else None)
        if alpha:
            cover = _columns(_rows(down[1][1], window[..., -1:]), across[1], target[0], sides)
            done = _unweighted(done, cover, full_scale(dtype))
        yield round_to(done, dtype)
    for _ in rows:  # the producer may still have an error to raise
        pass


def nearest(pixels: np.ndarray, target: Size) -> Iterator[np.ndarray]:
    """Bands of the picture at `target`, with no value that it did not have."""
    width, height = target

    def sources(start: int, stop: int, length: int, result: int) -> np.ndarray:
        return (2 * np.arange(start, stop) + 1) * length // (2 * result)

    columns = sources(0, width, pixels.shape[1], width)
    step = max(1, (1 << 18) // width)
    for top in range(0, height, step):
        distinct, rows = np.unique(
            sources(top, min(top + step, height), len(pixels), height), return_inverse=True
        )
        yield pixels[distinct].take(columns, axis=1)[rows]


def _margin(length: int, target: int) -> int:
    return int(LOBES * max(1, length / target)) + 2


def _lanczos(distance: np.ndarray) -> np.ndarray:
    return np.sinc(distance) * np.sinc(distance / LOBES) * (abs(distance) < LOBES)


def _triangle(distance: np.ndarray) -> np.ndarray:
    return np.maximum(0, 1 - abs(distance))


def _blocks(length: int, target: int, wrap: bool, kernel: Kernel) -> Iterator[Block]:
    step = length / target
    stretch = max(1, step)
    count = max(1, min(BLOCK, int(SPAN / stretch)))
    for start in range(0, target, count):
        centres = (np.arange(start, min(start + count, target)) + 0.5) * step - 0.5
        first, last = int(np.ceil(centres[0] - LOBES * stretch)), int(centres[-1] + LOBES * stretch) + 1
        if not wrap:
            first, last = max(first, 0), min(last, length)
        distance = (np.arange(first, last) - centres[:, None]) / stretch
        weights = kernel(distance)
        yield first, (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _product(weights: np.ndarray, samples: np.ndarray, out: np.ndarray, near: np.ndarray | None) -> None:
    """In pieces that BLAS runs on this thread: its own threads would wait for the engine's cores.

    Each result is kept within the samples to which `near` gives any weight.
    """
    step = max(16, ONE_THREAD // weights.size)
    for at in range(0, samples.shape[1], step):
        np.matmul(weights, samples[:, at : at + step], out=out[:, at : at + step])
    if near is not None:
        first, count = (near > 0).argmax(axis=1), np.count_nonzero(near, axis=1)
        taken = samples[first + np.minimum(np.arange(count.max())[:, None], count - 1)]
        np.minimum(np.maximum(out, taken.min(axis=0)), taken.max(axis=0), out=out)


def _rows(weights: np.ndarray, window: np.ndarray, near: np.ndarray | None = None) -> np.ndarray:
    count, span = weights.shape
    tall = np.empty((count, *window.shape[1:]), np.float32)
    _product(weights, np.ascontiguousarray(window[:span]).reshape(span, -1), tall.reshape(count, -1), near)
    return tall


def _columns(
    rows: np.ndarray, blocks: list[Block], width: int, margin: int, near: list[Block] | None = None
) -> np.ndarray:
    height, _, channels = rows.shape
    planes = rows.transpose(0, 2, 1).reshape(height * channels, -1)
    if margin:
        planes = np.pad(planes, ((0, 0), (margin, margin)), mode="wrap")
    result = np.empty((height * channels, width), np.float32)
    left = 0
    for index, (first, weights) in enumerate(blocks):
        count, span = weights.shape
        samples = planes[:, first + margin : first + margin + span].T
        _product(weights, samples, result[:, left : left + count].T, near[index][1] if near else None)
        left += count
    planar = result.reshape(height, channels, width)
    return np.stack([planar[:, channel] for channel in range(channels)], axis=2)


def _wrapped(bands: Iterable[np.ndarray], height: int, margin: int) -> Iterator[np.ndarray]:
    """The rows with `margin` more from the opposite edge at each end.

    The first of them arrives last, so the picture waits in a temporary file.
    """
    import tempfile

    with tempfile.SpooledTemporaryFile(64 << 20) as spool:
        for band in slices(bands, 1 << 20):
            spool.write(band.tobytes())
        row = band[:1]
        for index in chain(range(-margin, 0), range(height + margin)):
            spool.seek(index % height * row.nbytes)
            yield np.frombuffer(spool.read(row.nbytes), row.dtype).reshape(row.shape)


def _weighted(band: np.ndarray) -> np.ndarray:
    """Channels: the colour, the colour times alpha, and alpha from 0 to 1."""
    cover = band[..., -1:] / np.float32(full_scale(band.dtype))
    return np.concatenate([band[..., :-1], band[..., :-1] * cover, cover], axis=2, dtype=np.float32)


def _unweighted(band: np.ndarray, alpha: np.ndarray, opaque: float) -> np.ndarray:
    plain, weighted = np.split(band[..., :-1], 2, axis=2)
    cover = band[..., -1:]
    colour = np.where(cover > FAINT, weighted / np.maximum(cover, FAINT), plain)
    # The weights sum to 1 only within rounding, which a float's alpha would show.
    return np.concatenate([colour, np.where(alpha > 1 - 5e-6, 1, alpha) * opaque], axis=2)
