"""Errors that users are meant to read: one line naming the cause, and an exit code."""

import importlib.util
from types import ModuleType


class SrupError(Exception):
    """The work failed: a damaged file, a full disk, a diverged run."""

    exit_code = 1


class UsageError(SrupError):
    """The request itself is wrong, and repeating it will not help."""

    exit_code = 2


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise SrupError(
            f"{purpose} needs srup's '{extra}' extra: in srup's folder, run pip install \".[{extra}]\""
        ) from error


def needs_torch(purpose: str) -> None:
    """A light install has none, nor has a computer that torch has no wheels for."""
    if not importlib.util.find_spec("torch"):
        raise SrupError(f"{purpose} needs torch: run pip install torch")
