"""Generated text, line art and gratings: what scans and buildings are full of, and photographs lack."""

import string
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

OVERSAMPLE = 2
LETTERS = list(string.ascii_lowercase * 3 + string.ascii_uppercase + string.digits + " " * 18 + ".,-()")


def any_colour(rng: Generator) -> tuple[int, ...]:
    kind = rng.random()
    if kind < 0.25:
        return (int(rng.choice([0, 255])),) * 3
    tint = rng.normal(0, 90 if kind < 0.5 else 18, 3)
    return tuple(int(value) for value in (rng.uniform(0, 255) + tint).clip(0, 255))


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


@cache
def _page(number: int) -> np.ndarray:
    """A mask of random words. Setting type is slow, so a few pages are kept and warped."""
    rng, page = np.random.default_rng(number), Image.new("L", (1024, 1024))
    lines = "\n".join("".join(rng.choice(LETTERS, 48)) for _ in range(20))
    ImageDraw.Draw(page).multiline_text(
        (0, 0), lines, 255, _font(48), spacing=10, stroke_width=number % 3 / 2
    )
    return np.asarray(page)


def _warp(mask: np.ndarray, side: int, zoom: float, angle: float, tilt: float, rng: Generator) -> np.ndarray:
    cos, sin = np.cos(angle) / zoom, np.sin(angle) / zoom
    stretch, (x, y) = rng.uniform(0.75, 1.3), rng.uniform(0, len(mask), 2)
    matrix = np.array(
        [[cos * stretch, -sin, x], [sin * stretch, cos, y], [*rng.uniform(0, tilt / side, 2), 1]]
    )
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpPerspective(mask, matrix, (side, side), flags=flags, borderMode=cv2.BORDER_WRAP)


def _text(side: int, scale: int, rng: Generator) -> np.ndarray:
    height = scale * OVERSAMPLE * np.exp(rng.uniform(np.log(6), np.log(28)))
    angle = rng.normal(0, 0.2) if rng.random() < 0.3 else 0
    return _warp(_page(int(rng.integers(6))), side, height / 48, angle, 0, rng)


def _grating(side: int, scale: int, rng: Generator) -> np.ndarray:
    """Stripes or a grid in perspective, with periods on both sides of the input's Nyquist limit."""
    cell = np.zeros((16, 16), np.uint8)
    cell[: rng.integers(2, 10)] = 255
    if rng.random() < 0.4:
        cell[:, : rng.integers(1, 6)] = 255
    period = scale * OVERSAMPLE * np.exp(rng.uniform(np.log(1.5), np.log(12)))
    angle = rng.uniform(0, np.pi) if rng.random() < 0.6 else rng.normal(0, 0.08)
    return _warp(cell, side, period / 16, angle, rng.uniform(0, 0.6), rng)


def _strokes(side: int, scale: int, rng: Generator) -> np.ndarray:
    mask = np.zeros((side, side), np.uint8)
    for _ in range(rng.integers(3, 14)):
        x, y, across, down = (int(value) for value in rng.integers(4, side, 4))
        width, turn, arc = int(rng.integers(1, 5 * scale)), rng.uniform(0, 360), rng.uniform(40, 360)
        cv2.ellipse(mask, (x, y), (across, down // 2), turn, 0, arc, (255,), width, cv2.LINE_AA)
    return mask


def _boxes(side: int, scale: int, rng: Generator) -> np.ndarray:
    """Edges on the input's own pixel grid, as in a screenshot."""
    mask = np.zeros((side // (scale * OVERSAMPLE),) * 2, np.uint8)
    for _ in range(rng.integers(2, 9)):
        left, top, right, bottom = (int(value) for value in rng.integers(0, len(mask), 4))
        cv2.rectangle(
            mask, (left, top), (right, bottom), (int(rng.choice([0, 255, 255])),), int(rng.choice([-1, 1]))
        )
    return cv2.resize(mask, (side, side), interpolation=cv2.INTER_NEAREST)


def drawing(photograph: np.ndarray, scale: int, rng: Generator) -> np.ndarray:
    """A tile of `photograph`'s size, drawn on plain paper or over the photograph."""
    side = max(photograph.shape[:2])
    tile = Image.new("RGB", (side, side), any_colour(rng))
    if rng.random() < 0.5:
        tile.paste(Image.fromarray(photograph))
    for layer in range(rng.integers(1, 4)):
        pattern = (_text, _grating, _strokes, _boxes)[rng.choice(4, p=[0.3, 0.45, 0.15, 0.1])]
        mask = cv2.resize(pattern(side * OVERSAMPLE, scale, rng), (side, side), interpolation=cv2.INTER_AREA)
        if layer:  # later layers keep to one side of a line
            y, x = np.ogrid[:side, :side]
            (across, down), (middle_x, middle_y) = rng.normal(size=2), rng.uniform(0.2, 0.8, 2) * side
            mask *= (x - middle_x) * across > (middle_y - y) * down
        if pattern is not _boxes and rng.random() < 0.5:
            mask = cv2.GaussianBlur(mask, (0, 0), rng.uniform(0.4, 0.8))
        tile.paste(any_colour(rng), mask=Image.fromarray(mask))
    return np.asarray(tile)[: photograph.shape[0], : photograph.shape[1]]


def framed(sharp: np.ndarray, scale: int, rng: Generator) -> np.ndarray:
    """With a thin line, mostly dark, along some edges, as scans and video frames have."""
    result = sharp.copy()
    colour = (0, rng.integers(30), 255, rng.integers(256, size=3))[rng.choice(4, p=(0.5, 0.25, 0.15, 0.1))]
    for turn in rng.permutation(4)[: rng.integers(1, 5)]:
        width = (3 * scale) ** rng.random() ** 2
        edge = np.rot90(result, turn)[: int(width) + 1]
        cover = np.minimum(1, (width if rng.random() < 0.5 else int(width)) - np.arange(len(edge)))
        edge[:] = np.rint(edge + cover[:, None, None] * (colour - edge.astype(np.float32)))
    return result
