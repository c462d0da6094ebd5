"""OpenCV as a decoder, for the few deep or rare variants that libvips and Pillow refuse or cut to 8 bits."""

import threading

import numpy as np

from upscale_cli.images.picture import Data, Unreadable

_QUIET = threading.Lock()  # OpenCV's level of logging is the host program's, and is only borrowed


def decode(data: Data | bytearray) -> np.ndarray:
    import cv2

    with _QUIET:
        level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        try:
            pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        except cv2.error:
            pixels = None
        finally:
            cv2.utils.logging.setLogLevel(level)
    if pixels is None:
        raise Unreadable("it is damaged, or a variant of its format that cannot be decoded")
    if pixels.ndim == 2 or pixels.shape[2] < 3:
        return np.atleast_3d(pixels)
    return np.take(pixels, [2, 1, 0, 3][: pixels.shape[2]], axis=2)
