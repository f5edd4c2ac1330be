"""With DP: a numeric column's special codes and range from histograms, and its scale from moments.

The first histogram finds where most of a column lies. The later ones count only the cells beyond
that, so a row has few to share its vote among, and rare values stand out of the same noise.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.stats import norm

from vfl._base.arrays import Matrix
from vfl._data.columns import Cells
from vfl._data.encoding import is_among
from vfl._data.profiles import ColumnProfile, Range, Sizes
from vfl._data.special_values import special_values
from vfl._horizontal.codec import Payload
from vfl._horizontal.tabular.exact_scales import Scaled, numbers_encoder, two_levels
from vfl._horizontal.tabular.rows import MAX_FEATURES, USUAL_CODES, Bounds, Rows, usual_codes
from vfl._horizontal.tabular.statistics import Question, Statistics

_POINTS = np.unique([*USUAL_CODES, *range(11)])
"""Each has a bin of its own, which gives binary columns and short scales their exact range."""
_BINS = 64
_LEAST_POWER, _MOST_POWER = -30, 66
_ROUNDING = 1e-6
_FALSE_BIN = 2e-4
"""The probability that noise alone makes some bin of a histogram stand out."""
_MOST_ZOOMS = 4
_LONGEST = math.sqrt(1.25)
"""The norm of (u / 2, u * u) at u = 1."""
_Finite = Annotated[float, msgspec.Meta(ge=-1e101, le=1e101)]
_Kind = Literal["all", "within", "beyond", "far beyond"]


class Window(Payload):
    """The part of a number's range that is known so far, and its codes."""

    name: str
    low: _Finite
    high: _Finite
    codes: list[_Finite] = msgspec.field(default_factory=list)

    def __post_init__(self) -> None:
        # Among edges that do not rise, the bin that NumPy finds for a row depends on the last row.
        if self.low > self.high:
            raise ValueError("a window whose ends do not rise")


_Windows = Annotated[list[Window], msgspec.Meta(min_length=1, max_length=MAX_FEATURES)]


class Histogram(Question):
    """For each number, its cells at each of some points, then the others in bins.

    Those are equal `within` its window. Otherwise they grow by powers of two, or of eight if `far`.
    """

    windows: _Windows
    kind: _Kind

    def edges(self, window: Window) -> Matrix:
        if self.kind == "within":
            return np.linspace(window.low, window.high, _BINS + 1)
        step = 3 if self.kind == "far beyond" else 1
        # A tail is too thin to be seen in bins that are narrow beside the rest.
        distances = np.ldexp(1.0, np.arange(_LEAST_POWER, _MOST_POWER + 1, step))
        if window.high > window.low:
            distances = np.ldexp(distances * (window.high - window.low), -_LEAST_POWER - 1)
        below, above = window.low - distances[::-1], window.high + distances
        # No bin spans zero, so that a column with no negative values is seen to have none.
        below[np.flatnonzero(below < 0)[-1:]] *= window.low <= 0
        above[np.flatnonzero(above > 0)[:1]] *= window.high >= 0
        return np.concatenate([below, [window.low, window.high], above])

    @property
    def width(self) -> int:
        return len(_POINTS) + len(self.edges(self.windows[0])) - 1

    def bounded(self, rows: Rows) -> Matrix:
        """A row's votes are equal, and their squares add up to 1."""
        places = np.array([_bins(rows.numbers(w.name), w, self) for w in self.windows])
        votes = 1 / np.sqrt(np.maximum(1, (places >= 0).sum(axis=0)))
        return np.concatenate([np.bincount(p + 1, votes, self.width + 1)[1:] for p in places])


class BoundedMoments(Question):
    """For each column, clipped to its window: its sum, sum of squares, missing values and codes."""

    windows: _Windows
    centres: list[_Finite]

    def __post_init__(self) -> None:
        pairs = zip(self.windows, self.centres, strict=True)
        if not all(w.low <= centre <= w.high and w.low < w.high for w, centre in pairs):
            raise ValueError("a centre outside its window")

    def bounded(self, rows: Rows) -> Matrix:
        sums = []
        for window, centre in zip(self.windows, self.centres, strict=True):
            cells = rows.numbers(window.name)
            missing, coded = np.isnan(cells), is_among(cells, window.codes)
            shifted = np.clip(cells[~missing & ~coded], window.low, window.high) - centre
            u = shifted / max(window.high - centre, centre - window.low)
            sums += [u.sum() / 2 / _LONGEST, u @ u / _LONGEST, missing.sum(), coded.sum()]
        return np.asarray(np.array(sums) / math.sqrt(len(self.windows)))


def _bins(cells: Cells, window: Window, question: Histogram) -> NDArray[np.intp]:
    """With -1 for a cell that has no vote."""
    whole = np.rint(cells)
    near = np.abs(cells - whole) <= np.maximum(_ROUNDING * np.abs(whole), 2.0**_LEAST_POWER)
    cells = usual_codes(np.where(near & (np.abs(whole) <= 10), whole, cells))
    edges = question.edges(window)
    # Closed on the side away from the window.
    bins = np.where(
        cells > window.high, np.searchsorted(edges, cells), np.searchsorted(edges, cells, "right")
    )
    bins = len(_POINTS) + bins.clip(1, len(edges) - 1) - 1
    bins = np.where(np.isin(cells, _POINTS), np.searchsorted(_POINTS, cells), bins)
    inside = (window.low <= cells) & (cells <= window.high)
    counted = {"all": ~np.isnan(cells), "within": inside}.get(question.kind, ~inside)
    return np.where(counted & ~np.isnan(cells) & ~np.isin(cells, window.codes), bins, -1)


@dataclass(repr=False)
class _Sketch:
    """The bins of one column that stood out. A point is a bin with no width."""

    name: str
    bounds: Bounds
    bins: list[tuple[float, float]] = field(default_factory=list)
    centre: float = 0.0
    first: list[tuple[float, float, float]] = field(default_factory=list)
    """Those of the first histogram, with their rows."""

    def codes(self) -> list[float]:
        """Points, which repeat, among values that are spread over each of the other bins."""
        spread = [np.linspace(*ends, 11)[1:-1] + _ROUNDING for ends in self.bins if np.ptp(ends)]
        points = [low for low, high in self.bins if low == high]
        return special_values(np.concatenate([points, points, *spread]))

    def window(self) -> Window:
        codes = self.codes()
        ends = [end for pair in self.bins if not {*pair} <= {*codes} for end in pair]
        return Window(self.name, min(ends, default=0.0), max(ends, default=0.0), codes)

    def is_constant(self) -> bool:
        window = self.window()
        return window.high - window.low <= 4 * _ROUNDING * max(-window.low, window.high)


def noisy_scales(
    statistics: Statistics, numbers: dict[str, Bounds], units: float
) -> dict[str, Scaled]:
    """A column is missing from the result if too few of its rows stand out of the noise."""
    sketches = [_Sketch(name, bounds) for name, bounds in numbers.items()]
    unknown = [sketch for sketch in sketches if not sketch.bounds]
    for sketch, found in _histograms(statistics, unknown, "all", 0.08):
        sketch.first, sketch.bins = found, [(low, high) for low, high, _ in found]
        sketch.centre = _centre(found, sketch.codes())
    _zoom(statistics, sketches, units)
    for sketch, found in _histograms(statistics, sketches, "beyond", 0.05):
        sketch.bins += [(low, high) for low, high, _ in found]
    flat = [sketch for sketch in unknown if sketch.is_constant()]
    for sketch, found in _histograms(statistics, flat, "far beyond", 0.05):
        sketch.bins += [(low, high) for low, high, _ in found]
    usable = [sketch for sketch in sketches if sketch.bounds or sketch.bins]
    return dict(_scales(statistics, usable, units)) if usable else {}


def _zoom(statistics: Statistics, sketches: list[_Sketch], units: float) -> None:
    """Narrow a range that may be far too wide: given bounds, or the one bin of a year."""

    def is_narrow(sketch: _Sketch) -> bool:
        window = sketch.window()
        ends = sorted([abs(window.low), abs(window.high)])
        in_one_place = window.low * window.high > 0 and ends[1] <= 2 * ends[0]
        return in_one_place or (len(sketch.first) == 2 and 0 < ends[1] <= 4 * ends[0])

    for sketch in sketches:
        if sketch.bounds:
            sketch.bins, sketch.centre = [sketch.bounds], sum(sketch.bounds) / 2
    wide = [s for s in sketches if s.bounds or (is_narrow(s) and any(map(np.ptp, s.bins)))]
    for _ in range(_MOST_ZOOMS):
        asked, wide = [sketch for sketch in wide if not sketch.is_constant()], []
        for sketch, found in _histograms(statistics, asked, "within", 0.02):
            window, seen = sketch.window(), sum(rows for *_, rows in found)
            if seen < sum(rows for *_, rows in sketch.first) / 2 or seen < units / 10:
                continue
            span = max(high for _, high, _ in found) - min(low for low, _, _ in found)
            sketch.centre = _centre(found, [])
            if span <= (window.high - window.low) / 8:
                sketch.bins = [(low, high) for low, high, _ in found]
                sketch.bins += [(code, code) for code in window.codes]
                wide += [sketch] * (span <= (window.high - window.low) / 16)


def _histograms(
    statistics: Statistics, sketches: list[_Sketch], kind: _Kind, share: float
) -> Iterator[tuple[_Sketch, list[tuple[float, float, float]]]]:
    """Each bin that stands out, with its rows if no row's cells are all missing."""
    if not sketches:
        return
    question = Histogram([sketch.window() for sketch in sketches], kind)
    counts, noise = statistics.total(question, len(sketches) * question.width, share)
    least = noise * norm.isf(_FALSE_BIN / counts.size)
    by_column = counts.reshape(len(sketches), -1)
    for sketch, window, votes in zip(sketches, question.windows, by_column, strict=True):
        edges, seen = question.edges(window), votes > least
        # Beside a bin that stands out, less evidence will do.
        bins, likely = seen[len(_POINTS) :], votes[len(_POINTS) :] > 2.5 * noise
        while (more := likely & ~bins & (np.convolve(bins, [1, 1, 1], "same") > 0)).any():
            bins |= more
        lows, highs = np.r_[_POINTS, edges[:-1]], np.r_[_POINTS, edges[1:]]
        rows = (votes[seen] * math.sqrt(len(sketches))).tolist()
        yield sketch, [*zip(lows[seen].tolist(), highs[seen].tolist(), rows, strict=True)]


def _centre(found: list[tuple[float, float, float]], codes: list[float]) -> float:
    ordinary = np.array([row for row in found if not {*row[:2]} <= {*codes}]).reshape(-1, 3)
    return float(ordinary[:, :2].mean(axis=1) @ ordinary[:, 2] / (ordinary[:, 2].sum() or 1))


def _scales(
    statistics: Statistics, sketches: list[_Sketch], units: float
) -> Iterator[tuple[str, Scaled]]:
    question = BoundedMoments([], [])
    for sketch in sketches:
        window = sketch.window()
        if sketch.bounds:
            low, high = np.clip([window.low, window.high], *sketch.bounds).tolist()
            window.low, window.high = (
                sketch.bounds if sketch.is_constant() or low == high else (low, high)
            )
        elif sketch.is_constant():  # Only its missing values are of interest.
            window.high += max(1, abs(window.high))
        question.windows.append(window)
        question.centres.append(min(max(sketch.centre, window.low), window.high))
    sums, noise = statistics.total(question, 4 * len(sketches), 0.06)
    sums, noise = sums * math.sqrt(len(sketches)), noise * math.sqrt(len(sketches))

    for at, (total, squares, missing, coded) in enumerate(sums.reshape(-1, 4).tolist()):
        sketch, window, centre = sketches[at], question.windows[at], question.centres[at]
        reach, indicator = max(window.high - centre, centre - window.low), missing > 4 * noise
        present = max(units - missing * indicator - coded * bool(window.codes), noise)
        total *= 1 - (2 * noise / max(abs(total), 2 * noise)) ** 2  # Noise alone leaves the centre.
        shift = min(max(2 * _LONGEST * total / present, -1), 1)
        mean = min(max(centre + reach * shift, window.low), window.high)
        # Never less than the noise could hide, so that a rare value cannot get a tiny scale.
        spread = max(_LONGEST * squares - present * ((mean - centre) / reach) ** 2, noise)
        deviation = reach * math.sqrt(min(1, spread / units))
        clip = sketch.bounds or (window.low, window.high)
        if sketch.is_constant() and not sketch.bounds:
            if not (indicator and present > 3.5 * noise):
                continue
            mean, deviation, clip = window.low, 1.0, (window.low, window.low)
        encoder = numbers_encoder(sketch.name, mean, indicator, clip, window.codes, [])
        missing_rate = min(1, max(0, (missing + 3 * noise) / units))
        profile = _profile(sketch, missing_rate, present + 3 * noise)
        may_mix_codings = {*np.ravel(sketch.bins)} in ({0, 1, 2}, {-1, 0, 1})
        yield sketch.name, Scaled(encoder, mean, deviation, profile, may_mix_codings)


def _profile(sketch: _Sketch, missing: float, present: float) -> ColumnProfile:
    """Wide enough for the tail that the noise hides, which is clipped and so does no harm."""
    window = sketch.window()
    low, high = sketch.bounds or (window.low, window.high)
    width, large = (high - low) or abs(high) or 1, max(-low, high)
    profile = ColumnProfile(round(missing, 2), sizes=Sizes(0, large, large) if large else None)
    if sketch.bounds:
        return profile
    profile.range = Range(low - 2 * width, high + 2 * width, low - 1e4 * width, high + 1e4 * width)
    ordinary = [row for row in sketch.first if not {*row[:2]} <= {*window.codes}]
    unseen = max(0, present - sum(rows for *_, rows in ordinary))
    sizes = sorted((abs(low + high) / 2, rows) for low, high, rows in ordinary if low or high)
    if sizes and (below := np.cumsum([rows for _, rows in sizes]))[-1] > 2 * unseen:
        typical = sizes[np.searchsorted(below, below[-1] / 2)][0]
        profile.sizes = Sizes(sizes[0][0] / 2, typical, large)
    if all(low == high for low, high in sketch.bins) and not window.codes:
        profile.levels = two_levels([low for low, _ in sketch.bins])
        profile.unknown = round(min(1, unseen / present), 2) if profile.levels else 0.0
    return profile
