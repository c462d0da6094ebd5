"""Just enough of ONNX's wire format to describe a chain of convolutions.

The `onnx` package writes the same bytes, but importing it takes longer than enlarging a picture.
"""

from collections.abc import Sequence

import numpy as np

_ELEMENT_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6, "int64": 7}
Attribute = int | str | Sequence[int]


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


def _attribute(name: str, value: Attribute) -> bytes:
    if isinstance(value, int):
        return _message((1, name), (3, value), (20, 2))
    if isinstance(value, str):
        return _message((1, name), (4, value), (20, 3))
    return _message((1, name), *((8, item) for item in value), (20, 7))


class Graph:
    """From one (N, H, W, channels) input to one output of the same element type."""

    INPUT = "input"

    def __init__(self, dtype: type, channels: int) -> None:
        self._channels = channels
        self._type = _ELEMENT_TYPES[np.dtype(dtype).name]
        self._fields: list[tuple[int, bytes]] = []

    def _constant(self, value: np.ndarray | np.generic) -> str:
        name, kind = f"c{len(self._fields)}", _ELEMENT_TYPES[value.dtype.name]
        self._fields.append(
            (5, _message(*((1, n) for n in value.shape), (2, kind), (8, name), (9, value.tobytes())))
        )
        return name

    def node(self, operator: str, *inputs: str | np.ndarray | np.generic, **attributes: Attribute) -> str:
        """Add an operator and return its output's name. Arrays among its inputs become constants."""
        domain, _, kind = operator.rpartition(".")
        sources = [(1, item if isinstance(item, str) else self._constant(item)) for item in inputs]
        name, settings = f"n{len(self._fields)}", [(5, _attribute(*item)) for item in attributes.items()]
        self._fields.append((1, _message(*sources, (2, name), (4, kind), (7, domain), *settings)))
        return name

    def model(self, output: str) -> bytes:
        sides = [_message((2, side)) for side in "nhw"] + [_message((1, self._channels))]
        shape = _message(*((1, side) for side in sides))
        source = _message((1, self.INPUT), (2, _message((1, _message((1, self._type), (2, shape))))))
        result = _message((1, output), (2, _message((1, _message((1, self._type))))))
        graph = _message(*self._fields, (2, "chain"), (11, source), (12, result))
        operator_sets = [(8, _message((2, 17))), (8, _message((1, "com.microsoft"), (2, 1)))]
        return _message((1, 8), (7, graph), *operator_sets)
