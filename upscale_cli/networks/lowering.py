"""From each network's stored tensors to its graph, without torch. Tests hold them to the training forms."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from upscale_cli.networks.graph import Graph, Kernel, Node, concat, enlargement

CONTRAST_GAIN = 4  # differences between neighbours are small, and train faster when amplified
SMALLEST = 12  # a shorter side is unlike any crop that the papers' networks train on, and is padded
PHOTO_ALIGN = 4  # its branch halves the picture twice
ESTIMATOR_WINDOW = 16  # side of the squares that each give the estimator one opinion
ESA_STRIDE = 6  # a stride-2 convolution, then a stride-3 pool
ATTENTION_GROUPS = 8
# Far above the usual 1e-5: statistics come from a sample of the picture, and if that sample is blank, a
# tiny variance must not blow up what it missed.
VARIANCE_FLOOR = 1e-2
ADSCPN_HALO = 24  # in theory its reach is about 150, but trained weights use far less
CANS_WINDOW = 8  # self attention looks no further than its window, so that it tiles

Config = Mapping[str, Any]


class Weights(dict[str, np.ndarray]):
    """Tensors not yet used."""

    def __call__(self, name: str, groups: int = 1) -> Kernel:
        """A layer. Narrow groups become one dense kernel, which runs faster."""
        weight = self.pop(f"{name}.weight")
        weight = weight[..., None, None] if weight.ndim == 2 else weight
        if groups > 1:
            spread = np.einsum(
                "goihw,gj->gojihw", weight.reshape(groups, -1, *weight.shape[1:]), _eye(groups)
            )
            weight = spread.reshape(len(weight), -1, *weight.shape[2:])
        return Kernel(weight, self.pop(f"{name}.bias", np.zeros(len(weight), np.float32)))

    def contrast(self, x: Node, name: str, gain: int = 1) -> Node:
        kernel = self(name)
        weight = gain * CONTRAST_GAIN * (kernel.weight - kernel.weight.mean((2, 3), keepdims=True))
        return x.then("pad", 1, 1, 1, 0).conv(Kernel(weight, kernel.bias), padded=False).then("relu")

    def near_identity(self, x: Node, name: str, stride: int = 1, shift: Node | None = None) -> Node:
        kernel = self(name)
        outputs, inputs, size, _ = kernel.weight.shape
        kernel.weight[..., size // 2, size // 2] += _eye(outputs, inputs)
        return x.conv(kernel, stride, shift=shift).then("relu")


def _eye(rows: int, columns: int | None = None) -> np.ndarray:
    return np.eye(rows, columns, dtype=np.float32)


def _each(channels: int, gain: Any = 1, bias: Any = 0, size: int = 1) -> Kernel:
    """A depthwise kernel: `gain` times the mean of a square, plus `bias`."""
    ones = np.ones(channels, np.float32)
    return Kernel(
        (ones * gain)[:, None, None, None] * np.full((size, size), size**-2, np.float32), ones * bias
    )


def _picture(smallest: int = 1, multiple: int = 1) -> Node:
    return Node("pixels", 3).then("pad", 0, smallest, multiple, multiple - 1)


def _swapped(kernel: Kernel, groups: int) -> Kernel:
    """Outputs (group, member) as (member, group): a channel shuffle, or torch's pixel order to ours."""
    return kernel.rows(np.arange(len(kernel.bias)).reshape(groups, -1).T.ravel())


def _swift(w: Weights, scale: int, config: Config) -> Graph:
    x = w.contrast(_picture(), "head")
    for index in range(config["layers"]):
        x = w.near_identity(x, f"body.{index}")
    return Graph(x.conv(_swapped(w("tail"), 3)), scale, config["layers"] + 2, blind=True)


def _estimator(w: Weights, pixels: Node) -> Node:
    x = w.contrast(pixels.then("pad", 0, ESTIMATOR_WINDOW, ESTIMATOR_WINDOW, 0), "estimator.features.0", 4)
    for index in (1, 2, 4, 5, 6, 8):
        name = f"estimator.features.{index}"
        x = x.conv(w(name), 2).then("relu") if index in (2, 6) else w.near_identity(x, name)
    side = ESTIMATOR_WINDOW // 4
    x = (
        x.conv(_each(x.channels, 1, 0.003, side), side, padded=False)
        .then("log")
        .conv(_each(x.channels, 0.5, 1))
    )
    x, last = (
        x.conv(w("estimator.judge.0")).then("relu").conv(w("estimator.judge.2")).then("relu"),
        w("estimator.judge.4"),
    )
    return x.conv(last.rows(slice(2))).then("mean", also=[x.conv(last.rows(slice(2, 4)))]).then("clip")


def _photo(w: Weights, scale: int, config: Config) -> Graph:
    if not config["branch"]:
        return _swift(w, scale, config)
    picture = _picture(1, PHOTO_ALIGN)
    levels = _estimator(w, picture.inputs[0])

    def told(x: Node, name: str, stride: int = 1) -> Node:
        shift = w.pop(f"{name}.shift")
        return w.near_identity(
            x, name, stride, levels.conv(Kernel(shift[..., None, None], -shift.sum(1) / 2))
        )

    def stage(x: Node, name: str, counts: list[tuple[int, int]]) -> Node:
        (before, after), *inner = counts
        for index in range(before):
            x = told(x, f"{name}.before.{index}")
        if inner:
            low = stage(told(x, f"{name}.down", 2), f"{name}.inner", inner)
            x = told(concat(x, low.then("repeat", 2)), f"{name}.merge")
        for index in range(after):
            x = told(x, f"{name}.after.{index}")
        return x

    layers = config["layers"]
    x = stage(w.contrast(picture, "head"), "body", [(layers // 4, layers - layers // 4), (2, 2), (3, 0)])
    return Graph(x.conv(_swapped(w("tail"), 3)), scale, layers + 28, PHOTO_ALIGN, (levels,), True, True)


def _shuffle_attention(w: Weights, name: str, y: Node) -> Node:
    """The gate, sigmoid(a * y + b), before its sigmoid."""

    def spread(by_mean: np.ndarray, by_norm: np.ndarray) -> np.ndarray:
        return np.tile(np.concatenate([by_mean, by_norm]), ATTENTION_GROUPS).reshape(2, -1).T.ravel()

    mean_weight, norm_weight, *biases = (
        w.pop(f"{name}.{k}_{p}") for p in ("weight", "bias") for k in ("mean", "norm")
    )
    c, mean = y.channels, y.then("mean")
    less_mean = mean.conv(_each(c, -1))
    centred = y + less_mean
    a = (centred * centred).then("mean").conv(_each(c, 1, VARIANCE_FLOOR)).then("rsqrt")
    a = a.conv(_each(c, spread(0 * mean_weight, norm_weight)))
    b = mean.conv(_each(c, spread(mean_weight, 0 * norm_weight), spread(*biases))) + a * less_mean
    return y.conv(_each(c), gain=a, shift=b)


def _feb(w: Weights, name: str, x: Node, config: Config) -> Node:
    groups, act = config["groups"], config["activation"]
    across, y = w(f"{name}.large.0", groups), None
    if config["kernel"] == "parallel":
        y, point = x.conv(w(f"{name}.large.1", groups)), w(f"{name}.large.2", groups)
        across.weight[..., 3:4] += point.weight
        across.bias[:] += point.bias
    y, mix = (y + x.conv(across) if y else x.conv(across)).then(act), w(f"{name}.mix", groups)
    if config["dynamic"]:
        hidden = y.then("mean").conv(w(f"{name}.local.router.0").after(mix)).then("relu")
        shares = hidden.conv(w(f"{name}.local.router.2")).then("softmax")
        sets = shares.channels
        gain = shares.conv(
            Kernel(_eye(sets).repeat(x.channels, 0)[..., None, None], np.zeros(sets * x.channels, np.float32))
        )
        kernels = w(f"{name}.local.kernels", sets * groups)
        weight = kernels.weight.reshape(len(kernels.bias), sets, -1, 3, 3).sum(1)
        y = y.conv(Kernel(weight, kernels.bias).after(mix), gain=gain)
    else:
        y = y.conv(w(f"{name}.local", groups).after(mix))
    return x + y.then(act).conv(_swapped(w(f"{name}.out", groups), groups))


def _adscpn_block(w: Weights, name: str, x: Node, config: Config) -> Node:
    y = x.conv(w(f"{name}.cpb.expand")).then(config["activation"]).conv(w(f"{name}.cpb.contract"))
    y = y.conv(w(f"{name}.cpb.local"))
    processed = x + y * _shuffle_attention(w, f"{name}.cpb.attention", y).then("sigmoid")
    y = _feb(w, f"{name}.feb", processed, config).conv(w(f"{name}.pacg.first")).then("relu")
    y = y.conv(w(f"{name}.pacg.second"))
    total = processed + y
    if config["point_attention"]:
        total += y * y.conv(w(f"{name}.pacg.gate")).then("sigmoid")
    y, full = total.conv(w(f"{name}.fuse")), config["esa"] == "full"
    reduced = y.conv(w(f"{name}.eesa.reduce"))
    coarse = reduced.conv(w(f"{name}.eesa.stride"), 2).then("maxpool", 7, 3, 3)
    for index in range(3 if full else 1):
        coarse = (coarse.then("relu") if index else coarse).conv(w(f"{name}.eesa.coarse.{index}"))
    spread = coarse.then("bilinear", ESA_STRIDE, also=[reduced])
    spread += reduced.conv(w(f"{name}.eesa.skip")) if full else reduced
    return x + y * spread.conv(w(f"{name}.eesa.restore")).then("sigmoid")


def _adscpn_tail(w: Weights, scale: int, c: int) -> Kernel:
    """The upsampler's response to an impulse in each channel, and to none, as in `LinearTail`."""
    x = np.pad(_eye(c + 1, c)[:, None, None], [(0, 0), (2, 2), (2, 2), (0, 0)])
    for index, step in enumerate([*([3] if scale == 3 else [2] * (scale.bit_length() - 1)), 1]):
        kernel, side = _swapped(w(f"tail.layers.{2 * index}"), c if step > 1 else 3), x.shape[1]
        taps = np.tensordot(
            np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), kernel.weight.transpose(1, 2, 3, 0), 1
        )
        x = sum((taps[:, i : i + side, j : j + side, i, j] for i, j in np.ndindex(3, 3)), kernel.bias)
        x = x.reshape(c + 1, side, side, step, -1).swapaxes(2, 3).reshape(c + 1, side * step, side * step, -1)
    x = x.reshape(c + 1, 5, scale, 5, -1).swapaxes(2, 3).reshape(c + 1, 5, 5, -1)
    return Kernel((x[:-1] - x[-1]).transpose(3, 0, 1, 2)[..., ::-1, ::-1], x[-1, 2, 2])


def _adscpn(w: Weights, scale: int, config: Config) -> Graph:
    x = shallow = _picture(SMALLEST).conv(w("head"))
    for index in range(config["blocks"]):
        x = _adscpn_block(w, f"blocks.{index}", x, config)
    output = (shallow + x.conv(w("close"))).conv(_adscpn_tail(w, scale, x.channels))
    graph = Graph(output, scale, ADSCPN_HALO, ESA_STRIDE)
    return replace(
        graph, given=tuple(each for node in graph.convs for each in (node.gain, node.shift) if each)
    )


def _deconvolution(w: Weights, name: str) -> Kernel:
    """One of 2×2 and stride 2, as a 1×1 before a pixel shuffle."""
    kernel = w(name)
    weight = kernel.weight.transpose(2, 3, 1, 0).reshape(-1, len(kernel.weight), 1, 1)
    return Kernel(weight, np.tile(kernel.bias, 4))


def _tcan(w: Weights, name: str, x: Node, attention: str) -> Node:
    c, largest, fuse = x.channels, x.then("maxpool", 2, 2, 0), w(f"{name}.fuse")
    kinds, total = ["spatial", "channel"] if attention == "tcan" else [attention], x
    for index, (kind, weight) in enumerate(zip(kinds, np.split(fuse.weight, len(kinds), 1), strict=True)):
        branch, last = f"{name}.branches.{index}", Kernel(weight, fuse.bias * (index == 0))
        if kind == "spatial":
            y = x + largest.conv(_deconvolution(w, f"{branch}.deconv")).then("shuffle", 2)
            y = y.conv(w(f"{branch}.first")).then("leaky").conv(w(f"{branch}.second"))
            y, last = y.prelu(w.pop(f"{branch}.prelu.weight")), last.after(w(f"{branch}.last"))
        elif kind == "channel":
            mean, around, mix = (
                x.conv(_each(c, size=2), 2, padded=False),
                _each(c, size=3),
                w(f"{branch}.mix"),
            )
            around.weight[..., 1, 1] += 1
            mix = Kernel(np.kron(_eye(4), mix.weight[..., 0, 0])[..., None, None], np.tile(mix.bias, 4))
            y = (largest + mean.conv(around)).conv(mix.after(_deconvolution(w, f"{branch}.deconv")))
            y = x * y.then("leaky").then("sigmoid").then("shuffle", 2)
        else:
            project = w(f"{branch}.project")
            query, *others = (x.conv(project.rows(slice(c * part, c * part + c))) for part in range(3))
            y = query.then("attend", CANS_WINDOW, also=others)
        total += y.conv(last)
    return total


def _cans(w: Weights, scale: int, config: Config) -> Graph:
    attention, blocks = config["attention"], config["blocks"]
    align = CANS_WINDOW if attention == "self" else 2
    picture, paths = _picture(SMALLEST, align), []

    def separable(x: Node, name: str) -> Node:
        if x is picture:
            return x.conv(w(f"{name}.1").after(w(f"{name}.0", 3)))
        return x.conv(w(f"{name}.0")).conv(w(f"{name}.1"))

    if config["shallow"]:
        x, back = separable(picture, "paths.shallow.first").then("leaky"), w("paths.shallow.deconv")
        back = Kernel(back.weight.swapaxes(0, 1)[..., ::-1, ::-1], back.bias)
        paths.append(x.conv(w("paths.shallow.bottleneck")).conv(back).then("leaky"))
    if config["deep"]:
        x = separable(separable(picture, "paths.deep.first").then("leaky"), "paths.deep.second")
        for index in range(blocks):
            x = _tcan(w, f"paths.deep.blocks.{index}", x, attention)
        paths.append(x)
    if config["dense"]:
        earlier = [x := separable(picture, "paths.dense.first")]
        for index in range(blocks):
            earlier.append(_tcan(w, f"paths.dense.blocks.{index}", x, attention))
            gather = w(f"paths.dense.gather.{index}")
            gather.weight[:, -x.channels :, 0, 0] += _eye(x.channels)
            x = concat(*earlier).conv(gather)
        paths.append(x)
    x = concat(*paths).conv(w("join"))
    activated, to_rgb = separable(x, "u_block.0").prelu(w.pop("u_block.1.weight")), w("tail.layers.to_rgb")
    shrink, spread, grow = (w(f"tail.layers.learned.{index}") for index in (0, 1, 3))
    grow = to_rgb.after(grow)
    each_pixel = Kernel(
        np.kron(_eye(scale**2), grow.weight[..., 0, 0])[..., None, None], np.tile(grow.bias, scale**2)
    )
    learned = each_pixel.after(_swapped(spread, grow.weight.shape[1]).after(shrink))
    plain = Kernel(enlargement(scale), learned.bias).after(to_rgb)
    output = concat(x, activated).conv(
        Kernel(np.concatenate([plain.weight, learned.weight], 1), learned.bias)
    )
    return Graph(output, scale, 2 * CANS_WINDOW if attention == "self" else 4 * blocks + 4, align)


_LOWERINGS: dict[str, Callable[[Weights, int, Config], Graph]] = {
    "photo": _photo,
    "swift": _swift,
    "adscpn": _adscpn,
    "cans": _cans,
}


def lower(network: str, scale: int, config: Config, tensors: Mapping[str, np.ndarray]) -> Graph:
    """Raises LookupError or ValueError unless the tensors are exactly those of that network."""
    weights = Weights({name: value.astype(np.float32) for name, value in tensors.items()})
    graph = _LOWERINGS[network](weights, scale, config)
    if weights or graph.convs[0].channels != config["channels"]:
        raise ValueError("tensors are left over, or of another width")
    return graph


def lower_compact(tensors: Mapping[str, np.ndarray]) -> Graph:
    """Real-ESRGAN's SRVGGNetCompact for RGB. Raises LookupError or ValueError for anything else."""
    w = Weights(
        {re.sub(r"^params(_ema)?\.", "", k): value.astype(np.float32) for k, value in tensors.items()}
    )
    x, layers = _picture(), len(w) // 3
    for index in range(0, 2 * layers, 2):
        x = x.conv(w(f"body.{index}")).prelu(w.pop(f"body.{index + 1}.weight"))
    x = x.conv(_swapped(w(f"body.{2 * layers}"), 3))
    graph = Graph(x, math.isqrt(x.channels // 3), layers + 1, base="nearest", centre=0)
    if w or any(node.kernel.weight.shape[1:] != (node.inputs[0].channels, 3, 3) for node in graph.convs):
        raise ValueError("not a Compact model")
    return graph
