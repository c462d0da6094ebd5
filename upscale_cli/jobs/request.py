"""All that a user asks of a file: one record, from the command line or the API down to the tiler."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from upscale_cli.errors import UsageError
from upscale_cli.images.formats import Format
from upscale_cli.images.limits import Limits
from upscale_cli.images.write import WriteOptions
from upscale_cli.jobs.sizes import PRINT_DPI, Sizing
from upscale_cli.options import EngineOptions, Treatment, usual_scale

# Every other setting shapes a result. The model counts by its weights and the format by the result's name.
# The device and the tile are left out so that a batch can go on on another machine.
NOT_SHAPING = frozenset(
    {"model", "format", "videos", "device", "tile", *(limit.name for limit in fields(Limits))}
)


@dataclass(frozen=True)
class Request:
    """A setting is a field here or in one of the parts, and has a name that no other has."""

    engine: EngineOptions = field(default_factory=EngineOptions)
    sizing: Sizing = field(default_factory=Sizing)
    treatment: Treatment = field(default_factory=Treatment)
    writing: WriteOptions = field(default_factory=WriteOptions)
    limits: Limits = field(default_factory=Limits)
    raw_channels: bool = False
    max_size: int | None = None  # bytes
    key: tuple[int, int, int] | None = None  # the colour that stands for transparent
    grey: bool = False  # whether a 1-bit picture comes out with shades
    format: Format | None = None  # None keeps the input's
    codec: str | None = None  # a video's; None chooses one that players open
    videos: bool = False  # whether a batch takes them

    def __post_init__(self) -> None:
        if any(math.isnan(limit) or limit <= 0 for limit in vars(self.limits).values()):
            raise UsageError("a limit must be a number above 0")

    def given(self, **settings: Any) -> Self:
        """With these settings changed, each in whichever part has it."""
        parts = {
            name: replace(part, **{key: settings.pop(key) for key in vars(part).keys() & settings})
            for name, part in self._parts()
            if vars(part).keys() & settings
        }
        return replace(self, **parts, **settings)

    def settings(self) -> dict[str, Any]:
        flat = dict(vars(self))
        for name, part in self._parts():
            del flat[name]
            flat |= vars(part)
        return flat

    def changes(self) -> dict[str, Any]:
        """The settings that are not at their defaults."""
        return {name: value for name, value in self.settings().items() if value != _USUAL[name]}

    def writing_for(self, *, changed: bool) -> WriteOptions:
        """A result for a paper says at what density to print it, unless it was to be left alone."""
        if not self.sizing.paper:
            return self.writing
        return replace(
            self.writing,
            dpi=self.writing.dpi or PRINT_DPI if changed or not self.sizing.only_enlarge else None,
        )

    def digest(self, scales: tuple[int, ...], **more: object) -> str:
        """Of all that shapes a result, under a model with these scales.

        Settings at their defaults are left out, so that one added later does not make every result stale.
        """
        shaping = {
            name: str(value) if isinstance(value, str) else value  # an enum counts by its text
            for name, value in self.changes().items()
            if name not in NOT_SHAPING
        }
        if not self.sizing.in_pixels:  # no -s and -s 4 ask for the same
            shaping["scale"] = float(self.sizing.scale or usual_scale(scales))
        return hashlib.sha256(repr(sorted((shaping | more).items())).encode()).hexdigest()[:32]

    def _parts(self) -> Iterator[tuple[str, Any]]:
        return (
            (part.name, getattr(self, part.name)) for part in fields(self) if callable(part.default_factory)
        )


_USUAL = Request().settings()
