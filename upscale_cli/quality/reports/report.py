"""`eval`'s results as one HTML page that loads nothing else: tables, charts and crops side by side."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from string import Template

import cv2
import numpy as np

from upscale_cli.quality.evaluation import Trial
from upscale_cli.quality.reports.chart import scatter
from upscale_cli.quality.reports.columns import Row, tabulate
from upscale_cli.quality.sets.layouts import Pair

_SHOWN = 5  # pictures of each data set
_CROP = 72  # output pixels; a multiple of every usual scale
_AXES = {"params": "K params", "macs": "GMACs, 1280×720 input", "seconds": "ms a picture"}


@dataclass
class Section:
    """One data set at one scale."""

    dataset: str
    scale: int
    pairs: Sequence[Pair]
    rows: list[Row] = field(default_factory=list)
    crops: dict[Path, list[str]] = field(default_factory=dict)  # each picture's <figure> elements

    def __post_init__(self) -> None:
        spread = np.linspace(0, len(self.pairs) - 1, _SHOWN).round().astype(int)
        self.crops = {self.pairs[index].truth: [] for index in spread}

    @property
    def title(self) -> str:
        return f"{self.dataset} ×{self.scale}"

    def add_crop(self, trial: Trial, psnr: float) -> None:
        sample = trial.sample
        if (figures := self.crops.get(sample.path)) is None:
            return
        scale = self.scale
        blocky = sample.small.repeat(scale, 0).repeat(scale, 1)
        place = _most_lost(blocky, sample.truth, scale)
        if not figures:
            figures += [_figure(sample.truth[place], "Original"), _figure(blocky[place], "Input")]
        figures.append(_figure(trial.result[place], f"{trial.model}: {psnr:.2f} dB"))


def page(sections: Sequence[Section]) -> bytes:
    template = Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"))
    return template.substitute(sections="\n".join(map(_section, sections))).encode(errors="backslashreplace")


def _section(section: Section) -> str:
    charts = "".join(scatter(section.rows, key, title) for key, title in _AXES.items())
    crops = "".join(
        f'<h3>{escape(path.name)}</h3><div class="row">{"".join(figures)}</div>'
        for path, figures in section.crops.items()
    )
    return (
        f"<section><h2>{escape(section.title)}</h2>"
        f'{_table(section.rows)}<div class="row">{charts}</div>{crops}</section>'
    )


def _table(rows: Sequence[Row]) -> str:
    columns, cells = tabulate(rows)

    def line(tag: str, texts: Sequence[str]) -> str:
        kinds = ("text" if column.decimals is None else "number" for column in columns)
        joined = "".join(
            f'<{tag} class="{k}">{escape(text)}</{tag}>' for k, text in zip(kinds, texts, strict=True)
        )
        return f"<tr>{joined}</tr>"

    head, body = line("th", [column.title for column in columns]), "".join(line("td", row) for row in cells)
    return f'<div class="wide"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>'


def _most_lost(blocky: np.ndarray, truth: np.ndarray, scale: int) -> tuple[slice, slice]:
    """The crop where shrinking lost the most. No model has a say in it."""
    height, width = (min(_CROP, side) for side in truth.shape[:2])
    lost = cv2.boxFilter(
        cv2.absdiff(blocky[..., 1], truth[..., 1]), cv2.CV_32F, (width, height), anchor=(0, 0)
    )
    starts = lost[: len(truth) - height + 1 : scale, : truth.shape[1] - width + 1 : scale]
    top, left = (int(index) * scale for index in np.unravel_index(starts.argmax(), starts.shape))
    return slice(top, top + height), slice(left, left + width)


def _figure(pixels: np.ndarray, caption: str) -> str:
    png = base64.b64encode(cv2.imencode(".png", pixels[..., ::-1])[1].tobytes()).decode()
    image = f'<img alt="{escape(caption)}" src="data:image/png;base64,{png}">'
    return f"<figure>{image}<figcaption>{escape(caption)}</figcaption></figure>"
