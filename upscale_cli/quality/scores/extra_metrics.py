"""The metrics that `eval` can report: PSNR and SSIM always, and the CANS paper's others on request."""

import contextlib
import math
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from upscale_cli.errors import SrupError, UsageError, import_extra
from upscale_cli.quality.scores.metrics import PEAK, WINDOW, luma, mse, psnr, shaved, ssim

Metric = Callable[[np.ndarray, np.ndarray, int], float]  # result, truth, shave

_UQI_ROWS = 32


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
        elif key == "lpips":
            chosen[key] = _load_lpips()
        elif key == "qnr":
            raise UsageError(
                "QNR scores pansharpening and needs a panchromatic band, which these pictures lack"
            )
        elif key not in chosen:
            raise UsageError(f"unknown metric '{name}': choose from mse, rmse, ms-ssim, vif, uqi, lpips, all")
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


def _load_lpips() -> Metric:
    library = import_extra("torchmetrics.image.lpip", "metrics", "LPIPS")
    try:
        with contextlib.redirect_stdout(sys.stderr):  # torch announces the download among our results
            distance = library.LearnedPerceptualImagePatchSimilarity(net_type="alex", normalize=True)
    except OSError as error:
        raise SrupError(f"cannot download AlexNet, which LPIPS needs: {error}") from error
    one_at_a_time = threading.Lock()  # a torchmetrics object keeps state between calls

    def lpips(result: np.ndarray, truth: np.ndarray, shave: int) -> float:
        import torch

        pair = shaved(result, truth, shave, least=32)
        with one_at_a_time:
            return float(distance(*(torch.tensor(pixels).permute(2, 0, 1)[None] / PEAK for pixels in pair)))

    return lpips


def _lumas(result: np.ndarray, truth: np.ndarray, shave: int, least: int) -> list[Any]:
    """Two float64 tensors, (1,1,H,W), in 8-bit levels."""
    import torch

    return [torch.from_numpy(luma(pixels))[None, None] for pixels in shaved(result, truth, shave, least)]


def _library() -> Any:
    return import_extra("torchmetrics.functional.image", "metrics", "--metrics")
