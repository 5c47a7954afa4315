"""Single figures of merit, each with its error and its denominator."""

import math
from dataclasses import dataclass

import numpy as np

from tracker.quality._tables import Floats, Mask

FEWEST_FOR_WIDTH = 20
_ONE_SIGMA = (0.1587, 0.8413)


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
        return f"{value:.{digits}f} +- {error:.{digits}f}{unit}" if error else f"{value:.{digits}f}{unit}"


@dataclass(frozen=True)
class Group:
    """Measures over the same `size` things, which `meaning` describes."""

    key: str
    meaning: str
    size: int
    measures: list[Measure]


def share(key: str, meaning: str, passed: Mask) -> Measure:
    if not len(passed):
        return Measure(key, meaning, None)
    low, high = wilson_interval(np.array(passed.sum(), float), np.array(len(passed), float))
    return Measure(key, meaning, float(passed.mean()), float(high - low) / 2, percent=True)


def mean(key: str, meaning: str, values: Floats, percent: bool = False) -> Measure:
    values = values[np.isfinite(values)]
    if not len(values):
        return Measure(key, meaning, None)
    return Measure(key, meaning, float(values.mean()), float(values.std()) / math.sqrt(len(values)), percent)


def median(key: str, meaning: str, values: Floats) -> Measure:
    values = values[np.isfinite(values)]
    return Measure(key, meaning, float(np.median(values)) if len(values) else None)


def width(key: str, meaning: str, values: Floats, percent: bool = False) -> Measure:
    value, error = half_width(values)
    return Measure(key, meaning, None) if math.isnan(value) else Measure(key, meaning, value, error, percent)


def half_width(values: Floats) -> tuple[float, float]:
    """Half of the central 68 % interval, which tails do not inflate, and its error. NaN for too few values."""
    values = values[np.isfinite(values)]
    if len(values) < FEWEST_FOR_WIDTH:
        return math.nan, math.nan
    result = float(np.diff(np.quantile(values, _ONE_SIGMA))[0]) / 2
    return result, 0.96 * result / math.sqrt(len(values))  # the variance of the two quantiles of a Gaussian


def wilson_interval(passed: Floats, total: Floats) -> tuple[Floats, Floats]:
    """The 68 % interval of a share. Unlike the binomial error, it stays open at 0 and at 100 %."""
    centre = (passed + 0.5) / (total + 1)
    spread = np.sqrt(passed * (total - passed) / total + 0.25) / (total + 1)
    return centre - spread, centre + spread
