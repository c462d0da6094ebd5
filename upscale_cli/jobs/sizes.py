"""How large a result is to be, and which of a model's scales get there."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from numbers import Integral

from upscale_cli.errors import UsageError
from upscale_cli.images.limits import Size
from upscale_cli.options import usual_scale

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
    """A scale, or a width, a height, or both: a box to fit. With neither, the model's usual scale."""

    scale: float | None = None
    width: int | None = None
    height: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 < value <= LONGEST:
                raise UsageError(f"the {name} must be above 0 and at most {LONGEST}, not {value}")
            if value is not None and name != "scale" and not isinstance(value, Integral):
                raise UsageError(f"the {name} must be a whole number of pixels, not {value}")
        if self.scale and self.in_pixels:
            raise UsageError("give a scale or a size in pixels, not both")

    @property
    def in_pixels(self) -> bool:
        """Whether the factor differs from picture to picture."""
        return bool(self.width or self.height)

    def route(self, size: Size, scales: tuple[int, ...], *, cleans: bool = False) -> Route:
        """The way for a picture of this size, under a model with these native scales.

        One that `cleans` runs even where nothing grows.
        """
        factor = self._factor(size, scales)
        width, height = (max(1, math.floor(side * factor + Fraction(1, 2))) for side in size)
        passes = cheapest_passes(factor, scales) or ((min(scales),) if cleans else ())
        return Route(passes, (width, height), factor)

    def _factor(self, size: Size, scales: tuple[int, ...]) -> Fraction:
        sides = [Fraction(to, of) for to, of in zip((self.width, self.height), size, strict=True) if to]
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
