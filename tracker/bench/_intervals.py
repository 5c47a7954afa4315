"""Figures from the intervals of a trace."""

from collections.abc import Iterable, Sequence

import numpy as np

from tracker.runtime import Copy, Interval


def stage_seconds(intervals: Iterable[Interval]) -> dict[str, float]:
    """The summed durations of each stage's steps, in the order in which the stages first appear."""
    seconds: dict[str, float] = {}
    for interval in intervals:
        seconds[interval.step.stage] = seconds.get(interval.step.stage, 0.0) + interval.end - interval.start
    return seconds


def hidden_copy_share(intervals: Sequence[Interval]) -> float:
    """The share of the copies' time during which at least one kernel, of any batch, was running."""
    copies = np.array([(one.start, one.end) for one in intervals if isinstance(one.step, Copy)]).reshape(-1, 2)
    kernels = np.array(sorted((one.start, one.end) for one in intervals if not isinstance(one.step, Copy)))
    total = float(np.diff(copies).sum())
    if total <= 0 or not len(kernels):
        return 0.0
    # Each kernel is cut to what no earlier one covers. The busy time so far is then a broken line through the edges.
    ends = np.maximum.accumulate(kernels[:, 1])
    starts = np.maximum(kernels[:, 0], np.r_[-np.inf, ends[:-1]])
    busy = np.r_[0.0, np.cumsum(ends - starts)]
    edges, busy_at_edges = np.column_stack([starts, ends]).ravel(), np.repeat(busy, 2)[1:-1]
    return min(float(np.diff(np.interp(copies, edges, busy_at_edges)).sum()) / total, 1.0)


def until_first_roads(intervals: Sequence[Interval]) -> list[Interval]:
    """Of one batch, the steps in which its layers arrive and its first tracklets and cells are made, from time 0."""
    count = next((number for number, one in enumerate(intervals) if one.step.stage == "roads"), len(intervals))
    return from_zero(intervals[:count])


def from_zero(intervals: Sequence[Interval]) -> list[Interval]:
    began = min(one.start for one in intervals)
    return [one._replace(start=one.start - began, end=one.end - began) for one in intervals]
