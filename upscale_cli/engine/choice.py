"""Which back end runs a model, and in what precision."""

from enum import Enum, auto
from typing import NamedTuple, Protocol

from upscale_cli.errors import UsageError
from upscale_cli.options import Precision

INT8_TOLERANCE = 0.03  # dB that int8 may lose, on held-out pictures, and still be automatic


class Work(Enum):
    USUAL = auto()
    LARGE = auto()  # one picture that repays importing torch, for its bf16
    DEEP = auto()  # of more than 8 bits
    EXACT = auto()  # a tile that overflowed


class Facts(Protocol):
    """Of a model on a device."""

    device: str

    @property
    def has_graph(self) -> bool: ...

    @property
    def int8_loss(self) -> float | None:
        """None unless it has an int8 form that this CPU runs exactly."""

    @property
    def half(self) -> str | None:
        """The 16-bit precision, if any, that is native and agrees with fp32. Asking may import torch."""


class Choice(NamedTuple):
    backend: str  # "onnx" or "torch"
    precision: str


def choose(asked: Precision, work: Work, facts: Facts) -> Choice:
    without_torch = facts.has_graph and facts.device in ("cpu", "webgpu")
    if facts.device == "webgpu" and (asked is Precision.BF16 or not facts.has_graph):
        raise UsageError("webgpu runs srup's networks and Compact models in safetensors, in fp16 or fp32")
    if asked is Precision.INT8 and facts.int8_loss is None:
        raise UsageError("int8 is for weights with an int8 form that this CPU can run")
    if work is Work.EXACT or (work is Work.DEEP and asked in (Precision.AUTO, Precision.INT8)):
        precision = "fp32"
    elif asked is not Precision.AUTO:
        precision = asked.value
    elif facts.int8_loss is not None and facts.int8_loss <= INT8_TOLERANCE:
        precision = "int8"
    elif without_torch and facts.device == "cpu" and work is not Work.LARGE:
        precision = "fp32"
    else:
        precision = facts.half or "fp32"
    in_onnx = without_torch and (facts.device == "webgpu" or precision in ("fp32", "int8"))
    return Choice("onnx" if in_onnx else "torch", precision)
