"""The metrics that `eval` can report: PSNR and SSIM always, and the CANS paper's others on request."""

import math
import threading
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from upscale_cli.errors import UsageError, import_extra
from upscale_cli.quality.scores.metrics import PEAK, WINDOW, luma, mse, psnr, shaved, ssim

if TYPE_CHECKING:
    from upscale_cli.quality.scores.perceptual import Perception

Metric = Callable[[np.ndarray, np.ndarray, int], float]  # result, truth, shave

_UQI_ROWS = 32
_ONE_AT_A_TIME = threading.Lock()  # VGG takes about 1.5 kB for each pixel


def choose(requests: Iterable[str]) -> dict[str, Metric]:
    """Metrics by their JSON keys, from comma-separated names."""
    offline: dict[str, Metric] = {"mse": mse, "rmse": rmse, "ms_ssim": ms_ssim, "vif": vif, "uqi": uqi}
    chosen: dict[str, Metric] = {"psnr": psnr, "ssim": ssim}
    for name in (name.strip() for request in requests for name in request.split(",")):
        key = name.lower().replace("-", "_")
        if key == "all":
            chosen |= offline
        elif key in offline:
            chosen[key] = offline[key]
        elif key in ("lpips", "dists"):
            _perception()  # downloads before any work
            chosen[key] = partial(_perceived, key)
        elif key == "qnr":
            raise UsageError(
                "QNR scores pansharpening and needs a panchromatic band, which these pictures lack"
            )
        elif key not in chosen:
            raise UsageError(
                f"unknown metric '{name}': choose from mse, rmse, ms-ssim, vif, uqi, lpips, dists, all"
            )
    if chosen.keys() & {"ms_ssim", "vif", "uqi"}:
        _library()  # a missing extra is named before any work
    return chosen


def rmse(result: np.ndarray, truth: np.ndarray, shave: int) -> float:
    return math.sqrt(mse(result, truth, shave))


def ms_ssim(result: np.ndarray, truth: np.ndarray, shave: int) -> float:
    x, y = _lumas(result, truth, shave, least=16 * WINDOW)  # the window must fit after four halvings
    return float(
        _library().multiscale_structural_similarity_index_measure(x.float(), y.float(), data_range=PEAK)
    )


def vif(result: np.ndarray, truth: np.ndarray, shave: int) -> float:
    x, y = _lumas(result, truth, shave, least=41)
    # VIF reads only variances, which float32 keeps better around zero.
    return float(_library().visual_information_fidelity((x - 128).float(), (y - 128).float()))


def uqi(result: np.ndarray, truth: np.ndarray, shave: int) -> float:
    # In a flat window UQI is 0/0, and torchmetrics returns rounding noise over its epsilon: thousands, at
    # 8-bit levels. The index ignores scale, so values are shrunk until that noise vanishes under the epsilon.
    # That takes float64, whose convolutions unfold the whole input in memory; hence the strips.
    x, y = (plane / (10 * PEAK) for plane in _lumas(result, truth, shave, least=WINDOW))
    height, width = (side - WINDOW + 1 for side in y.shape[2:])
    strips = (np.s_[:, :, top : top + _UQI_ROWS + WINDOW - 1] for top in range(0, height, _UQI_ROWS))
    index = _library().universal_image_quality_index
    return float(sum(index(x[rows], y[rows], reduction="sum") for rows in strips)) / (height * width)


@cache
def _perception() -> "Perception":
    import_extra("torchmetrics", "metrics", "LPIPS or DISTS")
    from upscale_cli.quality.scores.perceptual import Perception

    return Perception()


def _perceived(name: str, result: np.ndarray, truth: np.ndarray, shave: int) -> float:
    import torch

    pair, perception = shaved(result, truth, shave, least=32), _perception()
    with _ONE_AT_A_TIME:
        pictures = (torch.tensor(pixels)[None].permute(0, 3, 1, 2) / PEAK for pixels in pair)
        features = (perception.features(picture, l2=name == "dists") for picture in pictures)
        return float(getattr(perception, name)(*features))


def _lumas(result: np.ndarray, truth: np.ndarray, shave: int, least: int) -> list[Any]:
    """Two float64 tensors, (1,1,H,W), in 8-bit levels."""
    import torch

    return [torch.from_numpy(luma(pixels))[None, None] for pixels in shaved(result, truth, shave, least)]


def _library() -> Any:
    return import_extra("torchmetrics.functional.image", "metrics", "--metrics")
