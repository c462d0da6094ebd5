"""Settings as people give them, on the command line or to the API, and the request that they make."""

import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import cache
from numbers import Integral, Real
from typing import Any, Literal, TypedDict, get_args, get_type_hints

from upscale_cli.errors import UsageError
from upscale_cli.jobs.kinds import format_named
from upscale_cli.jobs.request import Request
from upscale_cli.video.formats import codec_named

NUMBER = r"(\d{1,12}(?:\.\d{0,9})?|\.\d{1,9})"
BYTES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
MILLIMETRES = {"mm": Fraction(1), "cm": Fraction(10), "in": Fraction("25.4")}
A_SERIES = (1189, 841, 594, 420, 297, 210, 148, 105, 74, 52, 37, 26)  # A0's long side, then each short one
NUMBERS: dict[Any, Any] = {int: Integral, float: Real}
PAPERS = {
    **{f"a{n}": f"{A_SERIES[n + 1]}x{A_SERIES[n]}mm" for n in range(11)},
    **{"letter": "8.5x11in", "legal": "8.5x14in", "tabloid": "11x17in"},
}


class Settings(TypedDict, total=False):
    """The API's keywords. Each means what the option of its name does."""

    width: int | None
    height: int | None
    short_side: int | None
    long_side: int | None
    paper: str | None
    dpi: float | None
    only_enlarge: bool
    denoise: float | Literal["auto"] | None
    sharpen: float | Literal["auto"] | None
    wrap: bool
    tta: bool
    raw_channels: bool
    key: str | None
    grey: bool
    format: str | None
    quality: int | None
    max_size: int | str | None
    codec: str | None
    strip: bool


def level(name: str, given: float | str) -> float | None:
    if isinstance(given, str) and given.strip().lower() == "auto":
        return None
    try:
        if 0 <= float(given) <= 1:
            return abs(float(given))
    except ValueError:
        pass
    raise UsageError(f"--{name} takes auto or a number from 0 to 1, such as 0.5, not '{given}'")


def factor(given: float | str) -> float:
    """From 2, 2x, x2 or 200%."""
    if not isinstance(given, str):
        return given
    try:
        return float(Decimal(given[:-1]) / 100 if given.endswith("%") else given.lower().strip("x× "))
    except (ValueError, ArithmeticError):
        raise UsageError(f"--scale takes a number such as 2 or 1.5, not '{given}'") from None


def byte_count(given: int | str) -> int:
    match = re.fullmatch(NUMBER + r"\s*([kmg]i?|)b?", str(given).strip().lower())
    if not match or (count := int(Fraction(match[1]) * BYTES[match[2]])) < 1:
        raise UsageError(f"--max-size takes a size such as 2MB or 500kB, not '{given}'")
    return count


def paper_named(given: str) -> tuple[Fraction, Fraction]:
    """Its short and its long side, in inches."""
    text = "".join(given.lower().split())
    match = re.fullmatch(rf"{NUMBER}(mm|cm|in)?[x×]{NUMBER}(mm|cm|in)(?:ch|ches)?", PAPERS.get(text, text))
    if not match or not Fraction(match[1]) * Fraction(match[3]):
        raise UsageError(
            f"--paper takes A0 to A10, letter, legal, or a size such as 10x15cm or 8x10in, not '{given}'"
        )
    sides = ((match[1], match[2] or match[4]), (match[3], match[4]))
    short, long = sorted(Fraction(length) * MILLIMETRES[unit] / MILLIMETRES["in"] for length, unit in sides)
    return short, long


def _key(given: str) -> object:
    from upscale_cli.jobs.keys import key_named

    return key_named(given)


READERS: dict[str, Callable[[Any], object]] = {
    "scale": factor,
    "denoise": lambda given: level("denoise", given),
    "sharpen": lambda given: level("sharpen", given),
    "max_size": byte_count,
    "paper": paper_named,
    "format": format_named,
    "codec": codec_named,
    "key": _key,
}


def request_for(base: Request, **settings: Any) -> Request:
    read = {name: READERS[name](v) for name, v in settings.items() if name in READERS and v is not None}
    return base.given(**settings | read)


def checked(name: str, value: Any, hint: Any) -> Any:
    """`value`, if it is of the type. NumPy's numbers pass as Python's."""
    kinds = [str if get_args(kind) else kind for kind in get_args(hint) or (hint,)]  # a literal is text
    if getattr(value, "shape", None) == ():
        value = float(str(value)) if value.dtype.kind == "f" else value.item()
    for kind in kinds:
        if isinstance(value, NUMBERS.get(kind, kind)) and (kind is bool or type(value) is not bool):
            return value
    if kinds == [bool] and (value is None or isinstance(value, int)):
        return bool(value)
    words = {int: "a whole number", float: "a number", str: "text", bool: "True or False"}
    wanted = " or ".join(words.get(kind, f"a {kind.__name__}") for kind in kinds if kind is not type(None))
    raise UsageError(f"{name} must be {wanted}, not {type(value).__name__}")


@cache
def _hints() -> dict[str, Any]:
    return get_type_hints(Settings) | {"scale": float | None}


def all_checked(**settings: Any) -> dict[str, Any]:
    if unknown := settings.keys() - _hints():
        raise UsageError(f"there is no setting named {min(unknown)}")
    return {name: checked(name, value, _hints()[name]) for name, value in settings.items()}
