"""What a user asks of a picture."""

import math
from dataclasses import dataclass, field

from upscale_cli.errors import UsageError
from upscale_cli.images.formats import Format
from upscale_cli.images.limits import Limits
from upscale_cli.images.write import WriteOptions
from upscale_cli.jobs.sizes import Sizing


@dataclass(frozen=True)
class Settings:
    sizing: Sizing
    wrap: bool = False
    tta: bool = False
    raw_channels: bool = False
    format: Format | None = None  # None keeps the input's
    writing: WriteOptions = field(default_factory=WriteOptions)
    limits: Limits = field(default_factory=Limits)

    def __post_init__(self) -> None:
        if any(math.isnan(limit) or limit <= 0 for limit in vars(self.limits).values()):
            raise UsageError("a limit must be a number above 0")
