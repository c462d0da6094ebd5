"""Settings that users type, checked against the dataclass that holds them."""

import tomllib
import typing
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeVar

from upscale_cli.errors import UsageError

T = TypeVar("T")
_WORDS = {"on": True, "yes": True, "true": True, "off": False, "no": False, "false": False}
_KINDS = {int: "a whole number", float: "a number", bool: "true or false"}


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """["groups=4", "esa=full"] → {"groups": 4, "esa": "full"}"""
    table = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise UsageError(f"'{assignment}' is not of the form KEY=VALUE")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = _WORDS.get(text.lower(), text)
        table[key.replace("-", "_")] = value
    return table


def from_table(kind: type[T], table: Mapping[str, Any], where: str) -> T:
    """Refuses unknown keys and values of the wrong type."""
    hints, values = typing.get_type_hints(kind), {}
    for key, value in table.items():
        if key not in hints:
            raise UsageError(f"{where}: unknown key '{key}'; the keys are {', '.join(hints)}")
        hint = hints[key]
        if typing.get_origin(hint) is Literal:
            value = str(value).lower()
            if value not in typing.get_args(hint):
                raise UsageError(f"{where}: {key} must be one of {', '.join(typing.get_args(hint))}")
        elif type(value) is hint or (hint, type(value)) == (float, int):
            value = hint(value)
        elif hint is int and type(value) is float and value.is_integer():
            value = int(value)
        else:
            raise UsageError(f"{where}: {key} must be {_KINDS[hint]}, not {value!r}")
        values[key] = value
    return kind(**values)
