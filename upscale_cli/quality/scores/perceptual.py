"""LPIPS (Zhang et al., 2018) and DISTS (Ding et al., 2020): two distances between VGG16's features."""

from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional as F

from upscale_cli.errors import SrupError, import_extra

REPOSITORY = "timm/vgg16.tv_in1k"
STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))  # the convolutions' numbers in its file
SMALLEST = 16  # pixels a side, which four poolings bring to one
_PURPOSE = "LPIPS or DISTS"


def vgg_file() -> Path:
    hub = import_extra("huggingface_hub", "metrics", _PURPOSE)
    try:
        return Path(hub.hf_hub_download(REPOSITORY, "model.safetensors"))
    except OSError as error:
        raise SrupError(f"cannot download {REPOSITORY} from Hugging Face, which {_PURPOSE} needs") from error


def _published(name: str) -> dict[str, Tensor]:
    """The two papers' weights for each channel, which torchmetrics ships."""
    folder = resources.files(import_extra("torchmetrics", "metrics", _PURPOSE)) / "functional" / "image"
    return torch.load(str(folder / name), "cpu", weights_only=True)


def _l2_pool(x: Tensor) -> Tensor:
    taps = x.new_tensor([0.25, 0.5, 0.25])
    kernel = taps.outer(taps).expand(x.shape[1], 1, 3, 3)
    return (F.conv2d(x.square(), kernel, stride=2, padding=1, groups=x.shape[1]) + 1e-12).sqrt()


class Perception(nn.Module):
    """Pictures are RGB 0-1, (N, 3, H, W). Distances are (N,), and 0 between equal pictures."""

    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.ModuleList()
        with safe_open(vgg_file(), "pt") as file:
            for numbers in STAGES:
                self.stages.append(stage := nn.Sequential())
                for number in numbers:
                    state = {key: file.get_tensor(f"features.{number}.{key}") for key in ("weight", "bias")}
                    layer = nn.Conv2d(state["weight"].shape[1], len(state["bias"]), 3, padding=1)
                    layer.load_state_dict(state)
                    stage.extend([layer, nn.ReLU(inplace=True)])
        lpips, dists = _published("lpips_models/vgg.pth"), _published("dists_models/weights.pt")
        self.importance = nn.ParameterList(lpips[key].flatten() for key in sorted(lpips))
        both = torch.cat([dists["alpha"], dists["beta"]]).flatten(1)
        self.shares = nn.ParameterList((both / both.sum()).split([3, *map(len, self.importance)], 1))
        self.mean = nn.Parameter(torch.tensor([0.485, 0.456, 0.406])[:, None, None])
        self.spread = nn.Parameter(torch.tensor([0.229, 0.224, 0.225])[:, None, None])
        self.requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def features(self, picture: Tensor, l2: bool = False) -> list[Tensor]:
        """The picture, then each stage's result. DISTS pools by `l2`, and LPIPS by the maximum."""
        maps, x = [picture], (picture - self.mean) / self.spread
        for index, stage in enumerate(self.stages):
            maps.append(x := stage(x if index == 0 else _l2_pool(x) if l2 else F.max_pool2d(x, 2)))
        return maps

    def lpips(self, ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> Tensor:
        def direction(x: Tensor) -> Tensor:
            x = x.float().movedim(1, 3)
            return x * (x.square().sum(3, keepdim=True) + 1e-8).rsqrt()

        stages = zip(ours[1:], theirs[1:], self.importance, strict=True)
        return torch.stack(
            [((direction(x) - direction(y)).square() * weight).sum(3).mean((1, 2)) for x, y, weight in stages]
        ).sum(0)

    def dists(self, ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> Tensor:
        def alike(x: Tensor, y: Tensor, shares: Tensor) -> Tensor:
            x, y = x.float(), y.float()
            a, b = x.mean((2, 3), keepdim=True), y.mean((2, 3), keepdim=True)
            texture = ((2 * a * b + 1e-6) / (a.square() + b.square() + 1e-6)).flatten(1)
            x, y = x - a, y - b
            structure = (2 * (x * y).mean((2, 3)) + 1e-6) / ((x.square() + y.square()).mean((2, 3)) + 1e-6)
            return (texture * shares[0] + structure * shares[1]).sum(1)

        return 1 - torch.stack([alike(*stage) for stage in zip(ours, theirs, self.shares, strict=True)]).sum(
            0
        )
