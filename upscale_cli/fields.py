"""Settings that users type, checked against the dataclass that holds them."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any, TypeVar

from upscale_cli.errors import UsageError

T = TypeVar("T")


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
            value = text
        table[key.replace("-", "_")] = value
    return table


def from_table(kind: type[T], table: Mapping[str, Any], where: str) -> T:
    """Refuses unknown keys, and values of the wrong type or out of range."""
    from pydantic import TypeAdapter, ValidationError

    keys = [field.name for field in fields(kind)]  # type: ignore[arg-type]
    if unknown := [key for key in table if key not in keys]:
        raise UsageError(f"{where}: unknown key '{unknown[0]}'; the keys are {', '.join(keys)}")
    try:
        return TypeAdapter(kind).validate_python(
            {k: v.lower() if isinstance(v, str) else v for k, v in table.items()}
        )
    except ValidationError as error:
        first = error.errors()[0]
        rule = first["msg"].removeprefix("Input ").partition(", unable")[0].partition(", got")[0]
        raise UsageError(f"{where}: {first['loc'][0]} {rule}, not {first['input']!r}") from None
