"""srup: a fast image upscaler. `Upscaler` is its Python API."""

TYPE_CHECKING = False  # not typing's: until this file has run, Ctrl-C still gives a traceback
if TYPE_CHECKING:
    from upscale_cli.api import Report, Upscaler
    from upscale_cli.errors import SrupError, UsageError
    from upscale_cli.images.limits import Limits

__version__ = "0.1.0"
__all__ = ["Limits", "Report", "SrupError", "Upscaler", "UsageError"]
_HOMES = {"Limits": "images.limits", "SrupError": "errors", "UsageError": "errors"}


def __getattr__(name: str) -> object:
    # Every command imports this package, and `--help` must not wait for NumPy and the codecs.
    from importlib import import_module

    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)
