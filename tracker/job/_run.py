"""Takes a job from its checks through the making of each output to its summary."""

import importlib.util
import os
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing
from functools import partial
from pathlib import Path

from tracker.data import Output
from tracker.errors import TrackerError
from tracker.inputs import protecting_inputs
from tracker.io import Progress, atomic_path, listing, remove_abandoned, tracks_writer_for
from tracker.job._assignments import Assignment, assign_frames
from tracker.job._checks import Checks
from tracker.job._filters import by_table
from tracker.job._job import Destination, Job, find_destinations
from tracker.job._local import LocalReconstructor
from tracker.job._memory import MemoryBudget
from tracker.job._ranges import FrameRange, OpenInputs
from tracker.job._reconstructor import Reconstructor
from tracker.job._reports import SUMMARY, TRACE, summary_of_failure
from tracker.job._summary import Outcome, summarise, summary_lines
from tracker.job._thread import BackgroundThread
from tracker.job._timeline import Timeline


def run_job(job: Job) -> bool:
    """Make every output that can be made, print the summary, and say whether all are there."""
    started = time.perf_counter()
    with protecting_inputs():
        with summary_of_failure(job.summary, job.inputs, [job.output, job.trace]):
            outcomes = _make_outputs(job)
        summary = summarise(outcomes, time.perf_counter() - started)
        SUMMARY.write(job.summary, summary)
    for line in summary_lines(summary, job):
        print(line)
    return not summary["failed"]


def _make_outputs(job: Job) -> list[Outcome]:
    by_table(job.filters)  # This refuses two filters for one table.
    if job.trace and job.scheduler:
        raise TrackerError("--trace records one process, so it cannot be combined with --scheduler")
    destinations = find_destinations(job)
    SUMMARY.check(job.summary, job.overwrite)
    TRACE.check(job.trace, job.overwrite)
    for folder in {Path(os.path.realpath(destination.output)).parent for destination in destinations}:
        remove_abandoned(folder)
    timeline = Timeline(recording=job.trace is not None)
    outcomes: dict[Destination, Outcome] = {}
    with OpenInputs(job.config) as sources:
        assignments = _assign_all(destinations, job, sources, outcomes)
        if assignments:
            total = sum(assignment.n_frames for assignment in assignments)
            may_search = job.max_memory is None  # A search for the beam needs the memory of a second engine.
            with (
                _reconstructor(job, assignments, sources, timeline) as reconstructor,
                Progress(total, "frame") as progress,
            ):
                for assignment in assignments:
                    expected = progress.count + assignment.n_frames
                    try:
                        outcome = _make_output(assignment, job, reconstructor, timeline, progress, may_search)
                        outcomes[assignment.destination], may_search = outcome, may_search and not outcome.warning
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
                    counts, skipped = assignment.finished["counts"], assignment.finished["skipped"]
                    outcomes[destination] = Outcome(destination, "up_to_date", counts=counts, skipped=skipped)
            except Exception as error:
                outcomes[destination] = _failure(destination, error, len(destinations), progress)
            progress.advance(1)
    return assignments


def _reconstructor(
    job: Job, assignments: Sequence[Assignment], sources: OpenInputs, timeline: Timeline
) -> AbstractContextManager[Reconstructor]:
    if job.scheduler is None:
        return LocalReconstructor(job, sources, MemoryBudget.measure(job), timeline)
    if importlib.util.find_spec("distributed") is None:
        raise TrackerError("--scheduler needs Dask: install tracker with its `dask` extra, as in pip install '.[dask]'")
    from tracker.job._cluster import cluster_reconstructor

    ranges = [frame_range for assignment in assignments for frame_range in assignment.ranges]
    return cluster_reconstructor(job, ranges, sources)


def _make_output(
    assignment: Assignment,
    job: Job,
    reconstructor: Reconstructor,
    timeline: Timeline,
    progress: Progress,
    may_search: bool,
) -> Outcome:
    started = time.perf_counter()
    outcome = Outcome(assignment.destination, "done", notes=assignment.notes)
    checks = Checks(job.config, may_search)
    name = assignment.destination.output
    open_writer = tracks_writer_for(name)
    with (
        atomic_path(name, job.overwrite, keep_suffix=False, tidy=False) as scratch,
        open_writer(scratch, threads=reconstructor.file_threads, span=partial(timeline.timed, "write")) as writer,
        BackgroundThread[None]("write") as thread,
        closing(reconstructor.outputs(assignment.ranges, outcome.tally)) as outputs,
    ):

        def write(frame_range: FrameRange, output: Output) -> None:
            writer.append(frame_range.renumber(output))

        for frame_range, output in outputs:
            thread.start(write, frame_range, output)
            outcome.count(frame_range.name, output)
            checks.add(frame_range, output)
            progress.advance(len(output.frames["frame"]))
        thread.wait()
        with timeline.timed("write"):
            writer.finish({**assignment.provenance, "counts": outcome.counts, "skipped": outcome.skipped})
    outcome.seconds = time.perf_counter() - started
    warnings = list(checks.warnings(listing(assignment.destination.inputs, 3), outcome.counts, outcome.tally))
    outcome.warning = "\n".join(warnings) or None
    for warning in warnings:
        progress.say(f"tracker: warning: {warning}")
    return outcome


def _failure(destination: Destination, error: Exception, n_destinations: int, progress: Progress) -> Outcome:
    if isinstance(error, TrackerError):
        message = str(error)
    elif n_destinations == 1:
        raise error
    else:  # Whatever fault one file sets off, the others get their turn.
        message = f"{destination.inputs[0]}: {type(error).__name__}: {error}"
    progress.say(f"tracker: error: {message}")
    return Outcome(destination, "failed", message)
