"""The folded form of `swift` and `photo` as plain arrays, so that a CPU can run them without torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

NETWORKS = ("swift", "photo")
CONTRAST_GAIN = 4  # differences between neighbours are small, and train faster when amplified
INT8_PREFIX = "int8."
PIXEL_COPIES = 4  # the int8 form is given each pixel this often, which gives their weights two more bits

SCALE_GRAIN = 2**-14  # int8 scales are multiples of this, so that fp32 holds every product exactly
PAIR_LIMIT = 128  # an x86 without VNNI adds two neighbouring inputs' products in 16 bits: 255 * 128 fits


class Layer(NamedTuple):
    weight: np.ndarray  # (outputs, inputs, 3, 3)
    bias: np.ndarray


class Int8Layer(NamedTuple):
    """clip(round((convolution(x) + bias) * scale), 0, 255), from uint8 to uint8. The clip is the ReLU."""

    weight: np.ndarray  # int8
    bias: np.ndarray  # int32
    scale: np.ndarray  # float32, for each output

    @property
    def exact(self) -> bool:
        """Whether fp32 gives the same result in any order of adding and scaling."""
        largest = 256 + np.abs(self.bias * self.scale).max()
        return not (self.scale % SCALE_GRAIN).any() and largest < 2**24 * SCALE_GRAIN

    @property
    def narrow(self) -> bool:
        """Whether no input can saturate it on a CPU without VNNI."""
        even, odd = self.weight[:, ::2].astype(np.int16), self.weight[:, 1::2]
        return even.shape == odd.shape and bool(np.abs(even + odd).max() <= PAIR_LIMIT)


@dataclass(frozen=True)
class Chain:
    """The first layer reads the edge-padded picture, the others pad with zeros, and ReLU lies between.

    In the int8 form, the last layer reads the pixels too, and gives the result's own levels, ordered
    (row, column, colour), with the bilinear enlargement already added.
    """

    layers: list[Layer]
    int8: list[Int8Layer]  # empty unless calibrated

    @classmethod
    def of(cls, tensors: Mapping[str, np.ndarray]) -> Self:
        """From the tensors of a weight file."""

        def layer(name: str) -> Layer:
            return Layer(*(tensors[f"{name}.{part}"].astype(np.float32) for part in Layer._fields))

        head, tail = layer("head"), layer("tail")
        body = [layer(f"body.{i}") for i in range(sum(key.startswith("body.") for key in tensors) // 2)]
        head.weight[:] = CONTRAST_GAIN * (head.weight - head.weight.mean((2, 3), keepdims=True))
        for weight, _ in body:
            weight[..., 1, 1] += np.eye(len(weight))
        count = len(body) + 2 if f"{INT8_PREFIX}0.weight" in tensors else 0
        int8 = [
            Int8Layer(*(tensors[f"{INT8_PREFIX}{i}.{part}"] for part in Int8Layer._fields))
            for i in range(count)
        ]
        return cls([head, *body, tail], int8)


def int8_tensors(layers: list[Int8Layer]) -> dict[str, np.ndarray]:
    return {
        f"{INT8_PREFIX}{i}.{part}": np.ascontiguousarray(value)
        for i, layer in enumerate(layers)
        for part, value in layer._asdict().items()
    }


def in_pixel_order(layer: Layer) -> Layer:
    """The last layer with its outputs as (row, column, colour) instead of torch's (colour, row, column)."""
    order = np.arange(len(layer.bias)).reshape(3, -1).T.ravel()
    return Layer(layer.weight[order], layer.bias[order])


def bilinear_kernel(scale: int) -> np.ndarray:
    """Bilinear enlargement as a convolution, (3 * scale², 3, 3, 3), with its outputs in pixel order."""
    offsets = (np.arange(scale) + 0.5) / scale - 0.5
    taps = np.maximum(0, 1 - np.abs(np.arange(-1, 2) - offsets[:, None]))
    return np.einsum("yi,xj,oc->yxocij", taps, taps, np.eye(3)).reshape(-1, 3, 3, 3).astype(np.float32)
