"""Figures with their errors, summed up from values that come a few frames at a time, in bounded memory."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Floats, Mask

FEWEST_FOR_WIDTH = 20  # values, which give a width to about 20 %
_MOST_VALUES = 100_000  # for a width or a median; half as many still give a width to 0.4 %
_ONE_SIGMA = (0.1587, 0.8413)  # quantiles
_WIDTH_ERROR = 0.96  # error = this x width / sqrt(n), from the variance of those quantiles of a Gaussian
_MEDIAN_ERROR = math.sqrt(math.pi / 2)  # The median of a Gaussian has the error of this x width / sqrt(n).
_Sums = Any  # a number, or an array with one for each bin

Estimate = Literal["width", "relative_width", "bias"]
"""These statistics come from quantiles, so they need the values themselves and not their sums."""


@dataclass(frozen=True)
class Measure:
    """`value` is None where there is too little to measure."""

    key: str
    meaning: str
    value: float | None
    error: float = 0.0
    percent: bool = False

    def __str__(self) -> str:
        if self.value is None:
            return "-"
        scale, unit = (100, " %") if self.percent else (1, "")
        value, error = self.value * scale, self.error * scale
        digits = 2 if self.percent or not error else min(max(1 - math.floor(math.log10(error)), 0), 3)
        digits = 4 if self.key.endswith("_score") else digits
        return f"{value:.{digits}f} +- {error:.{digits}f}{unit}" if error else f"{value:.{digits}f}{unit}"


@dataclass(frozen=True)
class Group:
    """Measures over the same `size` things, which `meaning` describes."""

    key: str
    meaning: str
    size: int
    measures: list[Measure]


@dataclass(frozen=True)
class Values:
    """What some frames add to a measure."""

    statistic: Literal["share", "mean", "median"] | Estimate
    key: str
    meaning: str
    values: Floats | Mask
    percent: bool = False


@dataclass(frozen=True)
class GroupValues:
    """What some frames add to a group."""

    key: str
    meaning: str
    size: int
    measures: list[Values]


class Thinned:
    """Every value that was added, or once they are more than `most`, every second, fourth and so on."""

    def __init__(self, most: int, dtype: type = np.float64) -> None:
        self.values: NDArray[Any] = np.empty(0, dtype)
        self.stride = 1
        self._most, self._seen = most, 0

    def add(self, values: NDArray[Any]) -> None:
        kept = values[-self._seen % self.stride :: self.stride]
        self.values = np.concatenate([self.values, kept], dtype=self.values.dtype, casting="unsafe")
        self._seen += len(values)
        while len(self.values) > self._most:
            self.values, self.stride = self.values[::2].copy(), 2 * self.stride


def pooled(parts: Sequence[Thinned]) -> Floats:
    """Their values, all thinned as much."""
    stride = max((part.stride for part in parts), default=1)
    return np.concatenate([np.empty(0), *(part.values[:: stride // part.stride] for part in parts)])


class _MeasureSum:
    def __init__(self, first: Values) -> None:
        self._statistic, self._names = first.statistic, (first.key, first.meaning)
        self._percent = first.percent or first.statistic == "share"
        self._moments, self._kept = np.zeros(3), Thinned(_MOST_VALUES)

    def add(self, values: Floats | Mask) -> None:
        values = values[np.isfinite(values)]
        if self._statistic not in ("share", "mean"):
            self._kept.add(values)
        else:
            self._moments += np.array([len(values), values.sum(), np.sum(values * values)])

    def measure(self) -> Measure:
        (count, total, squares), kept = self._moments, self._kept.values
        value: Any
        error: Any
        with np.errstate(invalid="ignore", divide="ignore"):
            if self._statistic == "share":
                low, high = wilson_interval(total, count)
                value, error = total / count, (high - low) / 2
            elif self._statistic == "mean":
                value, error = mean_and_error(count, total, squares)
            elif self._statistic == "median":
                value, error = np.median(kept) if len(kept) else math.nan, 0
            else:
                value, error = ESTIMATORS[self._statistic](kept)
        if math.isnan(value):
            return Measure(*self._names, None)
        return Measure(*self._names, float(value), float(error), self._percent)


class GroupSum:
    def __init__(self, first: GroupValues) -> None:
        self._key, self._meaning, self._size = first.key, first.meaning, 0
        self._measures = [_MeasureSum(values) for values in first.measures]

    def add(self, part: GroupValues) -> None:
        self._size += part.size
        for measure, values in zip(self._measures, part.measures, strict=True):
            measure.add(values.values)

    def group(self) -> Group:
        return Group(self._key, self._meaning, self._size, [measure.measure() for measure in self._measures])


def half_width(values: Floats) -> tuple[float, float]:
    """Half of the central 68 % interval, which tails do not inflate, and its error. NaN for too few values."""
    values = values[np.isfinite(values)]
    if len(values) < FEWEST_FOR_WIDTH:
        return math.nan, math.nan
    result = float(np.diff(np.quantile(values, _ONE_SIGMA))[0]) / 2
    return result, _WIDTH_ERROR * result / math.sqrt(len(values))


def bias(values: Floats) -> tuple[float, float]:
    """Return the median and its error. They are NaN where the values are too few for the width that the error needs."""
    if math.isnan(width := half_width(values)[0]):
        return math.nan, math.nan
    return float(np.median(values)), _MEDIAN_ERROR * width / math.sqrt(len(values))


def relative_width(values: Floats) -> tuple[float, float]:
    """For values of fitted / true - 1, return width / median of fitted / true, which no common factor changes."""
    width, error = half_width(values)
    if math.isnan(width) or not (scale := 1 + float(np.median(values))) > 0:
        return math.nan, math.nan
    return width / scale, error / scale


ESTIMATORS: dict[str, Callable[[Floats], tuple[float, float]]] = {
    "width": half_width,
    "relative_width": relative_width,
    "bias": bias,
}


def mean_and_error(count: _Sums, total: _Sums, squares: _Sums) -> tuple[Floats, Floats]:
    mean = total / count
    return mean, np.sqrt(np.maximum(squares / count - mean**2, 0) / count)


def wilson_interval(passed: _Sums, total: _Sums) -> tuple[Floats, Floats]:
    """The 68 % interval of a share. Unlike the binomial error, it stays open at 0 and at 100 %."""
    centre = (passed + 0.5) / (total + 1)
    spread = np.sqrt(passed * (total - passed) / total + 0.25) / (total + 1)
    return centre - spread, centre + spread
