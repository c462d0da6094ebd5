"""Just enough of ONNX's wire format to describe a graph.

The `onnx` package writes the same bytes, but importing it takes longer than enlarging a picture.
"""

import struct
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

OPSET = 18
_ELEMENT_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6, "int64": 7, "float16": 10}
Value = str | np.ndarray | np.generic | list[int]  # a name, or a constant


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _message(*fields: tuple[int, int | str | bytes]) -> bytes:
    """Protocol Buffers: pairs of a field's number in onnx.proto and its value."""
    parts = []
    for number, value in fields:
        if isinstance(value, int):
            parts += [_varint(number << 3), _varint(value)]
        else:
            data = value.encode() if isinstance(value, str) else value
            parts += [_varint(number << 3 | 2), _varint(len(data)), data]
    return b"".join(parts)


def _attribute(name: str, value: float | str | Sequence[int]) -> bytes:
    if isinstance(value, float):
        return _message((1, name), (20, 1)) + struct.pack("<Bf", 2 << 3 | 5, value)
    if isinstance(value, int):
        return _message((1, name), (3, value), (20, 2))
    if isinstance(value, str):
        return _message((1, name), (4, value), (20, 3))
    return _message((1, name), *((8, item) for item in value), (20, 7))


def _described(name: str, kind: int, shape: Iterable[int | str] | None) -> bytes:
    sides = _message(*((1, _message((2 if isinstance(side, str) else 1, side))) for side in shape or ()))
    return _message((1, name), (2, _message((1, _message((1, kind), *[(2, sides)] * bool(shape))))))


class Model:
    def __init__(self) -> None:
        self._fields: list[tuple[int, bytes]] = []
        self._domains = {"": OPSET}
        self._types: list[int] = []

    def input(self, name: str, dtype: Any, shape: Iterable[int | str]) -> str:
        """Outputs have the type of the first input."""
        self._types.append(_ELEMENT_TYPES[np.dtype(dtype).name])
        self._fields.append((11, _described(name, self._types[-1], shape)))
        return name

    def _constant(self, value: np.ndarray | np.generic) -> str:
        name, kind = f"c{len(self._fields)}", _ELEMENT_TYPES[value.dtype.name]
        self._fields.append(
            (5, _message(*((1, n) for n in value.shape), (2, kind), (8, name), (9, value.tobytes())))
        )
        return name

    def node(self, operator: str, *inputs: Value, output: str = "", **attributes: Any) -> str:
        """Add an operator and return its output's name."""
        domain, _, kind = operator.rpartition(".")
        self._domains.setdefault(domain, 1)
        values = (np.array(item, np.int64) if isinstance(item, list) else item for item in inputs)
        sources = [(1, item if isinstance(item, str) else self._constant(item)) for item in values]
        name, settings = (
            output or f"n{len(self._fields)}",
            [(5, _attribute(*item)) for item in attributes.items()],
        )
        self._fields.append((1, _message(*sources, (2, name), (4, kind), (7, domain), *settings)))
        return name

    def file(self, outputs: Sequence[str], shape: Sequence[int | str] | None = None, **facts: str) -> bytes:
        results = [(12, _described(name, self._types[0], shape)) for name in outputs]
        sets = [(8, _message((1, domain), (2, version))) for domain, version in self._domains.items()]
        notes = [(14, _message((1, key), (2, value))) for key, value in facts.items()]
        return _message(
            (1, 8), (2, "srup"), (7, _message(*self._fields, (2, "srup"), *results)), *sets, *notes
        )
