"""Names the ranges in which clearly more tracks are lost than elsewhere, which a figure for a whole sample hides."""

from collections.abc import Iterator, Sequence

import numpy as np

from tracker.arrays import Floats, Mask
from tracker.quality.evaluation._curves import FEWEST_IN_BIN, Panel

_SUBJECTS = {"efficiency": "The efficiency", "found_again": "The share found again"}
_RANGES = {
    "pt": "pT from {} GeV",
    "eta": "eta from {}",
    "phi": "phi from {} rad",
    "radius": "a start at r from {} cm",
    "dca_xy": "|dca_xy| from {} cm",
    "layers": "hits on {} layers",
    "hits": "{} hits or layers",
}
_LEAST_DROP = 0.05  # A range must lie this far below the rest, however many entries it has.
_BY_CHANCE = 0.01  # Fewer than this share of all flat curves get a weak spot.
_MOST_RANGES = 2  # of one curve, as for the two ends of eta
_MOST_STEPS = 400  # Every pair of steps is tried as the ends of a range.


def weak_spots(panels: Sequence[Panel]) -> Iterator[str]:
    """Yield a sentence for each curve that has any."""
    by_name = {panel.plot.name: panel for panel in panels if len(panel.bins)}
    for quantity, subject in _SUBJECTS.items():
        for variable, words in _RANGES.items():
            if (panel := by_name.get(f"{quantity}_vs_{variable}")) and (spots := _spots(panel, words)):
                yield f"{subject} falls to {spots}."


def _spots(panel: Panel, words: str) -> str | None:
    """The fine bins are searched, since those of the plot may be wider than a dip."""
    starts = np.arange(0, len(panel.bins), len(panel.bins) // _MOST_STEPS + 1)
    first, last = panel.bins[starts], np.maximum.reduceat(panel.bins, starts)
    entries, passed = np.add.reduceat(panel.moments[:2], starts, axis=1)
    is_rest = np.ones(len(starts), bool)
    for _ in range(_MOST_RANGES):
        if worst := _worst_range(entries, passed, is_rest):
            is_rest[worst] = False

    def percent(steps: slice | Mask) -> str:
        return f"{100 * passed[steps].sum() / entries[steps].sum():.0f} %"

    spots = [
        f"{percent(slice(start, stop))} for {words.format(_ends(panel, first[start], last[stop - 1]))}"
        for start, stop in np.flatnonzero(np.diff(is_rest, prepend=True, append=True)).reshape(-1, 2)
    ]
    return f"{', and to '.join(spots)}, against {percent(is_rest)} elsewhere" if spots else None


def _worst_range(entries: Floats, passed: Floats, is_rest: Mask) -> slice | None:
    """Return the range among the steps `is_rest` that lies most surely below the others, if any surely does.

    Let L be the likelihood with a share of its own for the range, and L0 that with one share for all. A flat curve
    reaches L / L0 with a chance below L0 / L, for each range that is tried.
    """
    start, stop = np.triu_indices(len(entries) + 1, 1)
    sums = np.pad(np.cumsum([entries * is_rest, passed * is_rest, ~is_rest], axis=1), ((0, 0), (1, 0)))
    (inside, found, taken), (total, all_found, _) = sums[:, stop] - sums[:, start], sums[:, -1:]
    outside, found_outside = total - inside, all_found - found
    is_worse = (taken == 0) & (np.minimum(inside, outside) >= FEWEST_IN_BIN)
    is_worse &= found_outside / np.maximum(outside, 1) - found / np.maximum(inside, 1) >= _LEAST_DROP
    gain = _log_likelihood(found, inside) + _log_likelihood(found_outside, outside) - _log_likelihood(all_found, total)
    best = np.argmax(gain * is_worse)
    return slice(start[best], stop[best]) if is_worse[best] and gain[best] > np.log(len(start) / _BY_CHANCE) else None


def _log_likelihood(passed: Floats, entries: Floats) -> Floats:
    """ln L = k ln(k / n) + (n - k) ln((n - k) / n), for k of n entries"""
    counts = np.array([passed, entries - passed])
    return np.asarray(np.sum(counts * np.log(np.maximum(counts, 1) / np.maximum(entries, 1)), axis=0))


def _ends(panel: Panel, first: int, last: int) -> str:
    variable = panel.plot.variable
    if variable.scale == "integer":
        return f"{first} to {last}" if first < last else f"{first}"
    edges = variable.edges(np.array([first, last + 1]))
    return " to ".join(f"{float(f'{edge:.2g}') if variable.scale == 'log' else round(edge, 2):g}" for edge in edges)
