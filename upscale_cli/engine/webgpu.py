"""Any vendor's GPU, through ONNX Runtime's WebGPU plug-in: Direct3D 12, Vulkan or Metal."""

import platform
from functools import cache
from typing import Any

from upscale_cli.engine.host import onnx_runtime
from upscale_cli.errors import UsageError

LIBRARY = "srup-webgpu"


@cache
def adapter() -> Any:
    """None without the plug-in or a GPU. Of several, the plug-in takes the fastest by itself."""
    try:
        import onnxruntime_ep_webgpu as plugin
    except ImportError:
        return None

    def found() -> Any:
        return next(
            (each for each in onnx_runtime().get_ep_devices() if each.ep_name == plugin.get_ep_name()), None
        )

    try:
        if not found():
            onnx_runtime().register_execution_provider_library(LIBRARY, plugin.get_library_path())
    except Exception:  # a library that this system or this ONNX Runtime cannot load
        return None
    return found()


def required() -> Any:
    if not adapter():
        raise UsageError("there is no webgpu device: it needs a GPU, and the package onnxruntime-ep-webgpu")
    return adapter()


def is_hardware() -> bool:
    return bool(adapter()) and adapter().device.type == onnx_runtime().OrtHardwareDeviceType.GPU


def identity() -> tuple:
    """Changes when a verdict on this GPU may."""
    device = adapter().device
    return (
        platform.node(),
        device.vendor_id,
        device.device_id,
        onnx_runtime().__version__,
        adapter().ep_metadata.get("version"),
    )
