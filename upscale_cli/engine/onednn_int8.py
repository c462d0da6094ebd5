"""The int8 form through torch's oneDNN, which with VNNI is a tenth to a quarter faster than ONNX Runtime."""

import numpy as np
import torch
from torch import Tensor

from upscale_cli.engine.allocator import keep_freed_memory
from upscale_cli.networks.chain import Int8Layer


class OneDnnInt8:
    """One layer, on channels-last uint8."""

    def __init__(self, layer: Int8Layer, pad: int) -> None:
        weight, bias, self._scale = (torch.tensor(part) for part in layer)
        self._bias, self._zero = bias * self._scale, torch.zeros(1, dtype=torch.long)
        self._geometry = [1, 1], [pad, pad], [1, 1], 1
        self._weight = torch.ops.onednn.qconv_prepack(weight, self._scale, 1.0, 0, *self._geometry)

    def __call__(self, x: Tensor) -> Tensor:
        layer = self._weight, self._scale, self._zero, self._bias, *self._geometry
        return torch.ops.onednn.qconv_pointwise(x, 1.0, 0, *layer, 1.0, 0, None, "none", [], "")


class OneDnnChain:
    def __init__(self, layers: list[Int8Layer]) -> None:
        keep_freed_memory()
        head, *body, last = layers
        self._hidden = [OneDnnInt8(head, 0), *(OneDnnInt8(layer, 1) for layer in body)]
        self._last = OneDnnInt8(last, 0)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """(N, H + 2, W + 2, copies of the pixels) → (N, H, W, levels)."""
        source = torch.from_numpy(pixels)
        x = source.permute(0, 3, 1, 2)
        for layer in self._hidden:
            x = layer(x)
        padded = torch.nn.functional.pad(x.permute(0, 2, 3, 1), [0, source.shape[3], 1, 1, 1, 1])
        padded[..., x.shape[1] :] = source
        return self._last(padded.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).numpy()
