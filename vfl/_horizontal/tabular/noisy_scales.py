"""With a budget: each number's range from a noisy histogram of its size, then its scale from one
of its values within that range."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from vfl._encoding import Matrix
from vfl._horizontal.codec import Payload
from vfl._horizontal.tabular.exact_scales import Bounds
from vfl._horizontal.tabular.rows import Rows
from vfl._horizontal.tabular.statistics import Statistics

_POWERS = np.ldexp(1.0, np.arange(-40, 65))
_EDGES = np.r_[-_POWERS[::-1], _POWERS]
_BINS = 32


class Size(Payload):
    """The number of rows."""


class Histogram(Payload):
    """For each number, equal bins between its bounds or else bins that double, then its gaps."""

    numbers: list[tuple[str, Bounds]]


@dataclass(frozen=True)
class Scale:
    bounds: tuple[float, float]
    mean: float
    deviation: float
    has_gaps: bool


def answer_histogram(rows: Rows, question: Histogram) -> Matrix:
    counts: list[Any] = [np.empty(0)]
    for name, bounds in question.numbers:
        cells, edges = rows.numbers(name), _edges(bounds)
        # Closed on the side away from zero, so that 0 and 1 have the range 0 to 1.
        bins = np.where(
            cells > 0, np.searchsorted(edges, cells), np.searchsorted(edges, cells, "right")
        )
        bins = np.where(np.isnan(cells), len(edges), bins.clip(1, len(edges) - 1))
        counts.append(np.bincount(bins - 1, minlength=len(edges)))
    return np.asarray(np.concatenate(counts) / math.sqrt(len(question.numbers) or 1))


def noisy_scales(statistics: Statistics, numbers: dict[str, Bounds]) -> dict[str, Scale]:
    """A column is missing from the result if too few rows stand out of the noise."""
    found = {name: bounds for name, bounds in numbers.items() if bounds}
    unknown: list[tuple[str, Bounds]] = [(name, None) for name in numbers if name not in found]
    for name, counts in _histograms(statistics, unknown, share=0.1, above=4.5).items():
        if len(filled := np.flatnonzero(counts[:-1])):
            found[name] = float(_EDGES[filled[0]]), float(_EDGES[filled[-1] + 1])

    scales = {}
    for name, counts in _histograms(statistics, list(found.items()), share=0.06, above=3).items():
        edges, weights = _edges(found[name]), counts[:-1]
        centres = (edges[1:] + edges[:-1]) / 2
        # With nothing to go by, a value is taken to be anywhere within the bounds.
        weights = weights if weights.any() else np.ones(_BINS)
        mean = float(np.average(centres, weights=weights))
        variance = np.average((centres - mean) ** 2, weights=weights)
        variance += ((edges[1] - edges[0]) / 2) ** 2  # All that one bin can hide.
        scales[name] = Scale(found[name], mean, math.sqrt(variance), bool(counts[-1]))
    return scales


def _histograms(
    statistics: Statistics, numbers: list[tuple[str, Bounds]], share: float, above: float
) -> dict[str, Matrix]:
    """Counts that are not that many standard deviations above zero become zero."""
    if not numbers:
        return {}
    size = len(numbers) * len(_edges(numbers[0][1]))
    counts, noise = statistics.total(Histogram(numbers), size, share)
    counts = np.where(counts > above * noise, counts, 0).reshape(len(numbers), -1)
    return {name: row for (name, _), row in zip(numbers, counts, strict=True)}


def _edges(bounds: Bounds) -> Matrix:
    return _EDGES if bounds is None else np.linspace(*bounds, _BINS + 1)
