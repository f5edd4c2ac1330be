"""Line charts as coordinates, which the template draws in SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from vfl._base.arrays import Matrix


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: tuple[float, ...] = (0, 0.2, 0.4, 0.6, 0.8, 1)
    percent: bool = True

    @classmethod
    def covering(cls, title: str, *values: ArrayLike, percent: bool = False) -> Self:
        """About five round steps."""
        every = np.hstack([np.ravel(each) for each in values])
        low, high = float(every.min()), float(every.max())
        span = max(high - low, 1e-4 * abs(high)) or 1
        power = 10.0 ** math.floor(math.log10(span / 6))
        step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= span / 6)
        first = math.floor(low / step + 1e-9)
        last = max(math.ceil(high / step - 1e-9), first + 1)
        return cls(title, tuple(at * step for at in range(first, last + 1)), percent)

    def label(self, tick: float) -> str:
        if self.percent:
            return f"{100 * tick:.6g}%"
        for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
            if 10 * size <= max(map(abs, self.ticks)) < 1e4 * size and tick:
                return f"{tick / size:.7g}{suffix}"
        return f"{tick:.7g}"

    def fraction(self, values: ArrayLike) -> Matrix:
        return (np.asarray(values, np.float64) - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


@dataclass(frozen=True, repr=False)
class Line:
    name: str
    """For the legend, or empty to stay out of it."""
    style: str
    """A class in the style sheet."""
    x: ArrayLike
    y: ArrayLike
    dots: bool = False
    error_bars: tuple[Matrix, Matrix] | None = None


@dataclass(frozen=True, repr=False)
class Chart:
    WIDTH: ClassVar[int] = 420
    HEIGHT: ClassVar[int] = 310
    LEFT: ClassVar[int] = 62
    RIGHT: ClassVar[int] = 400
    TOP: ClassVar[int] = 10
    BOTTOM: ClassVar[int] = 264

    title: str
    caption: str
    x: Axis
    y: Axis
    lines: Sequence[Line]

    def across(self, values: ArrayLike) -> Matrix:
        return np.round(self.LEFT + self.x.fraction(values) * (self.RIGHT - self.LEFT), 1)

    def up(self, values: ArrayLike) -> Matrix:
        return np.round(self.BOTTOM - self.y.fraction(values) * (self.BOTTOM - self.TOP), 1)

    def points(self, line: Line) -> list[tuple[float, float]]:
        return list(zip(self.across(line.x).tolist(), self.up(line.y).tolist(), strict=True))

    def error_bars(self, line: Line) -> str:
        """As the data of one path."""
        if line.error_bars is None:
            return ""
        ends = zip(self.across(line.x), *map(self.up, line.error_bars), strict=True)
        return "".join(f"M{x} {low}V{high}" for x, low, high in ends)
