"""What a recipe aims at: its losses, and which of a run's checkpoints it keeps."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from upscale_cli.errors import UsageError
from upscale_cli.quality.scores.perceptual import SMALLEST, Perception
from upscale_cli.training.learning.optimizer import mixed_precision
from upscale_cli.training.recipes import Recipe

MARGIN = 16  # output pixels by which a perceptual loss's window wanders, at least; all of VGG's poolings


def pixel_loss(result: Tensor, truth: Tensor, recipe: Recipe, polishing: Tensor) -> Tensor:
    error = result - truth
    if recipe.chroma != 1:
        luma = (0.299 * error[:, 0] + 0.587 * error[:, 1] + 0.114 * error[:, 2])[:, None]
        error = torch.lerp(luma, error, recipe.chroma)
    plain = error.abs().mean() if recipe.loss == "l1" else error.square().mean()
    if not recipe.polish:
        return plain
    # L1 learns faster, but this is closer to what a mean of PSNRs rewards.
    return torch.lerp(plain, (error.square().mean((1, 2, 3)) + 1e-7).sqrt().mean(), polishing)


def grid_loss(error: Tensor, scale: int) -> Tensor:
    """How much the mean error differs between the places within an input pixel."""
    places = F.avg_pool2d(F.pixel_unshuffle(error, scale), 8, ceil_mode=True).unflatten(1, (3, -1))
    return (places - places.mean(2, keepdim=True)).abs().mean()


def blotch_loss(error: Tensor, scale: int) -> Tensor:
    """The error over 2×2 and 4×4 input pixels, and its colour again. Fine texture drowns it otherwise."""
    coarse = F.avg_pool2d(error, 2 * scale, ceil_mode=True)
    sizes = coarse, F.avg_pool2d(coarse, 2, ceil_mode=True)
    return torch.stack(
        [x.abs().mean() + 2 * (x - x.mean(1, keepdim=True)).abs().mean() for x in sizes]
    ).mean()


def _windows(pictures: Tensor, corners: Tensor, side: int) -> Tensor:
    """Off the input's grid: a loss that pools in step with the pixel shuffle draws a mesh."""
    x = pictures.movedim(1, 3)
    rows, columns = (corners[..., None] + torch.arange(side, device=x.device)).unbind(1)
    x = x.gather(1, rows[:, :, None, None].expand(-1, -1, *x.shape[2:]))
    return x.gather(2, columns[:, None, :, None].expand(-1, side, -1, 3)).movedim(3, 1)


class Objective:
    def __init__(self, recipe: Recipe, scale: int, device: torch.device, compiled: bool = False) -> None:
        self.recipe, self.scale, self.device = recipe, scale, device
        self.polishing = torch.zeros((), device=device)
        self.perception = Perception().to(device) if recipe.lpips or recipe.dists else None
        if self.perception and recipe.input_side(scale) * scale < MARGIN + SMALLEST:
            raise UsageError(f"perceptual losses need crops of {MARGIN + SMALLEST} output pixels or more")
        self.pixel_loss, self.perceptual_loss = pixel_loss, self._perceptual_loss
        if compiled:
            self.pixel_loss = torch.compile(pixel_loss, dynamic=False)  # type: ignore[assignment]
            self.perceptual_loss = torch.compile(self._perceptual_loss, dynamic=False)

    def _perceptual_loss(self, result: Tensor, truth: Tensor) -> Tensor:
        """DISTS reads LPIPS's features here, which spares a second pass through VGG."""
        assert self.perception is not None
        ours, theirs = self.perception.features(result), self.perception.features(truth)
        lpips, dists = self.perception.lpips(ours, theirs), self.perception.dists(ours, theirs)
        return (self.recipe.lpips * lpips + self.recipe.dists * dists).mean()

    def loss(self, result: Tensor, truth: Tensor, dice: Tensor) -> Tensor:
        """`dice` are (N, 2) whole numbers, which place the perceptual losses' windows."""
        recipe, whole = self.recipe, result.shape[2]
        side = min(recipe.window, whole - MARGIN)
        window = partial(_windows, corners=dice % (whole - side + 1), side=side)
        loss = self.pixel_loss(result, truth, recipe, self.polishing)
        if recipe.fourier:
            spectrum = torch.fft.rfft2(result - truth, norm="ortho")
            loss = loss + recipe.fourier * (1 - self.polishing) * torch.view_as_real(spectrum).abs().mean()
        if recipe.blotch:
            loss = loss + recipe.blotch * blotch_loss(result - truth, self.scale)
        if recipe.grid:
            loss = loss + recipe.grid * grid_loss(result - truth, self.scale)
        if self.perception:
            with mixed_precision(self.device):
                loss = loss + self.perceptual_loss(window(result), window(truth))
        return loss

    def distance(self, result: Tensor, truth: Tensor) -> float:
        """The perceptual losses alone, with their weights."""
        with mixed_precision(self.device):
            return self._perceptual_loss(result, truth).item()

    def keeps(self, row: Mapping[str, float], log: Sequence[Mapping[str, float]]) -> bool:
        """Whether the checkpoint of `row` replaces that of the earlier rows."""
        if self.perception:
            return all(row["distance"] <= earlier["distance"] for earlier in log)
        return all(row["psnr"] >= earlier["psnr"] for earlier in log)
