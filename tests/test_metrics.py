import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from skimage import color, data
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from torchmetrics.functional.image import dists, lpips

from upscale_cli.errors import SrupError
from upscale_cli.quality.scores import extra_metrics
from upscale_cli.quality.scores.metrics import psnr, ssim


def noisy(pixels, sigma, seed=0):
    return (pixels + np.random.default_rng(seed).normal(0, sigma, pixels.shape)).clip(0, 255).astype(np.uint8)


@given(st.integers(19, 170), st.integers(19, 60), st.integers(0, 4), st.integers(0, 99))
def test_scores_agree_with_scikit_image(height, width, shave, seed):
    truth = data.astronaut()[seed : seed + height, 200 : 200 + width]
    result = noisy(truth, 9, seed)
    x, y = (color.rgb2ycbcr(p)[shave : height - shave, shave : width - shave, 0] for p in (result, truth))
    assert psnr(result, truth, shave) == pytest.approx(peak_signal_noise_ratio(y, x, data_range=255))
    assert ssim(result, truth, shave) == pytest.approx(
        structural_similarity(
            x, y, gaussian_weights=True, sigma=1.5, use_sample_covariance=False, data_range=255
        )
    )


def test_grey_scores_as_its_rgb_copy():
    truth = data.camera()[:64, :64, None]
    result = noisy(truth, 5)
    for metric in (psnr, ssim):
        assert metric(result, truth, 2) == pytest.approx(metric(result.repeat(3, 2), truth.repeat(3, 2), 2))


def test_the_border_is_not_scored():
    truth = data.astronaut()[:40, :40]
    result = np.pad(truth[4:-4, 4:-4], [(4, 4), (4, 4), (0, 0)])
    assert psnr(result, truth, 4) == math.inf
    assert ssim(result, truth, 4) == pytest.approx(1)
    assert psnr(result, truth, 3) < 30


def test_unequal_and_tiny_pictures_are_refused():
    picture = np.zeros((18, 30, 3), np.uint8)
    with pytest.raises(SrupError, match="29x18, but the reference is 30x18"):
        psnr(picture[:, 1:], picture, 0)
    with pytest.raises(SrupError, match="needs 19 pixels"):
        ssim(picture, picture, 4)


def test_extra_metrics_are_perfect_on_a_copy_and_fall_with_noise():
    truth = data.astronaut()[:180, 100:280]
    metrics = extra_metrics.choose(["all"])
    assert list(metrics) == ["psnr", "ssim", "mse", "rmse", "ms_ssim", "vif", "uqi"]
    for name in ("ms_ssim", "vif", "uqi"):
        same, light, heavy = (metrics[name](noisy(truth, sigma), truth, 2) for sigma in (0, 5, 30))
        assert same == pytest.approx(1, abs=2e-3)
        assert same > light > heavy > 0
    black = np.zeros_like(truth)
    assert metrics["rmse"](black + 255, black, 2) == pytest.approx(219)
    assert metrics["mse"](black + 255, black, 2) == pytest.approx(219**2)


def test_uqi_stays_in_range_on_flat_areas():
    flat = np.full((60, 40, 3), 237, np.uint8)
    assert extra_metrics.uqi(flat - 3, flat, 0) == pytest.approx(0, abs=1e-3)


def test_lpips_and_dists_agree_with_torchmetrics(vgg, monkeypatch):
    def vgg16(weights):
        features = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])
        with safe_open(vgg, "pt") as file:
            features.load_state_dict(
                {key: file.get_tensor(f"features.{key}") for key in features.state_dict()}
            )
        return SimpleNamespace(features=features)

    monkeypatch.setattr(lpips, "_get_tv_model_features", lambda name, pretrained: vgg16(None).features)
    monkeypatch.setattr(dists, "vgg16", vgg16)
    truth, chosen = data.astronaut()[80:150, 180:270], extra_metrics.choose(["lpips,dists"])
    result = noisy(truth, 20)
    x, y = (torch.tensor(pixels[2:-2, 2:-2]).permute(2, 0, 1)[None] / 255 for pixels in (result, truth))
    theirs = {
        "lpips": lpips.learned_perceptual_image_patch_similarity(x, y, "vgg", normalize=True),
        "dists": dists.deep_image_structure_and_texture_similarity(x, y),
    }
    for name, score in theirs.items():
        assert chosen[name](result, truth, 2) == pytest.approx(score.item(), rel=1e-3) and score > 0.1
        assert chosen[name](truth, truth, 2) == pytest.approx(0, abs=1e-5)
