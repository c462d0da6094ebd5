"""Which device, back end and precision a model gets, on machines that are simulated."""

from types import SimpleNamespace

import pytest
import torch
from samples import lively, scene

from upscale_cli.engine import devices, loader, webgpu
from upscale_cli.engine.choice import Work, choose
from upscale_cli.engine.fused import OneDnnConv, fastest_conv
from upscale_cli.engine.interpolation import Bicubic, Nearest
from upscale_cli.engine.loader import Engine
from upscale_cli.engine.placed import Placed
from upscale_cli.engine.runner import out_of_memory
from upscale_cli.errors import UsageError
from upscale_cli.networks.files import save
from upscale_cli.options import EngineOptions, Precision, cores, threads

OURS = {"device": "cpu", "has_graph": True, "int8_loss": None, "half": "bf16"}


@pytest.mark.parametrize(
    ("asked", "work", "facts", "expected"),
    [
        ("auto", Work.LARGE, {"int8_loss": 0.03}, "onnx int8"),
        ("auto", Work.USUAL, {"int8_loss": 0.04}, "onnx fp32"),
        ("int8", Work.USUAL, {"int8_loss": 0.04}, "onnx int8"),
        ("int8", Work.DEEP, {"int8_loss": 0}, "onnx fp32"),
        ("bf16", Work.USUAL, {}, "torch bf16"),
        ("bf16", Work.EXACT, {}, "onnx fp32"),
        ("auto", Work.USUAL, {}, "onnx fp32"),
        ("auto", Work.LARGE, {}, "torch bf16"),
        ("auto", Work.LARGE, {"half": None}, "onnx fp32"),
        ("auto", Work.USUAL, {"has_graph": False, "half": None}, "torch fp32"),
        ("auto", Work.USUAL, {"device": "cuda:0", "half": "fp16"}, "torch fp16"),
        ("auto", Work.DEEP, {"device": "cuda:0", "half": "fp16"}, "torch fp32"),
        ("fp16", Work.DEEP, {"device": "mps"}, "torch fp16"),
        ("auto", Work.USUAL, {"device": "webgpu", "half": "fp16"}, "onnx fp16"),
    ],
)
def test_the_choice(asked, work, facts, expected):
    assert " ".join(choose(Precision(asked), work, SimpleNamespace(**OURS | facts))) == expected


@pytest.mark.parametrize(("asked", "facts"), [("bf16", {}), ("auto", {"has_graph": False})])
def test_what_webgpu_cannot_run_is_named(asked, facts):
    with pytest.raises(UsageError, match="webgpu runs"):
        choose(Precision(asked), Work.USUAL, SimpleNamespace(**OURS | facts | {"device": "webgpu"}))


@pytest.fixture
def nvidia(monkeypatch):
    monkeypatch.setattr(loader, "_has_nvidia", lambda: True)
    monkeypatch.setattr(webgpu, "is_hardware", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)


def test_a_gpu_that_torch_cannot_use_is_passed_over_with_a_note(nvidia, monkeypatch):
    def ones(*_, device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore words")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(devices.torch, "ones", ones)
    engine = Engine(EngineOptions("swift"))
    assert engine.at(4).device == "cpu"
    assert engine.note.startswith("running on cpu: torch cannot use cuda:0: CUDA error: no kernel image")
    assert "\n" not in engine.note
    with pytest.raises(UsageError, match="cannot use cuda:0"):
        Engine(EngineOptions("swift", "cuda")).at(4)


def test_a_torch_without_cuda_says_what_to_install(nvidia, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    engine = Engine(EngineOptions("swift"))
    assert engine.at(4).device == "cpu"
    assert "pytorch.org" in engine.note
    with pytest.raises(UsageError, match=r"pytorch\.org"):
        Engine(EngineOptions("swift", "cuda")).at(4)


@pytest.mark.parametrize("gpu", ["faster", "slower", "wrong", "broken"])
def test_auto_takes_webgpu_only_if_it_agrees_and_is_faster_and_remembers(gpu, monkeypatch):
    clock, runs = SimpleNamespace(now=0), []

    def runner(placed, work):
        class Timed(Nearest if (placed.device, gpu) == ("webgpu", "wrong") else Bicubic):
            device = placed.device

            def run(self, *arguments):
                runs.append(self.device)
                clock.now += 2 if self.device == "cpu" else 3 if gpu == "slower" else 1
                assert (self.device, gpu) != ("webgpu", "broken")
                super().run(*arguments)

        return Timed(2)

    monkeypatch.setattr("upscale_cli.engine.trials.time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(loader, "_torch_device", lambda *_: "cpu")
    monkeypatch.setattr(webgpu, "is_hardware", lambda: True)
    monkeypatch.setattr(webgpu, "identity", lambda: ("a card",))
    monkeypatch.setattr(Placed, "runner", runner)
    for first in (True, False):
        runs.clear()
        assert Engine(EngineOptions("swift")).at(2).device == ("webgpu" if gpu == "faster" else "cpu")
        assert bool(runs) == first


@pytest.mark.parametrize(
    "words",
    [
        "DefaultCPUAllocator: can't allocate memory: you tried to allocate 8 bytes",
        "DefaultCPUAllocator: not enough memory: you tried to allocate 8 bytes",
        "CUDA out of memory. Tried to allocate 2.00 GiB",
        "GET was unable to find an engine to execute this computation",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "MPS backend out of memory (MPS allocated: 9.00 GB)",
        "Invalid buffer size: 12.00 GB",
        "Failed to allocate memory for requested buffer of size 8",
        "vkAllocateMemory failed with VK_ERROR_OUT_OF_DEVICE_MEMORY",
    ],
)
def test_each_librarys_words_for_no_memory_are_known(words):
    with pytest.raises(MemoryError), out_of_memory():
        raise RuntimeError(words)
    with pytest.raises(RuntimeError), out_of_memory():
        raise RuntimeError("an illegal memory access was encountered")


@pytest.mark.parametrize(
    ("value", "limit"), [("1", 1), ("1,4", 1), ("0", 0), ("auto", 0), ("-2", 0), ("", 0), ("9999", 0)]
)
def test_any_omp_num_threads_is_understood(value, limit, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert threads() == (limit or cores())


def test_the_private_operators_of_torch_that_we_use_are_there():
    assert isinstance(torch.cpu._is_avx512_bf16_supported(), bool)
    assert callable(torch.cudnn_convolution_relu) and callable(torch.cudnn_convolution)
    assert (fastest_conv(torch.empty(0)) is OneDnnConv) == torch.backends.mkldnn.is_available()


@pytest.mark.parametrize("name", ["nearest", "bicubic"])
def test_weights_named_like_a_baseline_still_run(tmp_path, name):
    save(lively("swift", 2, layers=1), path := tmp_path / f"{name}.safetensors", {})
    engine, pixels = Engine(EngineOptions(str(path), "cpu")), scene(9, 9)
    assert engine.card.interpolation is None
    assert (engine.at(2).upscale(pixels) != Engine(EngineOptions(name)).at(2).upscale(pixels)).any()
