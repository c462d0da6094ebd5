"""srup: a fast image upscaler. `Upscaler` is its Python API."""

from typing import TYPE_CHECKING

from upscale_cli.errors import SrupError, UsageError
from upscale_cli.images.limits import Limits

if TYPE_CHECKING:
    from upscale_cli.api import Report, Upscaler

__all__ = ["Limits", "Report", "SrupError", "Upscaler", "UsageError"]


def __getattr__(name: str) -> object:
    # Every command imports this package, and `--help` must not wait for NumPy and the codecs.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from upscale_cli import api

    return getattr(api, name)
