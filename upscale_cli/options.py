"""What chooses and configures an engine."""

import os
import re
from dataclasses import dataclass
from enum import StrEnum

from upscale_cli.errors import UsageError

DEFAULT_MODEL = "photo"
DEFAULT_SCALE = 4
DEFAULT_MINUTES = 30.0  # of training


class Precision(StrEnum):
    AUTO = "auto"
    FP32 = "fp32"
    FP16 = "fp16"
    BF16 = "bf16"
    INT8 = "int8"


@dataclass(frozen=True)
class EngineOptions:
    model: str = DEFAULT_MODEL  # a name or a path
    device: str = "auto"
    precision: Precision = Precision.AUTO
    tile: int | None = None  # side of a tile in input pixels; None sizes it to the device


@dataclass(frozen=True)
class Treatment:
    """What the engine is to do to one picture."""

    wrap: bool = False
    tta: bool = False
    denoise: float | None = None  # 0 to 1; None estimates it
    sharpen: float | None = None


def usual_scale(scales: tuple[int, ...]) -> int:
    """Which of a model's scales runs when none is asked for."""
    return DEFAULT_SCALE if DEFAULT_SCALE in scales else max(scales)


def check_device(name: str) -> None:
    """The name's form only: whether the device exists, only torch can say."""
    if not re.fullmatch(r"auto|cpu|mps|webgpu|cuda(:[0-9]+)?", name):
        raise UsageError(f"'{name}' is not a device; choose auto, cpu, cuda, cuda:N, mps or webgpu")


def cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threads() -> int:
    """For a network on the CPU. OMP_NUM_THREADS limits them, if it is a number above 0."""
    asked = os.getenv("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(asked) if asked.isdecimal() else 0, cores()) or cores()


def isa_allows(precision: str) -> bool:
    """ONEDNN_MAX_CPU_ISA, torch's way to hold a CPU to older instructions, binds all of our paths."""
    limit = os.getenv("ONEDNN_MAX_CPU_ISA", "").upper()
    return limit not in ("SSE41", "AVX", "AVX2", "AVX512_CORE") and (
        precision == "int8" or "VNNI" not in limit
    )
