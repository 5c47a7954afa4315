"""Takes a job from its checks through the making of each output to its summary."""

import importlib.util
import os
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from tracker.errors import TrackerError
from tracker.inputs import protecting_inputs
from tracker.io import Progress, remove_abandoned
from tracker.job._assignments import Assignment, assign_frames
from tracker.job._filters import by_table
from tracker.job._job import Destination, Job, find_destinations
from tracker.job._local import LocalReconstructor
from tracker.job._memory import MemoryBudget
from tracker.job._output import OutputMaker, say_warnings
from tracker.job._ranges import OpenInputs
from tracker.job._reconstructor import Reconstructor
from tracker.job._reports import SUMMARY, TRACE, summary_of_failure
from tracker.job._summary import Outcome, summarise, summary_lines
from tracker.job._timeline import Timeline


def run_job(job: Job) -> bool:
    """Make every output that can be made, print the summary, and say whether all are there."""
    started = time.perf_counter()
    with protecting_inputs():
        with summary_of_failure(job.summary, job.inputs, [job.output, job.trace]) as so_far:
            outcomes = _make_outputs(job, so_far)
        summary = summarise(outcomes, time.perf_counter() - started)
        SUMMARY.write(job.summary, summary)
    for line in summary_lines(summary, job.verbose):
        print(line)
    return not summary["failed"]


def _make_outputs(job: Job, outcomes: dict[Destination, Outcome]) -> list[Outcome]:
    by_table(job.filters)  # This refuses two filters for one table.
    if job.trace and job.scheduler:
        raise TrackerError("--trace records one process, so it cannot be combined with --scheduler")
    destinations = find_destinations(job)
    SUMMARY.check(job.summary, job.overwrite)
    TRACE.check(job.trace, job.overwrite)
    for folder in {Path(os.path.realpath(destination.output)).parent for destination in destinations}:
        remove_abandoned(folder)
    timeline = Timeline(recording=job.trace is not None)
    with OpenInputs() as sources:
        assignments = _assign_all(destinations, job, sources, outcomes)
        if assignments:
            total = sum(assignment.n_frames for assignment in assignments)
            budget = None if job.scheduler else MemoryBudget.measure(job)
            with (
                _reconstructor(job, assignments, sources, budget, timeline) as reconstructor,
                Progress(total, "frame") as progress,
            ):
                maker = OutputMaker(job, sources, reconstructor, budget, timeline, progress)
                for assignment in assignments:
                    expected = progress.count + assignment.n_frames
                    try:
                        outcomes[assignment.destination] = maker.make(assignment)
                    except Exception as error:
                        outcomes[assignment.destination] = _failure(
                            assignment.destination, error, len(destinations), progress
                        )
                    progress.advance(expected - progress.count)
    TRACE.write(job.trace, {"traceEvents": timeline.events})
    return [outcomes[destination] for destination in destinations]


def _assign_all(
    destinations: Sequence[Destination], job: Job, sources: OpenInputs, outcomes: dict[Destination, Outcome]
) -> list[Assignment]:
    """Return the assignments that need work. A destination that is up to date or fails gets its outcome at once."""
    assignments = []
    with Progress(len(destinations), "file", delay=1.0) as progress:
        for destination in destinations:
            try:
                assignment = assign_frames(destination, job, sources)
                if assignment.finished is None:
                    assignments.append(assignment)
                else:
                    outcomes[destination] = outcome = Outcome.of_finished(destination, assignment.finished)
                    say_warnings(outcome, progress)
            except Exception as error:
                outcomes[destination] = _failure(destination, error, len(destinations), progress)
            progress.advance(1)
    return assignments


def _reconstructor(
    job: Job, assignments: Sequence[Assignment], sources: OpenInputs, budget: MemoryBudget | None, timeline: Timeline
) -> AbstractContextManager[Reconstructor]:
    if budget:
        local = LocalReconstructor(job, sources, budget, timeline)
        local.engine_for(assignments[0].config)  # What keeps an engine from starting would fail every output.
        return local
    if importlib.util.find_spec("distributed") is None:
        raise TrackerError("--scheduler needs Dask: install tracker with its `dask` extra, as in pip install '.[dask]'")
    from tracker.job._cluster import cluster_reconstructor

    ranges = [frame_range for assignment in assignments for frame_range in assignment.ranges]
    return cluster_reconstructor(job, ranges, sources)


def _failure(destination: Destination, error: Exception, n_destinations: int, progress: Progress) -> Outcome:
    if isinstance(error, TrackerError):
        message = str(error)
    elif n_destinations == 1:
        raise error
    else:  # Whatever fault one file sets off, the others get their turn.
        message = f"{destination.inputs[0]}: {type(error).__name__}: {error}"
    progress.say(f"tracker: error: {message}")
    return Outcome(destination, "failed", message)
