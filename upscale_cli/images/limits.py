"""How much work one file may ask for. Light enough for `--help` to import."""

from collections.abc import Sequence
from dataclasses import dataclass

from upscale_cli.errors import SrupError

Size = tuple[int, int]  # width, height
OWN_PROCESS = False  # true in the command; as a library, srup leaves other libraries' limits alone


class TooLarge(SrupError):
    """A picture is past a limit that an option can raise."""


@dataclass(frozen=True)
class Limits:
    input_megapixels: float = 300  # each frame
    frames: int = 10_000
    output_megapixels: float = 5_000  # all frames together

    def check_frames(self, count: int) -> None:
        if count > self.frames:
            raise TooLarge(f"has more than the limit of {self.frames} frames; --max-frames raises it")

    def check_input(self, sizes: Sequence[Size]) -> None:
        self.check_frames(len(sizes))
        for width, height in sizes:
            if width * height > self.input_megapixels * 1e6:
                raise TooLarge(
                    f"{width}×{height} is over the limit of {self.input_megapixels:g} megapixels; "
                    "--max-input raises it"
                )

    def check_output(self, sizes: Sequence[Size]) -> None:
        pixels = sum(width * height for width, height in sizes)
        if pixels > self.output_megapixels * 1e6:
            raise TooLarge(
                f"the result would have {pixels / 1e6:.7g} megapixels, over the limit of "
                f"{self.output_megapixels:g}; --max-output raises it"
            )
