"""How large a result is to be, and which of a model's scales get there."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from upscale_cli.errors import UsageError
from upscale_cli.images.limits import Size
from upscale_cli.options import usual_scale

PRINT_DPI = 300
LONGEST = 2**31 - 1  # no format that srup writes has use for a longer side


@dataclass(frozen=True)
class Route:
    """One frame's way to its result: passes through the model, then a resample if they miss `target`."""

    passes: tuple[int, ...]
    target: Size
    factor: Fraction

    @property
    def native(self) -> int:
        return math.prod(self.passes)


@dataclass(frozen=True)
class Sizing:
    """A scale; or a width and a height, a short and a long side, or a paper: a box to fit.

    A box may have one side only. With none of them, the model's usual scale.
    """

    scale: float | None = None
    width: int | None = None
    height: int | None = None
    short_side: int | None = None
    long_side: int | None = None
    paper: tuple[Fraction, Fraction] | None = None  # its short and its long side, in inches
    only_enlarge: bool = False

    def __post_init__(self) -> None:
        for name in ("scale", "width", "height", "short_side", "long_side"):
            if (value := getattr(self, name)) is not None and not 0 < value <= LONGEST:
                raise UsageError(
                    f"the {name.replace('_', ' ')} must be above 0 and at most {LONGEST}, not {value}"
                )
        ways = {
            "a scale": self.scale,
            "a width or height": self.width or self.height,
            "a short or long side": self.short_side or self.long_side,
            "a paper": self.paper,
        }
        if len(given := [way for way, value in ways.items() if value]) > 1:
            raise UsageError(f"give {given[0]} or {given[1]}, not both")
        if self.short_side and self.long_side and self.short_side > self.long_side:
            raise UsageError("the short side is longer than the long side")

    @property
    def in_pixels(self) -> bool:
        """Whether the factor differs from picture to picture."""
        return bool(self.width or self.height or self.short_side or self.long_side or self.paper)

    def route(
        self, size: Size, scales: tuple[int, ...], *, cleans: bool = False, dpi: float | None = None
    ) -> Route:
        """The way for a picture of this size, under a model with these native scales.

        One that `cleans` runs even where nothing grows.
        """
        factor = self._factor(size, scales, dpi or PRINT_DPI)
        if self.only_enlarge and factor <= 1:
            return Route((), size, Fraction(1))
        width, height = (max(1, math.floor(side * factor + Fraction(1, 2))) for side in size)
        passes = cheapest_passes(factor, scales) or ((min(scales),) if cleans else ())
        return Route(passes, (width, height), factor)

    def _factor(self, size: Size, scales: tuple[int, ...], dpi: float) -> Fraction:
        dots = [max(1, round(inches * dpi)) for inches in self.paper or ()]
        turned = tuple(dots) or (self.short_side, self.long_side)
        box = zip((self.width, self.height, *turned), (*size, *sorted(size)), strict=True)
        sides = [Fraction(to, of) for to, of in box if to]
        if sides:
            return min(sides)
        if self.scale:
            return Fraction(str(self.scale))  # 1.1 as it was typed, not its nearest binary fraction
        return Fraction(usual_scale(scales))


@lru_cache(maxsize=256)
def cheapest_passes(factor: Fraction, scales: tuple[int, ...]) -> tuple[int, ...]:
    """The cheapest run of native scales that reaches `factor`; empty where nothing grows.

    A pass costs about as much as it has input pixels, whatever its scale. So the largest scale goes last,
    which also keeps the pictures between passes small. Among equals, the least overshoot wins.
    """
    if scales == (1,):  # a model that restores and does not enlarge
        if factor > 1:
            raise UsageError("this model keeps a picture's size: leave the scale at 1")
        return (1,)
    routes: dict[int, tuple[int, tuple[int, ...]]] = {1: (0, ())}  # by the size reached: cost, passes
    arrived = []
    while routes:
        cost, passes = routes.pop(reached := min(routes))
        if reached >= factor:
            arrived.append((cost, reached, passes))
            continue
        for scale in scales:
            route = (cost + reached**2, (*passes, scale))
            routes[reached * scale] = min(route, routes.get(reached * scale, route))
    return min(arrived)[2]
