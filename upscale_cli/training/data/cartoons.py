"""Generated cartoons: flat fills, inked outlines and lettering, with edges crisper than any photograph's."""

import cv2
import numpy as np
from numpy.random import Generator

from upscale_cli.training.data.drawings import LETTERS, OVERSAMPLE, any_colour

SHIFT = 4  # bits of a coordinate that lie behind the point


def _rounded(corners: np.ndarray, rng: Generator) -> np.ndarray:
    """A closed curve through a polygon, of whose corners some stay sharp."""
    points = corners.repeat(np.where(rng.random(len(corners)) < rng.choice([0, 0.3, 1]), 3, 1), 0)
    for _ in range(4):
        following = np.roll(points, -1, 0)
        points = np.stack([3 * points + following, points + 3 * following], 1).reshape(-1, 2) / 4
    return points


def _tapered(centre: np.ndarray, size: float, width: float, rng: Generator) -> np.ndarray:
    """The outline of a pen stroke, such as a hair or a fold."""
    start, bend, end = centre + size * rng.normal(0, 0.7, (3, 2))
    t = np.linspace(0, 1, 24)[:, None]
    middle = (1 - t) ** 2 * start + t * (1 - t) * (bend + (start + end) / 2) + t**2 * end
    across = np.gradient(middle, axis=0)[:, ::-1] * (1, -1)
    across *= (
        width * np.sin(np.pi * t).clip(0) ** 0.6 / (np.linalg.norm(across, axis=1, keepdims=True) + 1e-6)
    )
    return np.concatenate([middle + across, (middle - across)[::-1]])


def _fixed(points: np.ndarray) -> list[np.ndarray]:
    return [np.rint(points * 2**SHIFT).astype(np.int32)]


def cartoon(photograph: np.ndarray, scale: int, rng: Generator) -> np.ndarray:
    """A tile of `photograph`'s size, partly in its colours."""
    height, width = photograph.shape[:2]
    side, pixel = OVERSAMPLE * max(height, width), OVERSAMPLE * scale
    photograph = cv2.LUT(photograph, (255 * np.linspace(0, 1, 256) ** rng.uniform(0.25, 1)).astype(np.uint8))
    palette = [photograph[rng.integers(height), rng.integers(width)].tolist() for _ in range(4)]
    palette += [list(any_colour(rng)) for _ in range(4)]
    backdrop = cv2.resize(photograph, (int(rng.choice([1, 1, 2, 8])),) * 2, interpolation=cv2.INTER_AREA)
    tile = cv2.resize(backdrop, (side, side), interpolation=cv2.INTER_CUBIC)
    ink, inked = rng.integers(rng.choice([8, 50, 110]), size=3).tolist(), rng.choice([0, 0.7, 1, 1])
    pen = pixel * np.exp(rng.uniform(np.log(0.4), np.log(2.6)))
    for size in np.sort(side * np.exp(rng.uniform(np.log(0.025), np.log(0.45), rng.integers(8, 45))))[::-1]:
        centre, kind, fill = rng.uniform(0, side, 2), rng.random(), palette[rng.integers(len(palette))]
        if kind < 0.3:
            for _ in range(rng.integers(1, 4)):
                stroke = _fixed(_tapered(centre, size, pen * rng.uniform(0.25, 0.8), rng))
                cv2.fillPoly(tile, stroke, ink if inked else fill, cv2.LINE_AA, SHIFT)
        elif kind < 0.37:
            words, tall = "".join(rng.choice(LETTERS, 14)), pixel * np.exp(rng.uniform(np.log(6), np.log(20)))
            face, bold = int(rng.integers(8)), max(1, int(tall * rng.uniform(0.05, 0.16)))
            place = (int(centre[0] - side / 3), int(centre[1]))
            cv2.putText(tile, words, place, face, tall / 24, ink if rng.random() < 0.6 else fill, bold)
        else:
            turns = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(3, 10)))
            spokes = np.stack([np.cos(turns), np.sin(turns)], 1) * rng.uniform(0.3, 1.2, (len(turns), 1))
            outline = _fixed(_rounded(centre + size * spokes, rng))
            shade = np.multiply(fill, rng.choice([1, rng.uniform(0.7, 1.1)])).clip(0, 255).tolist()
            cv2.fillPoly(tile, outline, shade, cv2.LINE_AA, SHIFT)
            if rng.random() < inked:
                thickness = max(1, round(pen * rng.uniform(0.6, 1.2)))
                cv2.polylines(tile, outline, True, ink, thickness, cv2.LINE_AA, SHIFT)
    tile = cv2.resize(tile, (side // OVERSAMPLE,) * 2, interpolation=cv2.INTER_AREA)
    return np.ascontiguousarray(cv2.GaussianBlur(tile, (0, 0), rng.uniform(0.3, 0.6))[:height, :width])
