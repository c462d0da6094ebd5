"""PSNR against a cost, as inline SVG."""

import math
from collections.abc import Sequence
from html import escape

from upscale_cli.quality.reports.columns import COLUMNS, Row

_WIDTH, _HEIGHT = 400, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 384, 14, 254
_LINE, _LETTER = 12, 6.5  # the room that a label takes


def scatter(rows: Sequence[Row], key: str, title: str, longest_label: int = 24) -> str:
    """A point for each row that has the cost `key`; hollow if published. Empty if there is none."""
    rows = sorted(
        (row for row in rows if row.get(key) is not None and math.isfinite(row["psnr"])),
        key=lambda r: -r["psnr"],
    )
    if not rows:
        return ""
    costs = [row[key] / COLUMNS[key].unit for row in rows]
    across, up = _ticks(0, max(costs) or 1), _ticks(rows[-1]["psnr"] - 0.1, rows[0]["psnr"] + 0.1)

    def x_of(cost: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * cost / across[-1], 1)

    def y_of(psnr: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (psnr - up[0]) / (up[-1] - up[0]), 1)

    parts = [_text((_LEFT + _RIGHT) / 2, _HEIGHT - 8, title, "middle")]
    parts.append(f'<g transform="rotate(-90)">{_text(-(_TOP + _BOTTOM) / 2, 12, "PSNR, dB", "middle")}</g>')
    for tick in across:
        parts += [
            f'<path d="M{x_of(tick)} {_TOP}V{_BOTTOM}"/>',
            _text(x_of(tick), _BOTTOM + 16, f"{tick:g}", "middle"),
        ]
    for tick in up:
        parts += [
            f'<path d="M{_LEFT} {y_of(tick)}H{_RIGHT}"/>',
            _text(_LEFT - 6, y_of(tick) + 4, f"{tick:g}", "end"),
        ]

    points = [(x_of(cost), y_of(row["psnr"])) for row, cost in zip(rows, costs, strict=True)]
    occupied = [(x - 4, x + 4, y + 4) for x, y in points]  # left, right, baseline
    for row, (x, y) in zip(rows, points, strict=True):
        name = row["model"]
        label = name if len(name) <= longest_label else f"…{name[1 - longest_label :]}"
        length = len(label) * _LETTER
        leftward = x + 8 + length > _WIDTH
        left, baseline = x - 8 - length if leftward else x + 8, y + 4
        for start, end, taken in sorted(occupied, key=lambda placed: placed[2]):
            if start < left + length and left < end and abs(baseline - taken) < _LINE:
                baseline = taken + _LINE
        occupied.append((left, left + length, baseline))
        anchor = x - 8 if leftward else x + 8
        kind = "published" if row.get("published") else "measured"
        parts += [
            f'<line x1="{x}" y1="{y}" x2="{anchor}" y2="{baseline - 4}"/>',
            f'<circle class="{kind}" cx="{x}" cy="{y}" r="4"><title>{escape(name)}, {kind}</title></circle>',
            _text(anchor, baseline, label, "end" if leftward else "start"),
        ]
    opening = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="PSNR against {title}">'
    return "".join([opening, *parts, "</svg>"])


def _ticks(low: float, high: float) -> list[float]:
    """At most seven round values that enclose the range."""
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if (high - low) / (power * factor) <= 5)
    return [step * index for index in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
