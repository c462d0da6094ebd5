"""A picture of a run's loss and PSNR."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

WIDTH, HEIGHT = 1000, 640  # of each panel
LEFT, RIGHT, TOP, BOTTOM = 130, 960, 70, 560
PANELS = {"loss": "Training loss", "psnr": "PSNR on held-out pictures, dB"}


def draw_curves(log: Sequence[Mapping[str, float]]) -> Image.Image:
    sheet = Image.new("RGB", (WIDTH * len(PANELS), HEIGHT), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(24)
    # The row of step 0 has no loss, and its PSNR would flatten the rest.
    rows = log[1:] or log
    steps = [row["step"] for row in rows]
    for panel, (key, title) in enumerate(PANELS.items()):
        left, right, values = LEFT + panel * WIDTH, RIGHT + panel * WIDTH, [row.get(key, 0) for row in rows]
        low, high, last = min(values), max(values) + 1e-9, max(*steps, 1)
        pen.text((left, TOP - 45), f"{title}, by step", "black", font)
        for share in np.linspace(0, 1, 5):
            x, y = left + share * (right - left), BOTTOM + share * (TOP - BOTTOM)
            pen.line([(left, y), (right, y)], "#ddd", 2)
            pen.text((left - 12, y), f"{low + share * (high - low):.4g}", "#555", font, "rm")
            pen.text((x, BOTTOM + 20), f"{share * last:.0f}", "#555", font, "mt")
        xs, ys = np.interp(steps, [0, last], [left, right]), np.interp(values, [low, high], [BOTTOM, TOP])
        points = list(zip(xs.tolist(), ys.tolist(), strict=True))
        pen.line(points, "#1f6fb2", 4, "curve")
        pen.circle(points[-1], 6, "#1f6fb2")
    return sheet.reduce(2)
