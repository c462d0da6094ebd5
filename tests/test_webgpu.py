"""WebGPU for real: on a GPU, or else on the software one that comes with Debian's chromium."""

from pathlib import Path

import pytest
from samples import levels_apart, lively, scene

from upscale_cli.engine import webgpu
from upscale_cli.engine.loader import Engine
from upscale_cli.options import EngineOptions, Treatment

SWIFTSHADER = Path("/usr/lib/chromium/vk_swiftshader_icd.json")


@pytest.fixture(scope="module", autouse=True)
def adapter():
    pytest.importorskip("onnxruntime_ep_webgpu")
    with pytest.MonkeyPatch.context() as patch:
        if not webgpu.is_hardware():
            if not SWIFTSHADER.exists():
                pytest.skip("needs a GPU, or Debian's chromium")
            patch.setenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
            patch.setenv("VK_ICD_FILENAMES", str(SWIFTSHADER))
            webgpu.onnx_runtime().unregister_execution_provider_library(webgpu.LIBRARY)
            webgpu.adapter.cache_clear()
        yield


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("swift", {"layers": 1, "channels": 8}),
        ("photo", {"layers": 1, "channels": 8}),
        ("adscpn", {"blocks": 1, "channels": 16}),
        ("cans", {"blocks": 1, "channels": 8}),
    ],
)
def test_each_network_gives_the_cpus_picture(name, options):
    network, pixels, told = lively(name, 2, **options), scene(12, 12), Treatment(denoise=0.7, sharpen=0.2)
    on_gpu, on_cpu = (Engine.of(network, EngineOptions(device=each)).at(2) for each in ("webgpu", "cpu"))
    assert on_gpu.device == "webgpu"
    assert levels_apart(on_gpu.upscale(pixels, told), on_cpu.upscale(pixels, told)) <= 1
