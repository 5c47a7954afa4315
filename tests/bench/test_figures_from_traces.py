import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from speed import pass_seconds

from tracker.bench._intervals import hidden_copy_share, stage_seconds, until_first_roads
from tracker.bench._timing import timed_run
from tracker.pipeline._engine import Engine
from tracker.runtime._plan import COUNTERS, HOST_COUNTERS, Copy, Step
from tracker.runtime._trace import Interval

SPANS = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 9)).map(lambda pair: (pair[0], sum(pair))), max_size=8)


def interval(stage, start, end):
    step = Copy("copy L0", "copy", HOST_COUNTERS, COUNTERS, "L0") if stage == "copy" else Step(stage, stage)
    return Interval(step, 0, 0, "", start, end)


def share(copies, kernels):
    return hidden_copy_share([interval("copy", *span) for span in copies] + [interval("fit", *s) for s in kernels])


@pytest.mark.parametrize(
    ("copies", "kernels", "hidden"),
    [
        ([(0, 4)], [(4, 9)], 0),
        ([(2, 3)], [(0, 9)], 1),
        ([(0, 4)], [(3, 9)], 0.25),
        ([(0, 4)], [(1, 3), (1, 3), (2, 2.5)], 0.5),
        ([(0, 4), (0, 4)], [], 0),
        ([(0, 1), (10, 13)], [(0, 1)], 0.25),
        ([], [(0, 1)], 0),
    ],
)
def test_hidden_share_of_known_intervals(copies, kernels, hidden):
    assert share(copies, kernels) == pytest.approx(hidden)


@settings(derandomize=True, deadline=None)
@given(SPANS, SPANS)
def test_hidden_share_equals_a_count_of_ticks(copies, kernels):
    busy = {tick for span in kernels for tick in range(*span)}
    ticks = [tick in busy for span in copies for tick in range(*span)]
    assert share(copies, kernels) == pytest.approx(np.mean(ticks) if ticks else 0)


def test_stage_times_add_up_and_the_window_ends_before_the_roads():
    trace = [interval(*one) for one in [("copy", 5, 6), ("cells", 6, 8), ("roads", 8, 9), ("cells", 9, 12)]]
    assert stage_seconds(trace) == {"copy": 1, "cells": 5, "roads": 1}
    assert [(one.start, one.end) for one in until_first_roads(trace)] == [(0, 1), (1, 3)]


def test_every_step_of_a_real_trace_goes_to_its_pass(its2, few_frames):
    with Engine(its2, trace=True, backend="cpu", schedule="serial", frames_per_batch=3) as engine:
        timed_run(engine, [few_frames])
        trace = timed_run(engine, [few_frames]).intervals
    # One unit for the one launch of this kernel in each pass, in each of two batches.
    units = [one._replace(start=0, end=int(getattr(one.step, "kernel", "") == "ListWinners")) for one in trace]
    names = [settings.name for settings in its2.passes]
    assert pass_seconds(units, names) == dict.fromkeys(names, 2)


@pytest.mark.parametrize("options", [{"schedule": "serial", "threads": 2}, {"schedule": "overlap", "threads": 1}])
def test_one_stream_or_one_thread_hides_no_copy(its2, few_frames, options):
    with Engine(its2, trace=True, backend="cpu", frames_per_batch=2, **options) as engine:
        assert hidden_copy_share(timed_run(engine, [few_frames]).intervals) == pytest.approx(0, abs=1e-6)
