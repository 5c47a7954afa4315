"""A job from start to end."""

import importlib.util
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing
from functools import partial

from tracker.data import Output
from tracker.errors import TrackerError
from tracker.io import TracksWriter, atomic_path
from tracker.job._job import Job, Part, Plan, Sources, Target, find_targets, make_plan
from tracker.job._local import Helper, LocalRunner, Runner, Timeline
from tracker.job._memory import Allowance
from tracker.job._reports import SUMMARY, TRACE, Outcome, Progress, diagnose, summarise, summary_lines


def run_job(job: Job) -> bool:
    """Make every output that can be made, print the summary, and say whether all are there."""
    started = time.perf_counter()
    if job.trace and job.scheduler:
        raise TrackerError("--trace records one process, so it cannot be combined with --scheduler")
    targets = find_targets(job)
    SUMMARY.check(job.summary, job.overwrite)
    TRACE.check(job.trace, job.overwrite)
    timeline = Timeline(recording=job.trace is not None)
    outcomes: dict[Target, Outcome] = {}
    with Sources(job.config) as sources:
        plans = _plan_all(targets, job, sources, outcomes)
        if plans:
            total = sum(plan.n_frames for plan in plans)
            with _runner(job, plans, sources, timeline) as runner, Progress(total, "frame") as progress:
                for plan in plans:
                    expected = progress.count + plan.n_frames
                    try:
                        outcomes[plan.target] = _make_output(plan, job, runner, timeline, progress)
                    except Exception as error:
                        outcomes[plan.target] = _failure(plan.target, error, len(targets), progress)
                    progress.advance(expected - progress.count)

    summary = summarise([outcomes[target] for target in targets], time.perf_counter() - started)
    SUMMARY.write(job.summary, summary)
    TRACE.write(job.trace, {"traceEvents": timeline.events})
    for line in summary_lines(summary, job.verbose):
        print(line)
    return not summary["failed"]


def _plan_all(targets: Sequence[Target], job: Job, sources: Sources, outcomes: dict[Target, Outcome]) -> list[Plan]:
    """The plans that need work. The other targets get their outcome now."""
    plans = []
    with Progress(len(targets), "file", delay=1.0) as progress:
        for target in targets:
            try:
                plan = make_plan(target, job, sources)
                if plan.finished is None:
                    plans.append(plan)
                else:
                    counts, skipped = plan.finished["counts"], plan.finished["skipped"]
                    outcomes[target] = Outcome(target, "up_to_date", counts=counts, skipped=skipped)
            except Exception as error:
                outcomes[target] = _failure(target, error, len(targets), progress)
            progress.advance(1)
    return plans


def _runner(job: Job, plans: Sequence[Plan], sources: Sources, timeline: Timeline) -> AbstractContextManager[Runner]:
    if job.scheduler is None:
        return LocalRunner(job, sources, Allowance.measure(job), timeline)
    if importlib.util.find_spec("distributed") is None:
        raise TrackerError("--scheduler needs Dask: install tracker with its `dask` extra, as in pip install '.[dask]'")
    from tracker.job._cluster import cluster_runner

    sources.close()
    return cluster_runner(job, [part for plan in plans for part in plan.parts])


def _make_output(plan: Plan, job: Job, runner: Runner, timeline: Timeline, progress: Progress) -> Outcome:
    started = time.perf_counter()
    outcome = Outcome(plan.target, "done", notes=plan.notes)
    with (
        atomic_path(plan.target.output, job.overwrite, keep_suffix=False) as scratch,
        TracksWriter(scratch, threads=runner.file_threads, span=partial(timeline.span, "write")) as writer,
        Helper[None]("write") as helper,
        closing(runner.outputs(plan.parts, outcome.work)) as outputs,
    ):

        def write(part: Part, output: Output) -> None:
            writer.append(part.renumber(output))

        for part, output in outputs:
            helper.start(write, part, output)
            outcome.count(part.name, output)
            progress.advance(len(output.frames["frame"]))
        helper.wait()
        with timeline.span("write"):
            writer.finish({**plan.provenance, "counts": outcome.counts, "skipped": outcome.skipped})
    outcome.seconds = time.perf_counter() - started
    outcome.warning = diagnose(outcome)
    if outcome.warning:
        progress.say(f"tracker: warning: {', '.join(plan.target.inputs)}: {outcome.warning}")
    return outcome


def _failure(target: Target, error: Exception, n_targets: int, progress: Progress) -> Outcome:
    if isinstance(error, TrackerError):
        message = str(error)
    elif n_targets == 1:
        raise error
    else:  # whatever one file sets off, the others get their turn
        message = f"{target.inputs[0]}: {type(error).__name__}: {error}"
    progress.say(f"tracker: error: {message}")
    return Outcome(target, "failed", message)
