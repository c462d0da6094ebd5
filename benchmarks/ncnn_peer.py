"""A ×4 model in ncnn on the CPU, as Upscayl runs it, in 200-pixel tiles with fast PNG writing.

As a program: ncnn_peer.py MODEL.param OUT_FOLDER PICTURE...
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import cv2
import ncnn
import numpy as np

SCALE, TILE, HALO = 4, 200, 10


def load(param: Path) -> Callable[[np.ndarray], np.ndarray]:
    net = ncnn.Net()
    net.opt.use_vulkan_compute, net.opt.num_threads = False, os.cpu_count()
    if net.load_param(str(param)) or net.load_model(str(param.with_suffix(".bin"))):
        raise ValueError(f"ncnn cannot load {param}")

    def upscale(pixels: np.ndarray) -> np.ndarray:
        height, width, _ = pixels.shape
        result = np.empty((height * SCALE, width * SCALE, 3), np.uint8)
        for top in range(0, height, TILE):
            for left in range(0, width, TILE):
                above, beside = min(top, HALO), min(left, HALO)
                tile = pixels[top - above : top + TILE + HALO, left - beside : left + TILE + HALO]
                planes = np.ascontiguousarray(tile.transpose(2, 0, 1), np.float32) / 255
                extractor = net.create_extractor()
                extractor.input(net.input_names()[0], ncnn.Mat(planes))
                output = extractor.extract(net.output_names()[0])[1]
                kept = np.asarray(output)[:, above * SCALE :, beside * SCALE :][
                    :, : TILE * SCALE, : TILE * SCALE
                ]
                levels = [cv2.convertScaleAbs(np.maximum(plane, 0), alpha=255) for plane in kept]
                result[top * SCALE : (top + TILE) * SCALE, left * SCALE : (left + TILE) * SCALE] = cv2.merge(
                    levels
                )
        return result

    return upscale


if __name__ == "__main__":
    model, folder, *pictures = map(Path, sys.argv[1:])
    enlarge = load(model)
    for picture in pictures:
        enlarged = enlarge(np.asarray(cv2.imread(str(picture), cv2.IMREAD_COLOR_RGB)))
        if not cv2.imwrite(str(folder / picture.name), cv2.cvtColor(enlarged, cv2.COLOR_RGB2BGR)):
            raise OSError(f"cannot write to {folder}")
