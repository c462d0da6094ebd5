"""Pictures and networks that tests make for themselves."""

import cv2
import numpy as np
import torch

from upscale_cli.networks.build import build


def scene(height, width, seed=0):
    """Soft colour, hard-edged discs and fine texture: enough like a photograph to be worth enlarging."""
    rng = np.random.default_rng(seed)
    pixels = cv2.resize(rng.uniform(30, 225, (4, 4, 3)), (width, height), interpolation=cv2.INTER_CUBIC)
    pixels = pixels.clip(0, 255).astype(np.uint8)
    for _ in range(2 + height * width // 1500):
        centre = int(rng.integers(width)), int(rng.integers(height))
        cv2.circle(
            pixels, centre, int(rng.integers(3, 24)), rng.integers(0, 256, 3).tolist(), -1, cv2.LINE_AA
        )
    texture = cv2.GaussianBlur(rng.normal(0, 14, (height, width)), (0, 0), 1).reshape(height, width, 1)
    return (pixels + texture).clip(0, 255).astype(np.uint8)


def lively(name, scale, **options):
    """An untrained network with nothing left at zero, so that every layer shows in its result."""
    torch.manual_seed(0)
    network = build(name, scale, options).eval().requires_grad_(False)
    for parameter in network.parameters():
        if not parameter.any():
            parameter.normal_(0, 0.03)
    if hasattr(network, "estimator"):
        network.estimator.judge[-1].bias.fill_(0.4)  # levels beyond 0 to 1 would be clamped
    return network


def by_training_form(network, pixels, levels=None):
    """Of float pixels. `photo`'s levels are rounded, and its response to a flat picture is taken off."""
    x = torch.from_numpy(pixels).permute(2, 0, 1)[None]
    if not hasattr(network, "estimator"):
        return network(x)[0].permute(1, 2, 0).numpy()
    told = torch.tensor([levels]) if levels else network.estimator(x - 0.5).clamp(0, 1).round(decimals=2)
    middle = slice(40 * network.scale, 41 * network.scale)
    flat = network(torch.zeros(1, 3, 80, 80), told)[..., middle, middle].repeat(1, 1, *x.shape[2:])
    return (network(x, told) - flat)[0].permute(1, 2, 0).numpy()


def levels_apart(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(np.float64) - second).max()
