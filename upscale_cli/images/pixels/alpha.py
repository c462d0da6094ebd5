"""Transparency: what lies under it, and doing without it."""

import numpy as np

from upscale_cli.images.picture import Colour, Frame, full_scale, round_to, to_depth

REACH = 8  # pixels; what lies farther from anything visible barely moves a network's result
DOWN = np.array([[-1], [-1], [-1], [0], [0], [1], [1], [1]])
ACROSS = np.array([[-1], [0], [1], [-1], [1], [-1], [0], [1]])
AT_ONCE = 1 << 16  # pixels whose neighbours are gathered together


def is_opaque(alpha: np.ndarray) -> bool:
    return bool(alpha.min() >= full_scale(alpha.dtype))


def hides_detail(colour: np.ndarray, shown: np.ndarray) -> bool:
    """Whether what is not `shown` is more than a few plain colours, or the visible ones drawn out."""
    step = max(1, shown.size >> 16)
    upper, lower = slice(0, -1, step), slice(1, None, step)
    hidden = ~(shown[upper] | shown[lower])
    hidden = hidden[:, :-1] & hidden[:, 1:]
    # Editors draw the visible colours out in rows and columns, which change in one direction only.
    twist = np.diff(colour[upper].astype(np.float32) - colour[lower], axis=1)
    bends = (abs(twist) > 3 / 255 * full_scale(colour.dtype)).any(axis=2)
    return bool(np.count_nonzero(bends & hidden) > max(16, 0.2 * np.count_nonzero(hidden)))


def spread(colour: np.ndarray, known: np.ndarray, *, wrap: bool = False) -> np.ndarray:
    """A copy of (H, W, C) values, with the `known` ones grown over all the others."""
    colour, known = colour.copy(), known.copy()
    if known.all():
        return colour
    height, width = known.shape
    padded = np.pad(known, 1, mode="wrap" if wrap else "edge")
    near = padded[:-2] | padded[1:-1] | padded[2:]
    ring = np.flatnonzero((near[:, :-2] | near[:, 1:-1] | near[:, 2:]) & ~known)
    flat, known = colour.reshape(height * width, -1), known.ravel()

    def neighbours(places: np.ndarray) -> np.ndarray:
        rows, columns = np.divmod(places, width)
        around = (rows + DOWN, columns + ACROSS)
        return np.ravel_multi_index(around, (height, width), mode="wrap" if wrap else "clip")

    rest = np.zeros(flat.shape[1], flat.dtype)
    for _ in range(REACH):
        if not ring.size:
            break
        beyond = []
        for start in range(0, ring.size, AT_ONCE):
            places = ring[start : start + AT_ONCE]
            around = neighbours(places)
            seen = known[around]
            total = np.where(seen[..., None], flat[around], 0).sum(axis=0, dtype=np.float32)
            flat[places] = round_to(total / seen.sum(axis=0)[:, None], flat.dtype)
            beyond.append(around[~seen])
        known[ring] = True
        rest = round_to(flat[ring].mean(axis=0, dtype=np.float64), flat.dtype)
        candidates = np.concatenate(beyond)
        candidates = np.sort(candidates[~known[candidates]])
        ring = candidates[np.diff(candidates, prepend=-1) > 0]
    np.copyto(flat, rest, where=~known[:, None])
    return colour


def flatten(pixels: np.ndarray, paper: float) -> np.ndarray:
    """(H, W, C + alpha) pixels laid on `paper`, a level from 0 to 1 in every channel."""
    top = np.float32(full_scale(pixels.dtype))
    cover = pixels[..., -1:] / top
    return round_to(pixels[..., :-1] * cover + paper * top * (1 - cover), pixels.dtype)


def visible(frame: Frame) -> np.ndarray:
    """The frame as 8-bit RGB on white. Inks are converted without their profile."""
    pixels = frame.pixels
    if frame.alpha:
        pixels = flatten(pixels, 0 if frame.colour is Colour.CMYK else 1)
    pixels = to_depth(pixels, np.dtype(np.uint8))
    if frame.colour is Colour.CMYK:
        light = 255 - pixels.astype(np.uint16)
        return (light[..., :3] * light[..., 3:] // 255).astype(np.uint8)
    return pixels.repeat(3, axis=2) if frame.colour is Colour.GREY else pixels


def unpremultiply(pixels: np.ndarray) -> np.ndarray:
    cover = pixels[..., -1:] / np.float32(full_scale(pixels.dtype))
    colour = round_to(pixels[..., :-1] / np.where(cover > 0, cover, 1), pixels.dtype)
    return np.concatenate([colour, pixels[..., -1:]], axis=2)


def over(top: np.ndarray, under: np.ndarray) -> np.ndarray:
    """One layer composed over another; both, and the result, have straight alpha."""
    opaque = np.float32(full_scale(top.dtype))
    above = top[..., -1:] / opaque
    below = under[..., -1:] / opaque * (1 - above)
    cover = above + below
    colour = (top[..., :-1] * above + under[..., :-1] * below) / np.where(cover > 0, cover, 1)
    return round_to(np.concatenate([colour, cover * opaque], axis=2), top.dtype)
